"""Animated GIF and WebP, read as videos. Pillow composes their frames as browsers do."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from PIL import Image, ImageSequence

from acp_retrieval.features.decoding.pictures import open_image, to_rgb


def is_animated(path: str) -> bool:
    with open_image(path) as image:
        # The further pictures of a TIFF or an MPO are pages and other views, not frames.
        return image.format in ("GIF", "WEBP") and getattr(image, "is_animated", False)


class Animation:
    """Has the same methods as `Video`."""

    def __init__(self, path: str, progress: Callable[[], None]) -> None:
        self._path = path
        self._progress = progress
        with open_image(path) as image:
            self._ends = list(accumulate(self._delay(frame) for frame in ImageSequence.Iterator(image)))
        self.duration = self._ends[-1]
        self.fps = len(self._ends) / self.duration

    def _delay(self, frame: Image.Image) -> float:
        self._progress()
        frame.load()  # WebP gives the delay only now, and a truncated file fails here
        milliseconds = frame.info.get("duration") or 0
        return float(milliseconds / 1000) if milliseconds > 10 else 0.1  # the browsers' rule

    def cheapest_time(self, time: float, slack: float) -> float:
        return time

    def pictures(self, times: Sequence[float]) -> Iterator[Image.Image]:
        with open_image(self._path) as image:
            for time in times:
                wanted = min(bisect_right(self._ends, time), len(self._ends) - 1)
                while image.tell() < wanted:
                    self._progress()
                    image.seek(image.tell() + 1)
                yield to_rgb(image.copy())

    def close(self) -> None:
        """Nothing stays open between calls."""
