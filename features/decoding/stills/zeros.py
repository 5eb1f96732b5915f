"""Refusing a picture whose download stopped, leaving a tail of zeros."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, UnidentifiedImageError

from acp_retrieval.features.decoding.formats import MediaError, TooLarge
from acp_retrieval.features.decoding.headers.truncation import USUAL_ZEROS, extent_of

_COMPRESSED = ("webp", "avif", "heif", "jpeg2000", "jxl", "gif")
_UNCOMPRESSED = ("bmp", "pnm", "tiff")
_PIXELS_PER_ZERO = 4096  # a plain area can be coded as a run of zeros
_FEW_PIXELS = 8
_SOLID = 0.98


@contextmanager
def blaming_zeros(path: str) -> Iterator[None]:
    """Names the cause, where a decoder fails on such a file."""
    try:
        yield
    except (MemoryError, TooLarge):
        raise
    except Exception as error:  # decoders raise all sorts on damaged files
        if (extent := extent_of(path)).size - extent.written > USUAL_ZEROS:
            raise extent.damage() from error
        if isinstance(error, UnidentifiedImageError):
            raise MediaError("not an image in a known format") from error
        raise


def check_zeros(path: str, name: str | None, picture: Image.Image) -> None:
    """For the formats whose decoders do not fail on such a file. `name` is the format's."""
    if name not in _COMPRESSED + _UNCOMPRESSED or (extent := extent_of(path)).zeros <= USUAL_ZEROS:
        return
    if name in _UNCOMPRESSED:
        pixels = np.atleast_3d(np.asarray(picture.convert("RGB") if picture.mode == "P" else picture))
        lit = np.count_nonzero(pixels, axis=2) > 0
        damaged = _stops_within_a_row(lit[::-1] if name == "bmp" else lit)
    else:
        exif = picture.info.get("exif") or b""  # it may come last, and is often padded
        padding = len(exif) - len(exif.rstrip(b"\0"))
        damaged = extent.zeros > USUAL_ZEROS + padding + picture.width * picture.height // _PIXELS_PER_ZERO
    if damaged:
        raise extent.damage()


def _stops_within_a_row(lit: np.ndarray) -> bool:
    """Zeros are black here. But a black border begins with a row, and a black ground has a ragged edge."""
    rows = np.flatnonzero(lit.any(axis=1))
    if len(rows) < 2 or rows[-1] == len(lit) - 1:
        return False
    last, above = lit[rows[-1]], lit[rows[-1] - 1]
    stop = np.flatnonzero(last)[-1] + 1
    return bool(len(last) - stop > _FEW_PIXELS and min(last[:stop].mean(), above[stop:].mean()) > _SOLID)
