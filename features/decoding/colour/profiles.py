"""Embedded ICC profiles, applied with Little CMS."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from acp_retrieval.features.decoding.colour.signals import Signal, to_ordinary

_DISPLAY_P3 = Signal(primaries=12, transfer=13)
_ALIKE_LEVELS = 2.5  # of 255, on average over the test colours
_TEST_LEVELS = range(64, 193, 32)  # the moderate colours that photos are mostly made of


def to_srgb(picture: Image.Image, profile: bytes | None) -> Image.Image:
    """An L, RGB or CMYK picture in RGB. A profile that is damaged or for another mode is ignored."""
    if profile and (transform := needed_transform(profile, picture.mode)):
        return transform.apply(picture)
    return picture if picture.mode == "RGB" else picture.convert("RGB")


@lru_cache(16)
def needed_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None also for sRGB and Display P3.

    Most photos carry one of the two. Converting them would take time and hardly change their features.
    """
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except (ImageCms.PyCMSError, OSError):
        return None
    cube = np.stack(np.meshgrid(*[_TEST_LEVELS] * 3), axis=-1).reshape(1, -1, 3)
    colours = Image.fromarray(cube.astype(np.uint8)).convert(mode)
    stored = np.asarray(colours.convert("RGB"))
    meant = np.asarray(transform.apply(colours), float)
    usual = (stored, to_ordinary(stored / 255, _DISPLAY_P3))
    return None if any(np.abs(meant - each).mean() < _ALIKE_LEVELS for each in usual) else transform
