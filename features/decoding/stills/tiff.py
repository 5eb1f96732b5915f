"""TIFF files. Pillow reads the 8-bit kinds, and tifffile those with more bits or more bands."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import BITSPERSAMPLE, IMAGEDESCRIPTION, SAMPLEFORMAT, SAMPLESPERPIXEL, TiffImageFile

from acp_retrieval.features.decoding.colour.levels import from_samples
from acp_retrieval.features.decoding.formats import check_size
from acp_retrieval.features.decoding.stills.opening import load_image, open_image, upright
from acp_retrieval.features.decoding.stills.raw import read_raw

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

_STACKS = ("ImageJ=", "<OME", '{"shape"')  # descriptions of files whose pages may be one picture's bands
_MOST_BANDS_LAST = 16
_WHITE_IS_ZERO, _PALETTE, _CMYK, _LAB = 0, 3, 5, 8
_ALPHA = (1, 2)  # kinds of extra sample; 0 is one more band
_DNG_VERSION, _NO_DATA = 50706, 42113


def read_tiff(path: str) -> Image.Image:
    with suppress(OSError, SyntaxError, ValueError):
        if is_plain_tiff(path):
            return load_image(path)
    import tifffile

    # Microscopes' metadata can name other files, which must not be opened.
    with tifffile.TiffFile(path, _multifile=False, is_mmstack=False, is_ndtiff=False) as tiff:
        page = tiff.pages.first
        if _DNG_VERSION in page.tags:
            return read_raw(path)
        check_size(page.imagewidth, page.imagelength, page.nbytes)
        if page.photometric == _LAB:
            return load_image(path)
        return upright(_picture(page, _bands(tiff)), int(page.tags.valueof("Orientation", 1)))


def is_plain_tiff(path: str) -> bool:
    with open_image(path) as image:
        assert isinstance(image, TiffImageFile)
        tags = image.tag_v2
        return (
            max(tags.get(BITSPERSAMPLE, (1,))) <= 8
            and max(tags.get(SAMPLEFORMAT, (1,))) == 1
            and (image.mode != "L" or tags.get(SAMPLESPERPIXEL, 1) == 1)
            and not (image.is_animated and any(mark in str(tags.get(IMAGEDESCRIPTION)) for mark in _STACKS))
            and _DNG_VERSION not in tags
        )


def _bands(tiff: "TiffFile") -> np.ndarray:
    """The first picture, (height, width, bands)."""
    page = tiff.pages.first
    if page.samplesperpixel > 1:
        samples = np.moveaxis(page.asarray(maxworkers=1), page.axes.index("S"), -1)
        return samples.reshape(-1, *samples.shape[-3:])[0]
    series = tiff.series[0]
    if "C" in series.axes and None not in series.pages:  # a microscope's channels, a page each
        axis = series.axes.index("C")
        apart = int(np.prod(series.shape[axis + 1 : -2]))
        pages = [apart * channel for channel in range(min(3, series.shape[axis]))]
        return np.dstack([series.asarray(key=number, maxworkers=1) for number in pages])
    if series.ndim == 3 and series.shape[2] <= _MOST_BANDS_LAST < min(series.shape[:2]):
        check_size(series.shape[1], series.shape[0], series.nbytes)
        return series.asarray(maxworkers=1)  # an array saved as it was, which makes a page of each row
    return page.asarray(maxworkers=1).reshape(-1, page.imagelength, page.imagewidth, 1)[0]


def _picture(page: "TiffPage", bands: np.ndarray) -> Image.Image:
    if page.photometric == _PALETTE and page.colormap is not None:
        return from_samples(page.colormap.T[bands[..., 0]])
    if page.photometric == _CMYK:
        inks = (bands[..., :4] >> (page.bitspersample - 8)).astype(np.uint8)
        picture = Image.frombytes("CMYK", (inks.shape[1], inks.shape[0]), inks.tobytes())
        picture.info["icc_profile"] = page.iccprofile
        return picture
    # Writers call a fourth band alpha unless told otherwise, but real alpha is fully opaque somewhere.
    alpha = len(page.extrasamples) == 1 and page.extrasamples[0] in _ALPHA and _is_opacity(bands[..., -1])
    colours = 3 if bands.shape[2] - alpha >= 3 else 1
    bands = bands[..., : colours + alpha]
    if page.photometric == _WHITE_IS_ZERO and not alpha:
        bands = -bands if bands.dtype.kind == "f" else ~bands
    return from_samples(bands, page.nodata if _NO_DATA in page.tags else None, page.iccprofile)


def _is_opacity(band: np.ndarray) -> bool:
    return bool(band.max() in (1, 255, 65535))
