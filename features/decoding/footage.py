"""Videos and animations behind one interface. The file's content chooses the reader."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from PIL import Image

from acp_retrieval.features.decoding.colour import to_rgb
from acp_retrieval.features.decoding.formats import Kind, format_of, kind_of
from acp_retrieval.features.decoding.stills import Source, bare_png, open_image, orientation_of, upright
from acp_retrieval.features.decoding.truncation import blaming_zeros, check_zeros
from acp_retrieval.features.files import MediaFile

if TYPE_CHECKING:
    from acp_retrieval.features.decoding.containers import Stretch


# What was found out about the latest videos, by path, size and time. Checking and measuring one again for
# each of its windows could mean reading the whole file each time.
_measured: dict[tuple[str, int, int], list["Stretch"]] = {}
_MEASURED_VIDEOS = 64


class Footage(Protocol):
    """Times are seconds from the first frame."""

    duration: float
    fps: float
    origin: float  # the first frame's time on the file's own clock

    def cheapest_time(self, time: float, slack: float) -> float: ...

    def pictures(self, times: Sequence[float]) -> Iterator[Image.Image]: ...

    def close(self) -> None: ...


def moves(path: str) -> bool:
    kind = _kind(path)
    return kind is Kind.VIDEO or (kind is Kind.ANIMATION and is_animated(path))


def open_footage(path: str, progress: Callable[[], None]) -> Footage:
    return _open_video(path, progress) if _kind(path) is Kind.VIDEO else Animation(path, progress)


def _open_video(path: str, progress: Callable[[], None]) -> Footage:
    # A folder of photos need not load FFmpeg.
    from acp_retrieval.features.decoding.containers import check_whole, stretches
    from acp_retrieval.features.decoding.video import Joined, Video

    status = Path(path).stat()
    key = (path, status.st_size, status.st_mtime_ns)
    if (found := _measured.pop(key, None)) is None:
        check_whole(path, progress)
        found = stretches(path, progress)
    video = Joined(path, progress, found) if len(found) > 1 else Video(path, progress, found[0])
    _measured[key] = found if len(found) > 1 else [found[0]._replace(duration=video.duration)]
    if len(_measured) > _MEASURED_VIDEOS:
        del _measured[next(iter(_measured))]
    return video


def _kind(path: str) -> Kind:
    with MediaFile(path).open() as file:
        return kind_of(file, path)


def is_animated(path: str) -> bool:
    with blaming_zeros(path), open_image(_source(path)) as image:
        return getattr(image, "is_animated", False)


class Animation:
    """Has the same methods as `Video`."""

    origin = 0.0

    def __init__(self, path: str, progress: Callable[[], None]) -> None:
        self._progress = progress
        with blaming_zeros(path):
            self._source = _source(path)
            with open_image(self._source) as image:
                self._first = int(image.info.get("default_image", 0))  # a PNG's stand-in for old viewers
                numbers = range(self._first, getattr(image, "n_frames", 1))
                self._ends = list(accumulate(self._delay(image, number) for number in numbers))
                check_zeros(path, format_of(path), image)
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
                while image.tell() < wanted:
                    self._progress()
                    image.seek(image.tell() + 1)
                yield upright(to_rgb(image.copy()), orientation_of(image))

    def close(self) -> None:
        """Nothing stays open between calls."""


def _source(path: str) -> Source:
    return bare_png(path) if format_of(path) == "png" else path
