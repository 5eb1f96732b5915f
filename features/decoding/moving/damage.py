"""Refusing a video that FFmpeg would play only in part."""

from collections.abc import Callable
from contextlib import suppress

import av

from acp_retrieval.features.decoding.formats import MediaError
from acp_retrieval.features.decoding.headers.truncation import USUAL_ZEROS, Extent, extent_of
from acp_retrieval.features.decoding.moving.containers import best_stream, open_container

# Recorders and discs fill up their last blocks with zeros.
_PADDING_SHARE, _PADDING_BYTES = 0.02, 1 << 18
_HEADER_HAS_LENGTH = ("mov", "matroska", "avi", "flv", "asf", "mxf")
_LENGTH_TOLERANCE_FRAMES = 1.5
_BLACK_IS_ZERO = ("rawvideo", "r210", "r10k")


def check_whole(path: str, progress: Callable[[], None]) -> None:
    extent = extent_of(path)
    if extent.stated and extent.stated > extent.size:
        raise MediaError(f"truncated: the file has {extent.size:,} of {extent.stated:,} bytes")
    tail = extent.size - extent.written
    padding = 0 if extent.stated and extent.zeros else min(_PADDING_SHARE * extent.size, _PADDING_BYTES)
    if tail <= max(USUAL_ZEROS, padding):
        return
    with suppress(av.FFmpegError, MediaError):
        if _ends_before_the_zeros(path, extent, progress):
            return
    raise extent.damage()


def _ends_before_the_zeros(path: str, extent: Extent, progress: Callable[[], None]) -> bool:
    """Silence, black and unused space are zeros too, so the frames are checked against the header."""
    with open_container(path) as container:
        video = best_stream(container)
        fragmented = container.format.name.startswith("mov") and not video.frames
        if fragmented or not (container.format.name.startswith(_HEADER_HAS_LENGTH) and container.duration):
            return False
        if not extent.zeros:
            return True
        end = 0.0
        for packet in container.demux():
            progress()
            if (stamp := packet.dts if packet.pts is None else packet.pts) is None or not packet.size:
                continue
            blank = (packet.pos or 0) + packet.size // 2 >= extent.written
            if blank and packet.stream is video and video.codec_context.name not in _BLACK_IS_ZERO:
                return False
            end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
        tolerance = _LENGTH_TOLERANCE_FRAMES / float(video.average_rate or 25)
        return end >= container.duration / av.time_base - tolerance
