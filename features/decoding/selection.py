"""Which pictures are worth a forward pass: a video's distinct frames, and a still's extra crops."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from acp_retrieval.features.decoding.pictures import render
from acp_retrieval.features.decoding.pieces import Input, View

# Frames are compared on a grid. Whatever a network at 224 pixels could make out, such as a small object
# or a line of text, fills a cell of it, while grain and a codec's noise average out.
_GRID = (64, 64)
_CELL_LEVELS = 12  # of 255, in any one cell and colour
_MEAN_LEVELS = 2  # over all cells, for dark or hazy footage in which no cell changes much

_TILE = 0.6  # of each side, so that the four tiles overlap
_CENTRE = 0.75  # of the long side at most, so that the centre of a square picture is a new view


class DistinctFrames:
    """Drops each frame that barely differs from the last one kept, and adds to that one's weight.

    Frames are judged before any view is cut from them, so every expert keeps the same ones.
    """

    def __init__(self) -> None:
        self._kept: list[Input] = []  # held back until their weight is known
        self._cells: np.ndarray = np.empty(0)
        self._weight = 0

    def add(self, time: float, picture: Image.Image, views: Sequence[View]) -> list[Input]:
        """The inputs of the frame kept before, if this one takes its place."""
        cells = np.asarray(picture.resize(_GRID, Image.Resampling.BOX), np.int16)
        if self._kept and _barely_differ(cells, self._cells):
            self._weight += 1
            return []
        finished = self.finish()
        self._kept = [Input(view, render(picture, view), time) for view in views]
        self._cells, self._weight = cells, 1
        return finished

    def finish(self) -> list[Input]:
        return [kept._replace(weight=self._weight) for kept in self._kept]


def _barely_differ(first: np.ndarray, second: np.ndarray) -> bool:
    change = np.abs(first - second)
    return bool(change.max() <= _CELL_LEVELS and change.mean() <= _MEAN_LEVELS)


def crops(picture: Image.Image) -> Iterator[Image.Image]:
    """The central square, and a tile in each corner."""
    width, height = picture.size
    side = min(width, height, round(_CENTRE * max(width, height)))
    left, top = (width - side) // 2, (height - side) // 2
    yield picture.crop((left, top, left + side, top + side))
    across, down = round(_TILE * width), round(_TILE * height)
    for top in (0, height - down):
        for left in (0, width - across):
            yield picture.crop((left, top, left + across, top + down))
