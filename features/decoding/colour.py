"""Bringing any picture or frame to 8-bit sRGB: deep samples, HDR, ICC profiles and transparency.

Pictures of more than 8 bits are scaled by the range that they use. Instruments put 10 or 12 bits in 16, or
store heights and temperatures, so a type's own range says nothing. All channels share one scale.

The numbers that name primaries and transfer functions are those of ITU-T H.273, and the formulas those
of ITU-R BT.2100. FFmpeg's scaler can do this too, but takes seconds to set up for each video.
"""

import io
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageCms

from acp_retrieval.features.decoding.formats import WORKING_SIDE

_SAMPLE_PIXELS = 1 << 18
_BLOCK_PIXELS = 1 << 20  # converted at once, since a whole picture in floats may not fit
_BULK = (2, 98)  # percentiles; values further from these than they are from each other are outliers
_KEPT = (0.1, 99.9)
_NO_DATA_VALUES = 4
_FEW_LEVELS = 8  # so few are labels, and none of them marks missing data
_SPECK_PIXELS = 2
_USUAL_TOPS = (1, 255, 65535)
_FILLED = 0.75  # a picture that uses this much of a usual range was made for it
_FILLED_WITH_PROFILE = 0.1  # a profile gives the values a meaning, so a dark picture is dark


def from_samples(
    samples: np.ndarray, no_data: float | None = None, profile: bytes | None = None
) -> Image.Image:
    """An 8-bit picture from `samples` (height, width) or (height, width, channels).

    The channels are grey or RGB, and then perhaps alpha.
    """
    samples = np.atleast_3d(np.abs(samples) if samples.dtype.kind == "c" else samples)
    if samples.dtype != np.uint8:
        colours = 3 if samples.shape[2] >= 3 else 1
        values, alpha = samples[..., :colours], samples[..., colours:]
        low, high = _range(values, no_data, _FILLED_WITH_PROFILE if profile else _FILLED)
        samples = _scale(values, low, high)
        _fill_specks(samples, _far_outside(values, low, high))
        if alpha.size:
            samples = np.dstack([samples, _scale(alpha, 0, float(np.nanmax(alpha)) or 1)])
    picture = Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples)
    picture.info["icc_profile"] = profile
    return picture


