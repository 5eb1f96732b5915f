"""A reader for each format of still picture, chosen by the file's content."""

import logging
import random
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, IMAGEDESCRIPTION, SAMPLEFORMAT, SAMPLESPERPIXEL, TiffImageFile

from acp_retrieval.features.decoding.colour import from_samples
from acp_retrieval.features.decoding.formats import (
    RAW_SUFFIXES,
    WORKING_SIDE,
    MediaError,
    boxes,
    check_size,
    format_of,
    head_of,
    suffix_of,
)
from acp_retrieval.features.decoding.truncation import blaming_zeros, check_zeros, ends_in_zero

if TYPE_CHECKING:
    from rawpy import RawPy
    from tifffile import TiffFile, TiffPage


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
_COLOUR_SPACE_TAGS = {
    "AVIF": re.compile(rb"colrnclx\0(.)\0(.)", re.DOTALL),
    "PNG": re.compile(rb"\0\0\0\x04cICP(.)(.)", re.DOTALL),
}
_HEAD_BYTES = 1 << 14


def open_image(file: BinaryIO) -> Image.Image:
    """The file with its header read and its size checked, but no pixel decoded."""
    head = head_of(file, _HEAD_BYTES)
    try:
        image: Image.Image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        import pillow_heif

        pillow_heif.register_heif_opener()
        image = Image.open(file, formats=("HEIF",))
    check_size(*image.size)
    if (tag := _COLOUR_SPACE_TAGS.get(image.format or "")) and (match := tag.search(head)):
        image.info["nclx_profile"] = {
            "color_primaries": ord(match[1]),
            "transfer_characteristics": ord(match[2]),
        }
    return image


def load_image(file: BinaryIO, orientation: int | None = None) -> Image.Image:
    """The file's first picture, turned by its own or the given orientation. A large JPEG is reduced."""
    with open_image(file) as image:
        image.draft("RGB", (WORKING_SIDE, WORKING_SIDE))
        image.load()
        return upright(image, orientation or orientation_of(image))


def _content(file: BinaryIO) -> bytes:
    return head_of(file, -1)


def orientation_of(image: Image.Image) -> int:
    with suppress(Exception):  # Pillow raises all sorts on damaged EXIF, which says nothing of the pixels
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
        return value[0] if isinstance(value, bytes | tuple) else int(value)  # some writers mistype it
    return 1


def upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


_JPEG_END = b"\xff\xd9"
_SEGMENT = re.compile(rb"\xff+([^\0\xff])(..)", re.DOTALL)
_SCAN = 0xDA
_FRAMES = (0xC0, 0xC1, 0xC2, 0xC3)
_METADATA = {0xE1, *range(0xE3, 0xEE), 0xEF, 0xFE}  # all but JFIF, the profile and Adobe's colour transform
# Could pass for more of a picture, with or without restart markers.
_NOISE = b"".join(
    random.Random(n).randbytes(512).replace(b"\xff", b"") + bytes([0xFF, 0xD0 + n % 8]) for n in range(9)
)


def _read_jpeg(file: BinaryIO) -> Image.Image:
    if not ends_in_zero(file):  # zeros would be decoded as if they were the rest of the picture
        with suppress(OSError):
            return load_image(file)
    content = _content(file)
    content = content[: len(content.rstrip(b"\0")) + 1]  # one zero may be the picture's own
    try:
        return _load_if_whole(content)
    except OSError:
        return _load_bare(content)


def _load_if_whole(content: bytes) -> Image.Image:
    """Load a JPEG with no end marker. It is whole if appending noise to it changes no pixel."""
    picture = load_image(BytesIO(content + _JPEG_END))
    with suppress(OSError):
        if picture.tobytes() == load_image(BytesIO(content + _NOISE + _JPEG_END)).tobytes():
            return picture
    raise MediaError("cannot be decoded: the file ends before the picture does")


def _load_bare(content: bytes) -> Image.Image:
    """The picture without the segments that only describe it."""
    kept, position, frame = [content[:2]], 2, b""
    while (segment := _SEGMENT.match(content, position)) and (marker := ord(segment[1])) != _SCAN:
        position = segment.start(2) + max(2, int.from_bytes(segment[2]))
        if marker in _FRAMES:
            frame = content[segment.end() : position]
        if marker not in _METADATA:
            kept.append(content[segment.start() : position])
    bare = b"".join([*kept, content[position:]])
    if frame and frame[0] > 8 and _JPEG_END in content[position:]:
        import imagecodecs

        check_size(int.from_bytes(frame[3:5]), int.from_bytes(frame[1:3]))
        return from_samples(imagecodecs.jpeg8_decode(bare))
    return _load_if_whole(bare)


