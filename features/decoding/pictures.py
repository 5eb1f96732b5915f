"""Still pictures: reading them upright in 8-bit sRGB, and cutting a network's view out of them."""

import numpy as np
from PIL import Image

from acp_retrieval.features.decoding.colour.convert import to_rgb
from acp_retrieval.features.decoding.pieces import View
from acp_retrieval.features.decoding.stills.reading import read_still

_PANORAMA = 3  # long side over short side
_STRIP = 16


def read_picture(path: str) -> Image.Image:
    """The file's first picture, upright, in RGB."""
    return to_rgb(read_still(path))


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