def _range(values: np.ndarray, no_data: float | None, filled: float) -> tuple[float, float]:
    """The values that become black and white."""
    step = max(1, math.isqrt(values.shape[0] * values.shape[1] // _SAMPLE_PIXELS))
    sample = values[::step, ::step].ravel()
    sample = np.sort(sample[np.isfinite(sample) & (sample != no_data)]).astype(np.float64)
    if not sample.size:
        return 0, 1
    low, high = _without_outliers(_without_no_data(sample))
    for top in _USUAL_TOPS:
        if low >= 0 and high <= top and high - low >= filled * top:
            return 0, top
    if low < high:
        return low, high
    # One value throughout, so only the type can say how bright it is.
    return 0, np.iinfo(values.dtype).max if values.dtype.kind == "u" else max(high, 1)


def _without_no_data(ordered: np.ndarray) -> np.ndarray:
    """Drops a value such as -9999, which stands well apart from all others, however much it covers."""
    for _ in range(_NO_DATA_VALUES):
        inner = ordered[ordered.searchsorted(ordered[0], "right") : ordered.searchsorted(ordered[-1])]
        if np.count_nonzero(np.diff(inner)) < _FEW_LEVELS:
            break
        apart = np.ptp(np.percentile(inner, _BULK)) / 4
        kept = _between(ordered, inner[0] - apart, inner[-1] + apart)
        if len(kept) == len(ordered):
            break
        ordered = kept
    return ordered


def _without_outliers(ordered: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(ordered, _BULK)
    if low == high:  # a few marks on a plain ground are the picture
        return float(ordered[0]), float(ordered[-1])
    low, high = np.percentile(_between(ordered, 2 * low - high, 2 * high - low), _KEPT)
    return float(low), float(high)


def _between(ordered: np.ndarray, low: float, high: float) -> np.ndarray:
    return ordered[ordered.searchsorted(low) : ordered.searchsorted(high, "right")]


def _far_outside(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """(height, width): where a channel is NaN or an outlier."""
    inside = (values >= np.float64(2 * low - high)) & (values <= np.float64(2 * high - low))
    return ~np.logical_and.reduce(inside, axis=2)


def _fill_specks(picture: np.ndarray, stray: np.ndarray) -> None:
    """Gives hot and dead pixels the median of their neighbours. Lines and larger patches are content."""
    if not stray.any():
        return
    counts = np.pad(stray, 1).view(np.uint8)
    counts = counts[:-2] + counts[1:-1] + counts[2:]
    rows, columns = np.nonzero(stray & (counts[:, :-2] + counts[:, 1:-1] + counts[:, 2:] <= _SPECK_PIXELS))
    down, across = np.indices((3, 3)).reshape(2, 9, 1) - 1
    around = picture[(rows + down).clip(0, len(stray) - 1), (columns + across).clip(0, stray.shape[1] - 1)]
    picture[rows, columns] = np.median(around, axis=0)


def _scale(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """`low` to `high` in 256 equal steps. NaN is black."""
    scaled = np.empty(values.shape, np.uint8)
    rows = max(1, _BLOCK_PIXELS // values.shape[1])
    for top in range(0, len(values), rows):
        block = values[top : top + rows].astype(np.float64).clip(low, high)
        scaled[top : top + rows] = np.fmax((block - low) * (255.999 / (high - low)), 0)
    return scaled


PQ, HLG = 16, 18
_BT2020, _UNSPECIFIED = 9, 2

_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
_P3_TO_BT709 = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]], np.float32)
_TO_BT709 = {_BT2020: _BT2020_TO_BT709, _UNSPECIFIED: _BT2020_TO_BT709, 11: _P3_TO_BT709, 12: _P3_TO_BT709}
_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_LMS_TO_RGB = np.linalg.inv(
    np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]], np.float32) / 4096
)

_GAMMA = 2.4  # of an ordinary video display
_WHITE_NITS = (100, 203)  # ordinary white is put at one or the other
_HLG_PEAK_NITS = 1000


class ColourSpace(NamedTuple):
    """Primaries and a transfer function, by their numbers in ITU-T H.273."""

    primaries: int
    transfer: int

    @property
    def ordinary(self) -> bool:
        return self.transfer not in (PQ, HLG) and self.primaries != _BT2020


def to_ordinary(encoded: np.ndarray, space: ColourSpace, lms: bool = False) -> np.ndarray:
    """uint8 RGB from `encoded` (height, width, 3), which runs from 0 to 1 and is RGB or else ICtCp's LMS."""
    to_light = {PQ: _pq_nits, HLG: _hlg_light}.get(space.transfer, lambda values: values**_GAMMA)
    light = to_light(encoded.clip(0, 1))
    if lms:
        light = (light @ _LMS_TO_RGB.T).clip(0)
    if space.transfer == HLG:  # so far the scene's light, to which a display adds contrast
        light *= _HLG_PEAK_NITS * (light @ _LUMINANCE)[..., None] ** 0.2
    if space.primaries in _TO_BT709:
        light = (light @ _TO_BT709[space.primaries].T).clip(0)
    if space.transfer in (PQ, HLG):
        light = _tone_map(light)
    return (light.clip(0, 1) ** (1 / _GAMMA) * 255 + 0.5).astype(np.uint8)


