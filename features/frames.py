"""The vectors of an item's parts: a video's frames or clips, or a picture's crops."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Frames:
    """The frames of n items, one item's after another's, each item's in order of time."""

    vectors: np.ndarray  # (F, D) float32
    times: np.ndarray  # (F,) float64 seconds from the start of the file; NaN for a crop
    counts: np.ndarray  # (n,) int64; 0 for an item that is one vector, such as a picture without crops

    @classmethod
    def none(cls, items: int, width: int) -> Frames:
        return cls(np.empty((0, width), np.float32), np.empty(0), np.zeros(items, np.int64))

    @classmethod
    def concatenate(cls, parts: Sequence[Frames]) -> Frames:
        return cls(
            np.concatenate([part.vectors for part in parts]),
            np.concatenate([part.times for part in parts]),
            np.concatenate([part.counts for part in parts]),
        )

    def nearest_to(self, other: Frames) -> np.ndarray:
        """For each frame of `other`, the row (F,) here of its item's nearest frame; −1 if it has none."""
        span = 1 + np.nanmax(np.concatenate([self.counts, other.counts, self.times, other.times]))
        own, wanted = self._places(2 * span), other._places(2 * span)
        nearest = np.searchsorted((own[1:] + own[:-1]) / 2, wanted)
        return np.where(np.repeat(self.counts, other.counts) > 0, nearest, -1)

    def _places(self, spacing: float) -> np.ndarray:
        """All frames on one line (F,), with the items `spacing` apart. Crops have an order, but no time."""
        items = np.repeat(np.arange(len(self.counts)), self.counts)
        order = np.arange(len(items)) - (np.cumsum(self.counts) - self.counts)[items]
        return items * spacing + np.where(np.isnan(self.times), order, self.times)


class PieceVectors(dict[str, np.ndarray]):
    """One piece's vector (D,) by expert: a picture's own, or the mean over a video's frames or clips."""

    def __init__(self) -> None:
        self.frames: dict[str, Frames] = {}


def frame_rows(counts: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The rows that hold the frames of `items`, in that order, where item i has `counts[i]` frames."""
    starts, wanted = (np.cumsum(counts) - counts)[items], counts[items]
    return np.arange(wanted.sum()) + np.repeat(starts - (np.cumsum(wanted) - wanted), wanted)
