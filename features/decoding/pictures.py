"""What the networks see of pictures: their views and crops, and a video's distinct frames."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from acp_retrieval.features.decoding.colour import colour_mode, needed_transform, stated_colour_space, to_rgb
from acp_retrieval.features.decoding.formats import WORKING_SIDE
from acp_retrieval.features.decoding.pieces import Input, View
from acp_retrieval.features.decoding.stills import has_deep_colour, open_image, orientation_of, read_still
from acp_retrieval.features.decoding.truncation import ends_in_zero
from acp_retrieval.features.files import MediaFile

_PANORAMA = 3  # long side over short side
_STRIP = 16

# Frames are compared on a grid. Whatever a network at 224 pixels could make out, such as a small object
# or a line of text, fills a cell of it, while grain and a codec's noise average out.
_GRID = (64, 64)
_CELL_LEVELS = 12  # of 255, in any one cell and colour
_MEAN_LEVELS = 2  # over all cells, for dark or hazy footage in which no cell changes much

_TILE = 0.6  # of each side, so that the four tiles overlap
_CENTRE = 0.75  # of the long side at most, so that the centre of a square picture is a new view

_MAY_HIDE_DEPTH = ("TIFF", "JPEG2000", "PPM")  # Pillow calls their 16-bit colour RGB


def read_picture(file: MediaFile) -> Image.Image:
    """The file's first picture, upright, in RGB."""
    with file.open() as stream:
        return to_rgb(read_still(stream, file.name))


def render(picture: Image.Image, view: View) -> np.ndarray:
    """The view's pixels, uint8 (height, width, 3)."""
    if view.whole:  # a library would enlarge a thin strip whole, to gigabytes, before it cropped
        width, height = (min(side, _STRIP * min(picture.size)) for side in picture.size)
        left, top = (picture.width - width) // 2, (picture.height - height) // 2
        return np.asarray(picture.crop((left, top, left + width, top + height)))
    height, width, top, left = view.geometry(picture.height, picture.width)
    bottom, right = top + view.crop[0], left + view.crop[1]
    method = Image.Resampling[view.interpolation.upper()]
    if max(height, width) <= _PANORAMA * min(height, width):
        return np.asarray(picture.resize((width, height), method).crop((left, top, right, bottom)))
    # Resizing only the cropped box differs by rounding, but costs no more than a square picture does.
    across, down = picture.width / width, picture.height / height
    box = (left * across, top * down, min(right * across, picture.width), min(bottom * down, picture.height))
    return np.asarray(picture.resize((right - left, bottom - top), method, box))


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


def was_misread(file: MediaFile) -> bool:
    """Whether a picture now gives other pixels than it did for the rows of format 1 shards.

    Those were made with Pillow alone, with the upper byte of deep samples and with transparency on white.
    Most files are cleared by their header. The rest are read in both ways.
    """
    with file.open() as stream, open_image(stream) as image:
        if _is_ordinary(image, stream):
            return False
        if image.mode in ("I", "F"):
            return True
        before = np.asarray(_as_before(image), np.int16)
    now = np.asarray(read_picture(file))
    return now.shape != before.shape or bool(np.abs(before - now).max() > 1)


def _is_ordinary(image: Image.Image, file: BinaryIO) -> bool:
    profile = image.info.get("icc_profile")
    return not (
        image.mode.startswith(("I", "F"))
        or image.format in _MAY_HIDE_DEPTH
        or (image.format == "PNG" and has_deep_colour(file))
        or image.has_transparency_data
        or (profile and needed_transform(profile, colour_mode(image)))
        or stated_colour_space(image)
        or (
            "exif" in image.info
            and orientation_of(image) != image.getexif().get(ExifTags.Base.Orientation, 1)
        )
        or ends_in_zero(file)
    )


def _as_before(image: Image.Image) -> Image.Image:
    image.draft("RGB", (WORKING_SIDE, WORKING_SIDE))
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    layer = image.convert("RGBA").reduce(max(1, min(image.size) // WORKING_SIDE))
    flat = Image.new("RGB", layer.size, "white")
    flat.paste(layer, mask=layer)
    return flat