def _tone_map(nits: np.ndarray) -> np.ndarray:
    """Reinhard's curve, which takes the picture's peak to 1 and changes nothing if that is only white."""
    brightest = np.maximum(np.maximum(nits[..., 0], nits[..., 1]), nits[..., 2])[..., None]
    peak = max(float(np.percentile(brightest[::4, ::4], 99)), _WHITE_NITS[0])
    white = min(peak, _WHITE_NITS[1])
    return nits * ((1 + brightest * (white / peak**2)) / (white + brightest))


def _pq_nits(encoded: np.ndarray) -> np.ndarray:
    power = encoded ** (1 / 78.84375)
    return 10_000 * ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)


def _hlg_light(encoded: np.ndarray) -> np.ndarray:
    bright = (np.exp((encoded - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(encoded <= 0.5, encoded**2 / 3, bright)


_DISPLAY_P3 = ColourSpace(primaries=12, transfer=13)
_ALIKE_LEVELS = 2.5  # of 255, on average over the test colours
_TEST_LEVELS = range(64, 193, 32)  # the moderate colours that photos are mostly made of


@lru_cache(16)
def needed_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The transform from an ICC profile to sRGB, or None if the profile is unusable, sRGB or Display P3.

    Most photos carry one of the last two. Converting them would take time and hardly change their features.
    """
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError, OSError:
        return None
    cube = np.stack(np.meshgrid(*[_TEST_LEVELS] * 3), axis=-1).reshape(1, -1, 3)
    colours = Image.fromarray(cube.astype(np.uint8)).convert(mode)
    stored = np.asarray(colours.convert("RGB"))
    meant = np.asarray(transform.apply(colours), float)
    usual = (stored, to_ordinary(stored / 255, _DISPLAY_P3))
    return None if any(np.abs(meant - each).mean() < _ALIKE_LEVELS for each in usual) else transform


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
    """The summed contrast between neighbouring pixels in `planes` (3, height, width)."""
    steps = (np.abs(np.diff(planes, axis=axis)).max(axis=0, initial=0) for axis in (1, 2))
    return sum(int(np.minimum(step, _PLAIN_CONTRAST).sum()) for step in steps)


def to_rgb(image: Image.Image) -> Image.Image:
    """Any Pillow image in 8-bit sRGB, at no more than twice the working size, with transparency flattened."""
    profile, space = image.info.get("icc_profile"), stated_colour_space(image)
    if image.mode.startswith(("I", "F")):
        image = from_samples(np.asarray(image), image.info.get("transparency"), profile)
    mode = colour_mode(image)
    if not image.has_transparency_data:
        return _to_srgb(_reduce(_convert(image, mode)), profile, space)
    layer = _reduce(_convert(image, "RGBA"))
    if profile or space:
        alpha = layer.getchannel("A")
        layer = _to_srgb(layer.convert(mode), profile, space)
        layer.putalpha(alpha)
    return flatten(layer)


def colour_mode(image: Image.Image) -> str:
    """The mode that the picture's profile would describe."""
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        return "CMYK"
    return "L" if image.mode in ("1", "L", "LA") else "RGB"


def stated_colour_space(image: Image.Image) -> ColourSpace | None:
    """The picture's primaries and transfer function, if it states them and they need converting."""
    stated = image.info.get("nclx_profile")
    space = ColourSpace(stated["color_primaries"], stated["transfer_characteristics"]) if stated else None
    return None if space is None or space.ordinary else space


def _to_srgb(picture: Image.Image, profile: bytes | None, space: ColourSpace | None) -> Image.Image:
    """An L, RGB or CMYK picture in RGB. A profile that is damaged or for another mode is ignored."""
    if space:
        return Image.fromarray(to_ordinary(np.asarray(_convert(picture, "RGB"), np.float32) / 255, space))
    if profile and (transform := needed_transform(profile, picture.mode)):
        return transform.apply(picture)
    return _convert(picture, "RGB")


def _convert(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)  # convert() would copy a gigabyte


def _reduce(image: Image.Image) -> Image.Image:
    factor = min(image.size) // WORKING_SIDE
    return image.reduce(factor) if factor > 1 else image
