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
    def none(cls, items: int, width: int) -> "Frames":
        return cls(np.empty((0, width), np.float32), np.empty(0), np.zeros(items, np.int64))

    @classmethod
    def concatenate(cls, parts: Sequence["Frames"]) -> "Frames":
        return cls(
            np.concatenate([part.vectors for part in parts]),
            np.concatenate([part.times for part in parts]),
            np.concatenate([part.counts for part in parts]),
        )


class Features(dict[str, np.ndarray]):
    """One piece's vector (D,) by expert: a picture's own, or the mean over a video's frames or clips."""

    def __init__(self) -> None:
        self.frames: dict[str, Frames] = {}


def frame_rows(counts: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The rows that hold the frames of `items`, in that order, where item i has `counts[i]` frames."""
    starts, wanted = (np.cumsum(counts) - counts)[items], counts[items]
    return np.arange(wanted.sum()) + np.repeat(starts - (np.cumsum(wanted) - wanted), wanted)
