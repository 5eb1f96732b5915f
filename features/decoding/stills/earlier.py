"""Whether a picture now reads differently than it did for the rows of format 1 shards.

Those were made with Pillow alone, with the upper byte of deep samples and with transparency on white.
"""

import numpy as np
from PIL import ExifTags, Image, ImageOps

from acp_retrieval.features.decoding.colour.convert import colour_mode, signal_of, to_rgb
from acp_retrieval.features.decoding.colour.profiles import needed_transform
from acp_retrieval.features.decoding.formats import WORKING_SIDE
from acp_retrieval.features.decoding.headers.truncation import ends_in_zero
from acp_retrieval.features.decoding.stills.opening import open_image, orientation_of
from acp_retrieval.features.decoding.stills.png import has_deep_colour
from acp_retrieval.features.decoding.stills.reading import read_still

_MAY_HIDE_DEPTH = ("TIFF", "JPEG2000", "PPM")  # Pillow calls their 16-bit colour RGB


def was_misread(path: str) -> bool:
    """Most files are cleared by their header. The rest are read in both ways."""
    with open_image(path) as image:
        if _is_ordinary(image, path):
            return False
        if image.mode in ("I", "F"):
            return True
        before = np.asarray(_as_before(image), np.int16)
    now = np.asarray(to_rgb(read_still(path)))
    return now.shape != before.shape or bool(np.abs(before - now).max() > 1)


def _is_ordinary(image: Image.Image, path: str) -> bool:
    profile = image.info.get("icc_profile")
    return not (
        image.mode.startswith(("I", "F"))
        or image.format in _MAY_HIDE_DEPTH
        or (image.format == "PNG" and has_deep_colour(path))
        or image.has_transparency_data
        or (profile and needed_transform(profile, colour_mode(image)))
        or signal_of(image)
        or (
            "exif" in image.info
            and orientation_of(image) != image.getexif().get(ExifTags.Base.Orientation, 1)
        )
        or ends_in_zero(path)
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
