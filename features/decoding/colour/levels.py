"""Pictures of more than 8 bits, scaled by the range that they use.

Instruments put 10 or 12 bits in 16, or store heights, temperatures and densities, so a type's own range
says nothing. All channels share one scale, which keeps the balance of colours.
"""

import math

import numpy as np
from PIL import Image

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
