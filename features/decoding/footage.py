"""Videos and animations behind one interface. The file's content chooses the reader."""

import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import TYPE_CHECKING, BinaryIO, Protocol

from PIL import Image

from acp_retrieval.features.decoding.colour import to_rgb
from acp_retrieval.features.decoding.formats import Kind, format_of, head_of, kind_of
from acp_retrieval.features.decoding.pieces import Progress
from acp_retrieval.features.decoding.stills import bare_png, open_image, orientation_of, upright
from acp_retrieval.features.decoding.truncation import blaming_zeros, check_zeros
from acp_retrieval.features.files import MediaFile

if TYPE_CHECKING:
    from acp_retrieval.features.decoding.containers import Stretch


# The stretches of the latest videos, by file and `_version`. Checking and measuring a video again for each of
# its windows could mean reading the whole file each time.
_measured: dict[tuple[MediaFile, object], list[Stretch]] = {}
_END_BYTES = 1 << 14
_MEASURED_VIDEOS = 64


class Footage(Protocol):
    """A video or an animation. Times are seconds from its first frame."""

    duration: float
    fps: float
    origin: float  # the first frame's time on the file's own clock

    def cheapest_time(self, time: float, slack: float) -> float: ...

    def pictures(self, times: Sequence[float]) -> Iterator[Image.Image]: ...


def moves(file: MediaFile) -> bool:
    """Whether a file is a video, or an animation of more than one frame."""
    with file.open() as stream:
        if (kind := kind_of(stream, file.name)) is not Kind.ANIMATION:
            return kind is Kind.VIDEO
        with blaming_zeros(stream), open_image(_without_metadata(stream)) as image:
            return getattr(image, "is_animated", False)


@contextmanager
def open_footage(file: MediaFile, progress: Progress) -> Iterator[Footage]:
    with file.open() as stream:
        if kind_of(stream, file.name) is not Kind.VIDEO:
            yield Animation(stream, progress)
            return
        key = (file, _version(stream))
    # A folder of photos need not load FFmpeg.
    from acp_retrieval.features.decoding.containers import check_whole, stretches
    from acp_retrieval.features.decoding.video import Joined, open_stretch

    if (found := _measured.pop(key, None)) is None:
        check_whole(file, progress)
        found = stretches(file, progress)
    _measured[key] = found
    if len(_measured) > _MEASURED_VIDEOS:
        del _measured[next(iter(_measured))]
    if len(found) > 1:
        yield Joined(file, progress, found)
        return
    with open_stretch(file, progress, found[0]) as video:
        _measured[key] = [found[0]._replace(duration=video.duration)]
        yield video


def _version(stream: BinaryIO) -> object:
    """A value that changes with an open file: its size, and its time or else the bytes at each end."""
    size = stream.seek(0, os.SEEK_END)
    with suppress(OSError, AttributeError):  # not every stream is a file of the system's
        return size, os.fstat(stream.fileno()).st_mtime_ns
    stream.seek(max(0, size - _END_BYTES))
    return size, stream.read() + head_of(stream, _END_BYTES)


class Animation:
    """An animated GIF, WebP, PNG or AVIF as `Footage`. Pillow composes its frames as browsers do."""

    origin = 0.0

    def __init__(self, file: BinaryIO, progress: Progress) -> None:
        self._progress = progress
        with blaming_zeros(file):
            self._source = _without_metadata(file)
            with open_image(self._source) as image:
                self._first = int(image.info.get("default_image", 0))  # a PNG's stand-in for old viewers
                numbers = range(self._first, getattr(image, "n_frames", 1))
                self._ends = list(accumulate(self._delay(image, number) for number in numbers))
                check_zeros(file, image)
        self.duration = self._ends[-1]
        self.fps = len(self._ends) / self.duration

    def _delay(self, image: Image.Image, number: int) -> float:
        self._progress()
        image.seek(number)
        image.load()  # WebP gives the delay only now, and a truncated file fails here
        milliseconds = image.info.get("duration") or 0
        return float(milliseconds / 1000) if milliseconds > 10 else 0.1  # the browsers' rule

    def cheapest_time(self, time: float, slack: float) -> float:
        return time

    def pictures(self, times: Sequence[float]) -> Iterator[Image.Image]:
        with open_image(self._source) as image:
            for time in times:
                wanted = self._first + min(bisect_right(self._ends, time), len(self._ends) - 1)
                self._progress()
                while image.tell() < wanted:
                    self._progress()
                    image.seek(image.tell() + 1)
                yield upright(to_rgb(image.copy()), orientation_of(image))


def _without_metadata(file: BinaryIO) -> BinaryIO:
    """Pillow refuses a PNG whose text is damaged or very large."""
    return bare_png(file) if format_of(file) == "png" else file
