"""A recording whose clock breaks, read as its stretches played one after another."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import accumulate, groupby

from PIL import Image

from acp_retrieval.features.decoding.moving.clock import Stretch
from acp_retrieval.features.decoding.moving.video import Video


class Joined:
    """Has the same methods as `Video`."""

    def __init__(self, path: str, progress: Callable[[], None], stretches: Sequence[Stretch]) -> None:
        self._open = lambda number: closing(Video(path, progress, stretches[number]))
        *self._starts, end = accumulate((stretch.duration or 0 for stretch in stretches), initial=0.0)
        self.duration = round(end, 6)
        with self._open(0) as first:
            self.fps, self.origin = first.fps, first.origin

    def cheapest_time(self, time: float, slack: float) -> float:
        return time

    def pictures(self, times: Sequence[float]) -> Iterator[Image.Image]:
        for number, within in groupby(times, lambda time: max(0, bisect_right(self._starts, time) - 1)):
            with self._open(number) as video:
                yield from video.pictures([time - self._starts[number] for time in within])

    def close(self) -> None:
        """Nothing stays open between calls."""
