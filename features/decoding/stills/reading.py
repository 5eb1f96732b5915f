"""Choosing a still picture's reader by its content."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from acp_retrieval.features.decoding.colour.levels import from_samples
from acp_retrieval.features.decoding.formats import RAW_SUFFIXES, format_of
from acp_retrieval.features.decoding.stills.jpeg import read_jpeg
from acp_retrieval.features.decoding.stills.jxl import read_jxl
from acp_retrieval.features.decoding.stills.opening import head_of, load_image, open_image
from acp_retrieval.features.decoding.stills.png import read_png
from acp_retrieval.features.decoding.stills.raw import read_raw
from acp_retrieval.features.decoding.stills.tiff import read_tiff
from acp_retrieval.features.decoding.stills.zeros import blaming_zeros, check_zeros

_JPEG2000_START = b"\xff\x4f\xff\x51"


def read_still(path: str) -> Image.Image:
    """The file's first picture, upright, in whatever mode and colours it has."""
    name = format_of(path)
    if name in ("tiff", None) and Path(path).suffix.lower() in RAW_SUFFIXES:  # most are TIFF outwardly
        name = "raw"
    with blaming_zeros(path):
        picture = _READERS.get(name, load_image)(path)
    check_zeros(path, name, picture)
    return picture


def _read_avif(path: str) -> Image.Image:
    try:
        return load_image(path)
    except (
        ValueError
    ):  # libavif refuses damaged EXIF, but passes over an item of a type that it does not know
        return load_image(Path(path).read_bytes().replace(b"Exif", b"skip", 1))


def _read_jpeg2000(path: str) -> Image.Image:
    _, found, header = head_of(path).partition(_JPEG2000_START)
    with open_image(path) as image:
        if not found or header[38] < 8:  # the first channel's bits, less one
            return load_image(path)
        import imagecodecs

        samples = imagecodecs.jpeg2k_decode(Path(path).read_bytes())
        return from_samples(samples, profile=image.info.get("icc_profile"))


def _read_pnm(path: str) -> Image.Image:
    with open_image(path) as image:
        decoder, _, offset, arguments = image.tile[0]  # type: ignore[attr-defined]
        if decoder != "ppm" or arguments[-1] < 256:  # the largest value that the file may hold
            return load_image(path)
        shape = (image.height, image.width, len(image.getbands()))
        return from_samples(np.fromfile(path, ">u2", int(np.prod(shape)), offset=offset).reshape(shape))


_READERS: dict[str | None, Callable[[str], Image.Image]] = {
    "avif": _read_avif,
    "jpeg": read_jpeg,
    "jpeg2000": _read_jpeg2000,
    "jxl": read_jxl,
    "png": read_png,
    "pnm": _read_pnm,
    "raw": read_raw,
    "tiff": read_tiff,
}
