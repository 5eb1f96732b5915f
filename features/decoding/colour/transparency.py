"""Putting a picture with transparency on a background that leaves it visible."""

import numpy as np
from PIL import Image

_JUDGED_SIDE = 128
_PLAIN_CONTRAST = 64  # of 255; a stronger edge is no easier to see
_CLEARER = 1.5  # black is chosen only when white would hide a third of the edges


def flatten(layer: Image.Image) -> Image.Image:
    """An RGBA picture on white, or on black where white would hide it, as it does a white logo."""
    alpha = layer.getchannel("A")
    if alpha.getextrema()[0] == 255:
        return layer.convert("RGB")
    flat, factor = _on("white", layer), max(1, min(layer.size) // _JUDGED_SIDE)
    on_white = np.array(flat.reduce(factor).split(), np.int16)
    on_black = on_white - (255 - np.asarray(alpha.reduce(factor)))
    return _on("black", layer) if _edges(on_black) > _CLEARER * _edges(on_white) else flat


def _on(background: str, layer: Image.Image) -> Image.Image:
    flat = Image.new("RGB", layer.size, background)
    flat.paste(layer, mask=layer)
    return flat


def _edges(planes: np.ndarray) -> int:
    """How much there is to see: the contrast between neighbours in `planes` (3, height, width), summed."""
    steps = (np.abs(np.diff(planes, axis=axis)).max(axis=0, initial=0) for axis in (1, 2))
    return sum(int(np.minimum(step, _PLAIN_CONTRAST).sum()) for step in steps)
