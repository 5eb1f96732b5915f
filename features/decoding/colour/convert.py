"""Any picture that Pillow holds, in 8-bit sRGB."""

import numpy as np
from PIL import Image

from acp_retrieval.features.decoding.colour.levels import from_samples
from acp_retrieval.features.decoding.colour.profiles import to_srgb
from acp_retrieval.features.decoding.colour.signals import Signal, to_ordinary
from acp_retrieval.features.decoding.colour.transparency import flatten
from acp_retrieval.features.decoding.formats import WORKING_SIDE


def to_rgb(image: Image.Image) -> Image.Image:
    """At no more than twice the working size, with transparency flattened."""
    profile, signal = image.info.get("icc_profile"), signal_of(image)
    if image.mode.startswith(("I", "F")):
        image = from_samples(np.asarray(image), image.info.get("transparency"), profile)
    mode = colour_mode(image)
    if not image.has_transparency_data:
        return _standard(_reduce(_convert(image, mode)), profile, signal)
    layer = _reduce(_convert(image, "RGBA"))
    if profile or signal:
        alpha = layer.getchannel("A")
        layer = _standard(layer.convert(mode), profile, signal)
        layer.putalpha(alpha)
    return flatten(layer)


def colour_mode(image: Image.Image) -> str:
    """The mode that the picture's profile would describe."""
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        return "CMYK"
    return "L" if image.mode in ("1", "L", "LA") else "RGB"


def signal_of(image: Image.Image) -> Signal | None:
    """The picture's primaries and transfer function, if it states them and they need converting."""
    stated = image.info.get("nclx_profile")
    signal = Signal(stated["color_primaries"], stated["transfer_characteristics"]) if stated else None
    return None if signal is None or signal.ordinary else signal


def _standard(picture: Image.Image, profile: bytes | None, signal: Signal | None) -> Image.Image:
    if signal:
        return Image.fromarray(to_ordinary(np.asarray(_convert(picture, "RGB"), np.float32) / 255, signal))
    return to_srgb(picture, profile)


def _convert(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)  # convert() would copy a gigabyte


def _reduce(image: Image.Image) -> Image.Image:
    factor = min(image.size) // WORKING_SIDE
    return image.reduce(factor) if factor > 1 else image
