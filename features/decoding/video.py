"""The frames that a video shows at given times, found with as little decoding as possible."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import VideoReformatter
from PIL import Image

from acp_retrieval.features.decoding.formats import MAX_FRAME_PIXELS, MediaError
from acp_retrieval.features.decoding.pictures import WORKING_SIDE
from acp_retrieval.features.decoding.truncation import check_complete

# A playlist under a video's name must not make FFmpeg open other files or addresses.
_OPEN_OPTIONS = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,flv,mpeg,mpegts,mpegvideo,m4v,h264,hevc,asf,ogg,mxf,gif,apng",
    "max_pixels": str(MAX_FRAME_PIXELS),
}
# Decoding costs are counted in pixels.
_WORTH_SEEKING = 5e6  # over a shorter gap, decoding on is as cheap as looking for a keyframe
_WORTH_MOVING = 30e6  # about where decoding up to a frame takes longer than the networks do
_SHORT_FRAMES = 600  # so few that reading every packet is the quickest way to find the end
_BACK_OFF_SECONDS = (0, 2, 15, 120)  # some containers seek to just after the keyframe that is needed
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class _Keyframe:
    time: float
    seek_to: float  # seeking here lands on or before it


class Video:
    """A file's best video stream. Times are seconds from its first frame.

    `duration` is what an earlier opening of the same file found, and spares checking and measuring it.
    """

    def __init__(self, path: str, progress: Callable[[], None], duration: float | None = None) -> None:
        if duration is None:
            check_complete(path)
        self._path = path
        self._progress = progress
        # One handle only reads packets, to find the end and the keyframes; another decodes.
        self._scout = self._open()
        self._stream = _best_stream(self._scout)
        self._tick = float(self._stream.time_base or 0)
        self._origin = (self._stream.start_time or 0) * self._tick
        self.fps = float(self._stream.average_rate or self._stream.guessed_rate or 25)
        self._pixel_rate = self._stream.width * self._stream.height * self.fps
        self.duration = duration or self._measure()
        self._reformatter = VideoReformatter()

    def close(self) -> None:
        self._scout.close()

    def cheapest_time(self, time: float, slack: float) -> float:
        """A keyframe's time within `slack` seconds, where decoding up to `time` is costly; else `time`."""
        if 2 * slack * self._pixel_rate >= _WORTH_MOVING:
            for latest in (time, time + slack - 1 / self.fps):
                keyframe = self._keyframe_before(latest)
                if keyframe and keyframe.time >= time - slack:
                    return keyframe.time
        return time

    def pictures(self, times: Sequence[float]) -> Iterator[Image.Image]:
        """The upright RGB picture on screen at each of the ascending times."""
        with self._open() as container:
            stream = container.streams[self._stream.index]
            assert isinstance(stream, av.VideoStream)
            stream.codec_context.thread_count = 1  # there is a decoder process for each core
            stream.codec_context.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
            frames = self._decode(container, stream, times, None)
            shown: tuple[float, av.VideoFrame] | None = None
            ahead: tuple[float, av.VideoFrame] | None = None
            position = 0.0
            for time in times:
                far = (time - position) * self._pixel_rate > _WORTH_SEEKING
                if far and (keyframe := self._keyframe_before(time)) and keyframe.time > position:
                    frames, ahead = self._decode(container, stream, times, keyframe), None
                while shown is None or shown[0] < time - _TOLERANCE:
                    ahead = ahead or next(frames, None)
                    if ahead is None or (shown and ahead[0] > time + _TOLERANCE):
                        break
                    shown, ahead = ahead, None
                if shown is None:
                    raise MediaError("no frame can be decoded")
                position = time
                yield self._upright(shown[1])

    def _open(self) -> InputContainer:
        return av.open(str(Path(self._path).absolute()), options=_OPEN_OPTIONS, metadata_errors="ignore")

    def _seek(self, container: InputContainer, time: float) -> None:
        offset = math.floor((time + self._origin + _TOLERANCE) / self._tick)
        container.seek(offset, stream=container.streams[self._stream.index])

    def _time(self, packet: av.Packet) -> float | None:
        stamp = packet.dts if packet.pts is None else packet.pts
        return None if stamp is None else stamp * self._tick - self._origin

    def _packets(self, container: InputContainer) -> Iterator[av.Packet]:
        for packet in container.demux(container.streams[self._stream.index]):
            self._progress()
            if packet.size:
                yield packet

    def _measure(self) -> float:
        """Where the last frame ends. The header's duration only suggests where to look."""
        hint = (self._stream.duration or 0) * self._tick or (self._scout.duration or 0) / av.time_base
        end = 0.0
        if hint * self.fps > _SHORT_FRAMES:
            with suppress(av.FFmpegError):
                self._seek(self._scout, hint - 2)
                end = self._last_end(self._scout)
            if not end:
                with self._open() as container:
                    end = self._last_end(container)
        else:
            end = self._last_end(self._scout)
        if not end:
            raise MediaError("the video has no frames")
        return round(end, 6)

    def _last_end(self, container: InputContainer) -> float:
        end = 0.0
        for packet in self._packets(container):
            if not packet.is_discard:
                start = self._time(packet)
                length = (packet.duration or 0) * self._tick or 1 / self.fps
                end = max(end, (end if start is None else start) + length)
        return end

    def _keyframe_before(self, time: float) -> _Keyframe | None:
        for back_off in _BACK_OFF_SECONDS:
            found = None
            with suppress(av.FFmpegError):
                self._seek(self._scout, max(time - back_off, 0))
                for packet in self._packets(self._scout):
                    start = self._time(packet)
                    if start is None or start > time + _TOLERANCE:
                        break
                    if packet.is_keyframe and start >= 0:
                        found = _Keyframe(start, max(time - back_off, 0))
            if found or back_off >= time:
                break
        return found

    def _decode(
        self,
        container: InputContainer,
        stream: av.VideoStream,
        times: Sequence[float],
        keyframe: _Keyframe | None,
    ) -> Iterator[tuple[float, av.VideoFrame]]:
        """Frames with their times, from a keyframe or else from the start."""
        time = (keyframe.time if keyframe else 0) - 1 / self.fps
        for packet in self._packets_to_decode(container, stream, times, keyframe):
            # Players step over a damaged packet too.
            with suppress(av.InvalidDataError):
                for frame in stream.decode(packet):
                    time = time + 1 / self.fps if frame.pts is None else frame.pts * self._tick - self._origin
                    yield time, frame

    def _packets_to_decode(
        self,
        container: InputContainer,
        stream: av.VideoStream,
        times: Sequence[float],
        keyframe: _Keyframe | None,
    ) -> Iterator[av.Packet | None]:
        # With steady, true timestamps it is known which frames nobody wants. Those that no other frame
        # refers to, often half of them, are then not decoded.
        may_skip = (
            stream.codec_context.name == "h264"
            and container.format.name.startswith(("mov", "matroska"))
            and stream.average_rate == stream.base_rate
        )
        if keyframe:
            self._seek(container, keyframe.seek_to)
        for packet in self._packets(container):
            start = self._time(packet)
            if keyframe and not (packet.is_keyframe and start == keyframe.time):
                continue
            keyframe = None
            if may_skip and start is not None:
                wanted = bisect_left(times, start - 0.25 / self.fps) < bisect_left(
                    times, start + 1.25 / self.fps
                )
                stream.codec_context.skip_frame = "DEFAULT" if wanted else "NONREF"
            yield packet
        yield None  # drains the decoder

    def _upright(self, frame: av.VideoFrame) -> Image.Image:
        width = frame.width * float(self._stream.sample_aspect_ratio or 1)
        scale = min(1, WORKING_SIDE / min(width, frame.height))
        rgb = self._reformatter.reformat(
            frame,
            width=max(1, round(width * scale)),
            height=max(1, round(frame.height * scale)),
            format="rgb24",
            interpolation="AREA" if scale < 1 else "BILINEAR",
            threads=1,
        )
        pixels = rgb.to_ndarray()
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is not None:
            # The matrix maps (x, y) to (a x + c y, b x + d y): quarter turns and mirrors alike.
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
            if abs(b) > abs(a):
                pixels, a, d = pixels.swapaxes(0, 1), c, b
            pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
        return Image.fromarray(np.ascontiguousarray(pixels))


def _best_stream(container: InputContainer) -> av.VideoStream:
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
