"""HDR and wide-gamut signals, brought to ordinary range and primaries.

The numbers that name primaries and transfer functions are those of ITU-T H.273, and the formulas those
of ITU-R BT.2100. FFmpeg's scaler can do this too, but takes seconds to set up for each video.
"""

from typing import NamedTuple

import numpy as np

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


class Signal(NamedTuple):
    primaries: int
    transfer: int

    @property
    def ordinary(self) -> bool:
        return self.transfer not in (PQ, HLG) and self.primaries != _BT2020


def to_ordinary(encoded: np.ndarray, signal: Signal, lms: bool = False) -> np.ndarray:
    """uint8 RGB from `encoded` (height, width, 3), which runs from 0 to 1 and is RGB or else ICtCp's LMS."""
    light = _LINEAR.get(signal.transfer, _gamma_light)(encoded.clip(0, 1))
    if lms:
        light = (light @ _LMS_TO_RGB.T).clip(0)
    if signal.transfer == HLG:  # so far the scene's light, to which a display adds contrast
        light *= _HLG_PEAK_NITS * (light @ _LUMINANCE)[..., None] ** 0.2
    if signal.primaries in _TO_BT709:
        light = (light @ _TO_BT709[signal.primaries].T).clip(0)
    if signal.transfer in (PQ, HLG):
        light = _tone_map(light)
    return (light.clip(0, 1) ** (1 / _GAMMA) * 255 + 0.5).astype(np.uint8)


def _tone_map(nits: np.ndarray) -> np.ndarray:
    """Reinhard's curve, which takes the picture's peak to 1 and changes nothing if that is only white."""
    brightest = np.maximum(np.maximum(nits[..., 0], nits[..., 1]), nits[..., 2])[..., None]
    peak = max(float(np.percentile(brightest[::4, ::4], 99)), _WHITE_NITS[0])
    white = min(peak, _WHITE_NITS[1])
    return nits * ((1 + brightest * (white / peak**2)) / (white + brightest))


def _gamma_light(encoded: np.ndarray) -> np.ndarray:
    return encoded**_GAMMA


def _pq_nits(encoded: np.ndarray) -> np.ndarray:
    power = encoded ** (1 / 78.84375)
    return 10_000 * ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)


def _hlg_light(encoded: np.ndarray) -> np.ndarray:
    bright = (np.exp((encoded - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(encoded <= 0.5, encoded**2 / 3, bright)


_LINEAR = {PQ: _pq_nits, HLG: _hlg_light}