_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_USEFUL_CHUNKS = (b"eXIf", b"cICP", b"iCCP", b"acTL", b"fcTL", b"fdAT")
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"


def _read_png(file: BinaryIO) -> Image.Image:
    if not ends_in_zero(file):  # zeros could be decoded as if they were the rest of the picture
        with suppress(OSError, SyntaxError, ValueError):
            return _load_png(file)
    return _load_png(bare_png(file))


def bare_png(file: BinaryIO) -> BinaryIO:
    """The file without its text, and without any other metadata that fails its checksum."""
    content = _content(file)
    kept, position = [content[:8]], 8
    while (name := content[position + 4 : position + 8]).isalpha():
        chunk = content[position : position + 12 + int.from_bytes(content[position : position + 4])]
        intact = zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        if name in _PIXEL_CHUNKS and not intact:
            raise MediaError("cannot be decoded: the picture's data is damaged or cut short")
        if name in _PIXEL_CHUNKS + _USEFUL_CHUNKS and intact:
            kept.append(chunk)
        position += len(chunk)
    return BytesIO(b"".join([*kept, _PNG_END]))


def has_deep_colour(file: BinaryIO) -> bool:
    return head_of(file)[24:26] in (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # the bits, and the colour type


def _load_png(file: BinaryIO) -> Image.Image:
    if not has_deep_colour(file):
        return load_image(file)
    import imagecodecs  # Pillow would keep only the upper byte of each sample

    with open_image(file) as image:
        image.load()
        if "nclx_profile" in image.info:  # the values have a stated meaning
            return upright(image, orientation_of(image))
        samples = imagecodecs.png_decode(bare_png(file).read())
        return upright(from_samples(samples, profile=image.info.get("icc_profile")), orientation_of(image))


_SIDE_BITS = (9, 13, 18, 30)
_SHAPES = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))


def _read_jxl(file: BinaryIO) -> Image.Image:
    import imagecodecs

    content = _content(file)
    parts = {box.name: box.start for box in reversed(list(boxes(file)))}
    start = parts[b"jxlp"] + 4 if b"jxlp" in parts else parts.get(b"jxlc", 0)
    check_size(*_size(content[start + 2 : start + 12]))
    if b"jbrd" in parts:  # a repacked JPEG, whose profile comes only with the original
        with suppress(imagecodecs.JpegxlError):
            return load_image(BytesIO(imagecodecs.jpegxl_decode_jpeg(content, numthreads=1)))
    return from_samples(imagecodecs.jpegxl_decode(content, index=0, numthreads=1))


