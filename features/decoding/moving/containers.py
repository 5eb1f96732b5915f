"""Opening a video file with FFmpeg, and choosing its stream."""

from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition

from acp_retrieval.features.decoding.formats import MAX_FRAME_PIXELS, MediaError, format_of

# A playlist under a video's name must not make FFmpeg open other files or addresses.
_OPEN_OPTIONS = {
    "protocol_whitelist": "file,subfile",
    "format_whitelist": "mov,matroska,avi,flv,mpeg,mpegts,mpegvideo,m4v,h264,hevc,asf,ogg,mxf,dv",
    "resync_size": str(2**31 - 1),  # a transport stream goes on after a hole of any length
    "max_pixels": str(MAX_FRAME_PIXELS),
}
_WEAKLY_MARKED = ("mpeg", "mpegts", "mpegvideo")  # FFmpeg would believe a picture's suffix instead


def open_container(path: str, start: int = 0, end: int = 0) -> InputContainer:
    """The file, or only its bytes from `start` to `end`. An `end` of 0 is the file's."""
    address = f"file:{Path(path).absolute()}"
    if start or end:
        address = f"subfile,,start,{start},end,{end},,:{address}"
    name = format_of(path)
    demuxer = name if name in _WEAKLY_MARKED else None
    return av.open(address, format=demuxer, options=_OPEN_OPTIONS, metadata_errors="ignore")


def best_stream(container: InputContainer) -> av.VideoStream:
    best = container.streams.best("video")
    moving = [
        stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic
    ]
    if not moving:
        raise MediaError("the file has no video stream")
    stream = next((stream for stream in moving if stream is best), moving[0])
    if stream.codec_context is None:
        raise MediaError("the video's codec is not supported")
    if not 0 < stream.width * stream.height <= MAX_FRAME_PIXELS:  # past its limit, FFmpeg reports no size
        raise MediaError(
            f"the frames are damaged or over the limit of {MAX_FRAME_PIXELS // 10**6} megapixels"
        )
    return stream
