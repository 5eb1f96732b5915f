"""The frames that a video shows at given times, found with as little decoding as possible."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import av
from av.container import InputContainer
from PIL import Image

from acp_retrieval.features.decoding.formats import MAX_FRAME_PIXELS, MediaError
from acp_retrieval.features.decoding.moving.clock import Stretch
from acp_retrieval.features.decoding.moving.containers import best_stream, open_container
from acp_retrieval.features.decoding.moving.pixels import FrameConverter

# Decoding costs are counted in pixels.
_WORTH_SEEKING = 5e6  # over a shorter gap, decoding on is as cheap as looking for a keyframe
_WORTH_MOVING = 30e6  # about where decoding up to a frame takes longer than the networks do
_SHORT_FRAMES = 600  # so few that reading every packet is the quickest way to find the end
_BACK_OFF_SECONDS = (0, 2, 15, 120)  # some containers seek to just after the keyframe that is needed
_TOLERANCE = 1e-6
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own leave out WebM's alpha


@dataclass(frozen=True)
class _Keyframe:
    time: float
    seek_to: float  # seeking here lands on or before it


class Video:
    """The best video stream in a stretch of a file. Times are seconds from its first frame."""

    def __init__(self, path: str, progress: Callable[[], None], stretch: Stretch) -> None:
        self._open = lambda: open_container(path, stretch.start, stretch.end)
        self._progress = progress
        # One handle only reads packets, to find the end and the keyframes; another decodes.
        self._scout = self._open()
        self._stream = best_stream(self._scout)
        self._tick = float(self._stream.time_base or 0)
        self.origin = self._first_stamp() * self._tick
        self.fps = float(self._stream.average_rate or self._stream.guessed_rate or 25)
        self._pixel_rate = self._stream.width * self._stream.height * self.fps
        self.duration = stretch.duration or self._measure()
        self._converter = FrameConverter(float(self._stream.sample_aspect_ratio or 1))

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
            decoder = _decoder(stream)
            frames = self._decode(container, decoder, times, None)
            shown: tuple[float, av.VideoFrame] | None = None
            ahead: tuple[float, av.VideoFrame] | None = None
            position = 0.0
            for time in times:
                far = (time - position) * self._pixel_rate > _WORTH_SEEKING
                if far and (keyframe := self._keyframe_before(time)) and keyframe.time > position:
                    frames, ahead = self._decode(container, decoder, times, keyframe), None
                while shown is None or shown[0] < time - _TOLERANCE:
                    ahead = ahead or next(frames, None)
                    if ahead is None or (shown and ahead[0] > time + _TOLERANCE):
                        break
                    shown, ahead = ahead, None
                if shown is None:
                    raise MediaError("no frame can be decoded")
                position = time
                yield self._converter.picture(shown[1])

    def _first_stamp(self) -> int:
        if self._stream.start_time is not None:
            return self._stream.start_time
        with self._open() as container:  # FFmpeg finds none in a video of a few frames
            return next((packet.pts or 0 for packet in self._packets(container)), 0)

    def _seek(self, container: InputContainer, time: float) -> None:
        offset = math.floor((time + self.origin + _TOLERANCE) / self._tick)
        container.seek(offset, stream=container.streams[self._stream.index])

    def _time(self, packet: av.Packet) -> float | None:
        stamp = packet.dts if packet.pts is None else packet.pts
        return None if stamp is None else stamp * self._tick - self.origin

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
        decoder: av.VideoCodecContext,
        times: Sequence[float],
        keyframe: _Keyframe | None,
    ) -> Iterator[tuple[float, av.VideoFrame]]:
        """Frames with their times, from a keyframe or else from the start."""
        time = (keyframe.time if keyframe else 0) - 1 / self.fps
        for packet in self._packets_to_decode(container, decoder, times, keyframe):
            # Players step over a damaged packet too.
            with suppress(av.InvalidDataError):
                for frame in decoder.decode(packet):
                    time = time + 1 / self.fps if frame.pts is None else frame.pts * self._tick - self.origin
                    yield time, frame

    def _packets_to_decode(
        self,
        container: InputContainer,
        decoder: av.VideoCodecContext,
        times: Sequence[float],
        keyframe: _Keyframe | None,
    ) -> Iterator[av.Packet | None]:
        # With steady, true timestamps it is known which frames nobody wants. Those that no other frame
        # refers to, often half of them, are then not decoded.
        may_skip = (
            decoder.name == "h264"
            and container.format.name.startswith(("mov", "matroska"))
            and self._stream.average_rate == self._stream.base_rate
        )
        if keyframe:
            self._seek(container, keyframe.seek_to)
            decoder.flush_buffers()
        for packet in self._packets(container):
            start = self._time(packet)
            if keyframe and not (packet.is_keyframe and start == keyframe.time):
                continue
            keyframe = None
            if may_skip and start is not None:
                wanted = bisect_left(times, start - 0.25 / self.fps) < bisect_left(
                    times, start + 1.25 / self.fps
                )
                decoder.skip_frame = "DEFAULT" if wanted else "NONREF"
            yield packet
        yield None  # drains the decoder


def _decoder(stream: av.VideoStream) -> av.VideoCodecContext:
    decoder = stream.codec_context
    has_alpha = any(key.lower() == "alpha_mode" and value == "1" for key, value in stream.metadata.items())
    if has_alpha and decoder.name in _ALPHA_DECODERS:
        decoder = cast(av.VideoCodecContext, av.CodecContext.create(_ALPHA_DECODERS[decoder.name], "r"))
    decoder.thread_count = 1  # there is a decoder process for each core
    decoder.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    return decoder