def _size(header: bytes) -> tuple[int, int]:
    """The width and height in a codestream's first bits. The library gives them only with the pixels."""
    bits = int.from_bytes(header, "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    def side() -> int:
        return 8 * (take(5) + 1) if small else take(_SIDE_BITS[take(2)]) + 1

    small = take(1)
    height = side()
    if shape := take(3):
        across, down = _SHAPES[shape - 1]
        return height * across // down, height
    return side(), height


_RAW_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # EXIF's number for each of LibRaw's


def _read_raw(file: BinaryIO) -> Image.Image:
    """The camera's own preview, which is quick and is what the photographer saw; else the sensor's data."""
    import rawpy

    with rawpy.RawPy() as raw:
        try:
            file.seek(0)
            raw.open_buffer(file)
            check_size(raw.sizes.raw_width, raw.sizes.raw_height)
            with suppress(rawpy.LibRawError, OSError):
                if min((preview := _preview(raw)).size) >= WORKING_SIDE:
                    return preview
            halve = min(raw.sizes.width, raw.sizes.height) >= 2 * WORKING_SIDE
            return Image.fromarray(raw.postprocess(half_size=halve, use_camera_wb=True).squeeze())
        except rawpy.LibRawError as error:
            raise MediaError(
                "cannot be decoded: a damaged RAW file, or one from an unknown camera"
            ) from error


def _preview(raw: RawPy) -> Image.Image:
    orientation = _RAW_ORIENTATIONS[raw.sizes.flip % 8]
    content = raw.extract_thumb().data
    if not isinstance(content, bytes):
        return upright(Image.fromarray(content.squeeze()), orientation)
    return load_image(BytesIO(content), orientation)


_STACKS = ("ImageJ=", "<OME", '{"shape"')  # descriptions of files whose pages may be one picture's bands
_MOST_BANDS_LAST = 16
_WHITE_IS_ZERO, _PALETTE, _CMYK, _LAB = 0, 3, 5, 8
_ALPHA = (1, 2)  # kinds of extra sample; 0 is one more band
_DNG_VERSION, _NO_DATA = 50706, 42113


def _read_tiff(file: BinaryIO) -> Image.Image:
    with suppress(OSError, SyntaxError, ValueError):
        if _is_plain_tiff(file):
            return load_image(file)
    import tifffile

    tifffile.logger().addFilter(_refuse_padding)
    # Microscopes' metadata can name other files, which must not be opened.
    with tifffile.TiffFile(file, offset=0, _multifile=False, is_mmstack=False, is_ndtiff=False) as tiff:
        page = tiff.pages.first
        if _DNG_VERSION in page.tags:
            return _read_raw(file)
        check_size(page.imagewidth, page.imagelength, page.nbytes)
        if page.photometric == _LAB:
            return load_image(file)
        return upright(_picture(page, _bands(tiff)), int(page.tags.valueof("Orientation", 1)))


def _refuse_padding(record: logging.LogRecord) -> bool:
    """tifffile fills what a strip or tile lacks with black, and says so only in its log."""
    if record.getMessage().endswith("padded"):
        raise ValueError("the file ends before the picture does")
    return True


def _is_plain_tiff(file: BinaryIO) -> bool:
    with open_image(file) as image:
        assert isinstance(image, TiffImageFile)
        tags = image.tag_v2
        return (
            max(tags.get(BITSPERSAMPLE, (1,))) <= 8
            and max(tags.get(SAMPLEFORMAT, (1,))) == 1
            and (image.mode != "L" or tags.get(SAMPLESPERPIXEL, 1) == 1)
            and not (image.is_animated and any(mark in str(tags.get(IMAGEDESCRIPTION)) for mark in _STACKS))
            and _DNG_VERSION not in tags
        )


def _bands(tiff: TiffFile) -> np.ndarray:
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


def _picture(page: TiffPage, bands: np.ndarray) -> Image.Image:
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


_JPEG2000_START = b"\xff\x4f\xff\x51"


def read_still(file: BinaryIO, name: str) -> Image.Image:
    """The file's first picture, upright, in whatever mode and colours it has. `name` gives its suffix."""
    found = format_of(file)
    if found in ("tiff", None) and suffix_of(name) in RAW_SUFFIXES:  # most are TIFF outwardly
        found = "raw"
    with blaming_zeros(file):
        picture = _READERS.get(found, load_image)(file)
    if found != "raw":
        check_zeros(file, picture)
    return picture


def _read_avif(file: BinaryIO) -> Image.Image:
    try:
        return load_image(file)
    except ValueError:
        # libavif refuses damaged EXIF, but passes over an item of a type that it does not know.
        return load_image(BytesIO(_content(file).replace(b"Exif", b"skip", 1)))


def _read_jpeg2000(file: BinaryIO) -> Image.Image:
    _, found, header = head_of(file, _HEAD_BYTES).partition(_JPEG2000_START)
    with open_image(file) as image:
        if not found or header[38] < 8:  # the first channel's bits, less one
            return load_image(file)
        import imagecodecs

        samples = imagecodecs.jpeg2k_decode(_content(file))
        return from_samples(samples, profile=image.info.get("icc_profile"))


def _read_pnm(file: BinaryIO) -> Image.Image:
    with open_image(file) as image:
        decoder, _, offset, arguments = image.tile[0]  # type: ignore[attr-defined]
        if decoder != "ppm" or arguments[-1] < 256:  # the largest value that the file may hold
            return load_image(file)
        shape = (image.height, image.width, len(image.getbands()))
        return from_samples(np.frombuffer(_content(file), ">u2", int(np.prod(shape)), offset).reshape(shape))


_READERS: dict[str | None, Callable[[BinaryIO], Image.Image]] = {
    "avif": _read_avif,
    "jpeg": _read_jpeg,
    "jpeg2000": _read_jpeg2000,
    "jxl": _read_jxl,
    "png": _read_png,
    "pnm": _read_pnm,
    "raw": _read_raw,
    "tiff": _read_tiff,
}
