"""Opening a picture with Pillow, whatever state its metadata is in."""

import io
import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from PIL import ExifTags, Image, UnidentifiedImageError

from acp_retrieval.features.decoding.formats import WORKING_SIDE, MediaError, check_size

# Pillow knows more formats, and hands some of them to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "PPM", "JPEG2000", "AVIF")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow does not pass these on. Each is followed by the primaries and the transfer function.
_SIGNAL_TAGS = {
    "AVIF": re.compile(rb"colrnclx\0(.)\0(.)", re.DOTALL),
    "PNG": re.compile(rb"\0\0\0\x04cICP(.)(.)", re.DOTALL),
}
_HEAD_BYTES = 1 << 14

Source = str | bytes  # a path, or the content


def open_image(source: Source) -> Image.Image:
    """The file with its header read and its size checked, but no pixel decoded."""
    file = source if isinstance(source, str) else io.BytesIO(source)
    try:
        image: Image.Image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        image = _open_heif(file)
    try:
        check_size(*image.size)
    except MediaError:
        image.close()
        raise
    if (tag := _SIGNAL_TAGS.get(image.format or "")) and (match := tag.search(head_of(source))):
        image.info["nclx_profile"] = {
            "color_primaries": ord(match[1]),
            "transfer_characteristics": ord(match[2]),
        }
    return image


def load_image(source: Source) -> Image.Image:
    """The file's first picture, upright. A large JPEG is reduced as it is decoded."""
    with open_image(source) as image:
        image.draft("RGB", (WORKING_SIDE, WORKING_SIDE))
        image.load()
        return upright(image, orientation_of(image))


def head_of(source: Source) -> bytes:
    with Path(source).open("rb") if isinstance(source, str) else io.BytesIO(source) as file:
        return file.read(_HEAD_BYTES)


def orientation_of(image: Image.Image) -> int:
    with suppress(Exception):  # Pillow raises all sorts on damaged EXIF, which says nothing of the pixels
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
        return value[0] if isinstance(value, bytes | tuple) else int(value)  # some writers mistype it
    return 1


def upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def _open_heif(file: str | BinaryIO) -> Image.Image:
    import pillow_heif

    pillow_heif.register_heif_opener()
    return Image.open(file, formats=("HEIF",))
