"""Animated GIF, WebP, PNG and AVIF, read as videos. Pillow composes their frames as browsers do."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from PIL import Image

from acp_retrieval.features.decoding.colour.convert import to_rgb
from acp_retrieval.features.decoding.formats import format_of
from acp_retrieval.features.decoding.stills.opening import Source, open_image, orientation_of, upright
from acp_retrieval.features.decoding.stills.png import bare_png
from acp_retrieval.features.decoding.stills.zeros import blaming_zeros, check_zeros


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
