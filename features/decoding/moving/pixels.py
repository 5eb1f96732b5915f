"""A decoded video frame as an upright sRGB picture of the working size."""

import av
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter
from PIL import Image

from acp_retrieval.features.decoding.colour.signals import HLG, PQ, Signal, to_ordinary
from acp_retrieval.features.decoding.colour.transparency import flatten
from acp_retrieval.features.decoding.formats import WORKING_SIDE

# Matrices, by their numbers in ITU-T H.273. FFmpeg's scaler refuses all but the first set.
_SCALER_MATRICES = (0, 1, 2, 4, 5, 6, 7, 9)
_YCGCO, _BT2020_CONSTANT, _ICTCP = 8, 10, 14
_YCGCO_TO_RGB = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]], np.float32)
_YCBCR_TO_RGB = np.array([[1, 0, 1.402], [1, -0.344, -0.714], [1, 1.772, 0]], np.float32)
_LMS_TO_ICTCP = {
    PQ: np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]], np.float32) / 4096,
    HLG: np.array([[2048, 2048, 0], [3625, -7465, 3840], [9500, -9212, -288]], np.float32) / 4096,
}
_FULL_RANGE = 2
_MUCH_ODDER = 3


class FrameConverter:
    def __init__(self, pixel_aspect: float) -> None:
        self._pixel_aspect = pixel_aspect
        self._reformatter = VideoReformatter()  # kept, because setting one up is slow

    def picture(self, frame: av.VideoFrame) -> Image.Image:
        picture = Image.fromarray(np.ascontiguousarray(_upright(self._rgb(frame), frame)))
        if any(component.is_alpha for component in frame.format.components) or frame.format.has_palette:
            alpha = _upright(self._scaled(frame, "rgba")[..., 3], frame)
            if alpha.any():  # screen recorders leave the channel at zero
                picture.putalpha(Image.fromarray(np.ascontiguousarray(alpha)))
                return flatten(picture)
        return picture

    def _rgb(self, frame: av.VideoFrame) -> np.ndarray:
        signal = Signal(frame.color_primaries, frame.color_trc)
        if frame.colorspace == _ICTCP and signal.transfer in _LMS_TO_ICTCP:
            to_lms = np.linalg.inv(_LMS_TO_ICTCP[signal.transfer])
            return to_ordinary(self._components(frame) @ to_lms.T, signal, lms=True)
        if frame.colorspace == _YCGCO:
            encoded = _from_ycgco(self._components(frame), subsampled=frame.format.chroma_width(2) == 1)
        elif signal.ordinary:
            return self._scaled(frame, "rgb24")
        else:
            encoded = self._scaled(frame, "rgb48le") / np.float32(65535)
        if signal.ordinary:
            return (encoded.clip(0, 1) * 255 + 0.5).astype(np.uint8)
        return to_ordinary(encoded, signal)

    def _components(self, frame: av.VideoFrame) -> np.ndarray:
        """(height, width, 3): brightness from 0 to 1, and two colour differences about 0."""
        planes = self._scaled(frame, "yuv444p16le", frame.color_range)
        full = frame.color_range == _FULL_RANGE
        zero, span = ((0, 128, 128), (255,) * 3) if full else ((16, 128, 128), (219, 224, 224))
        return (planes / np.float32(256) - np.array(zero, np.float32)) / np.array(span, np.float32)

    def _scaled(self, frame: av.VideoFrame, layout: str, colour_range: int | None = None) -> np.ndarray:
        width = frame.width * self._pixel_aspect
        scale = min(1, WORKING_SIDE / min(width, frame.height))
        nearest = Colorspace.BT2020 if frame.colorspace == _BT2020_CONSTANT else Colorspace.ITU601
        matrix = None if frame.colorspace in _SCALER_MATRICES else nearest
        scaled = self._reformatter.reformat(
            frame,
            width=max(1, round(width * scale)),
            height=max(1, round(frame.height * scale)),
            format=layout,
            src_colorspace=matrix,
            dst_colorspace=matrix,
            src_color_range=colour_range,
            dst_color_range=colour_range,
            interpolation="AREA" if scale < 1 else "BILINEAR",
            threads=1,
        )
        return scaled.to_ndarray(channel_last=True)


def _from_ycgco(components: np.ndarray, subsampled: bool) -> np.ndarray:
    """Encoders will put this tag on ordinary video without converting it. True YCgCo is seldom subsampled."""
    tagged, usual = components @ _YCGCO_TO_RGB.T, components @ _YCBCR_TO_RGB.T
    likely, other = (usual, tagged) if subsampled else (tagged, usual)
    return other if _oddness(likely) > _MUCH_ODDER * _oddness(other) else likely


def _oddness(rgb: np.ndarray) -> float:
    """The wrong one of the two matrices turns grass and skin purple, and makes impossible colours."""
    purple = (np.minimum(rgb[..., 0], rgb[..., 2]) - rgb[..., 1]).clip(0)
    return float(purple.mean() + 10 * np.abs(rgb - rgb.clip(0, 1)).mean())


def _upright(pixels: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return pixels
    # The matrix maps (x, y) to (a x + c y, b x + d y): quarter turns and mirrors alike.
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
