"""Noticing a file that was cut short, or whose download stopped and left the rest as zeros.

FFmpeg plays such a file as far as it goes, and a header's frame count is often wrong in whole files.
The byte lengths that containers state are reliable, so those are what is checked.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from acp_retrieval.features.decoding.formats import MediaError, TooLarge, boxes, format_of, head_of

USUAL_ZEROS = 128  # at the end of a whole file

_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"jP  ", b"JXL ")
# Only these are needed. Phones append trailers that are not boxes, and recorders leave free space.
_CONTENT_BOXES = (b"mdat", b"moov", b"moof", b"jp2c", b"jxlc", b"jxlp")
_ENDINGS = {b"GIF8": b"\0;", b"\xff\x4f\xff\x51": b"\xff\xd9"}  # formats that mark their end
_MATROSKA = b"\x1a\x45\xdf\xa3"

_COMPRESSED = ("webp", "avif", "heif", "jpeg2000", "jxl", "gif")
_UNCOMPRESSED = ("bmp", "pnm", "tiff")
_PIXELS_PER_ZERO = 4096  # a plain area can be coded as a run of zeros
_FEW_PIXELS = 8
_SOLID = 0.98


class Extent(NamedTuple):
    """The lengths of a file in bytes: as it is, as its header states, and without its final zeros."""

    size: int
    stated: int | None  # where the container says that its content ends, if it says
    written: int  # the size without the zeros at the end

    @property
    def zeros(self) -> int:
        """How many of the final zeros stand where content should be."""
        return max(0, min(self.stated or self.size, self.size) - self.written)

    def damage(self) -> MediaError:
        return MediaError(
            f"damaged: the last {self.size - self.written:,} of its {self.size:,} bytes are zeros, "
            "as after a download or copy that stopped"
        )


def extent_of(file: BinaryIO) -> Extent:
    size = file.seek(0, os.SEEK_END)
    return Extent(size, _stated_length(file) or None, _written_length(file, size))


def ends_in_zero(file: BinaryIO) -> bool:
    file.seek(-1, os.SEEK_END)
    return file.read() == b"\0"


def _written_length(file: BinaryIO, end: int) -> int:
    step = 64
    while end:
        start = file.seek(max(0, end - step))
        if (block := file.read(end - start)) != bytes(len(block)):
            return start + len(block.rstrip(b"\0"))
        end, step = start, min(16 * step, 1 << 20)
    return 0


def _stated_length(file: BinaryIO) -> int:
    head = head_of(file, 12)
    if head[4:8] in _FIRST_BOXES:
        return max((box.end for box in boxes(file) if box.name in _CONTENT_BOXES), default=0)
    if head.startswith(_MATROSKA):
        return _matroska_length(file)
    if ending := next((end for start, end in _ENDINGS.items() if head.startswith(start)), None):
        return _marked_length(file, ending)
    return _riff_length(file) if head.startswith(b"RIFF") else 0


def _marked_length(file: BinaryIO, ending: bytes) -> int:
    written = _written_length(file, file.seek(0, os.SEEK_END))
    file.seek(written - len(ending))
    return written if file.read(len(ending)) == ending else 0


def _riff_length(file: BinaryIO) -> int:
    """An AVI of over a gigabyte is several RIFF chunks in a row."""
    end = file.seek(0)
    while (header := file.read(8)).startswith(b"RIFF"):
        if header[4:] == b"\xff" * 4:  # written to a pipe
            return 0
        end = file.seek(end + 8 + int.from_bytes(header[4:], "little"))
    return end


def _matroska_length(file: BinaryIO) -> int:
    """Where the segment ends, or 0 for a live recording, which does not say."""
    end = 0
    for _element in ("header", "segment"):
        file.seek(end + 4)
        field = file.read(8)
        if not field or not field[0]:
            return 0
        width = 9 - field[0].bit_length()
        unknown = (1 << 7 * width) - 1
        length = int.from_bytes(field[:width]) & unknown
        if length == unknown:
            return 0
        end += 4 + width + length
    return end


@contextmanager
def blaming_zeros(file: BinaryIO) -> Iterator[None]:
    """Reports a decoder's failure as damage if the file ends in a run of zeros."""
    try:
        yield
    except MemoryError, TooLarge:
        raise
    except Exception as error:  # decoders raise all sorts on damaged files
        if (extent := extent_of(file)).size - extent.written > USUAL_ZEROS:
            raise extent.damage() from error
        if isinstance(error, UnidentifiedImageError):
            raise MediaError("not an image in a known format") from error
        raise


def check_zeros(file: BinaryIO, picture: Image.Image) -> None:
    """Refuse a `picture` that was decoded from a run of zeros, which some formats' decoders accept."""
    name = format_of(file)
    if name not in _COMPRESSED + _UNCOMPRESSED or (extent := extent_of(file)).zeros <= USUAL_ZEROS:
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
    """Whether the pixels turn black in the middle of a row, unlike a black border or a ragged background."""
    rows = np.flatnonzero(lit.any(axis=1))
    if len(rows) < 2 or rows[-1] == len(lit) - 1:
        return False
    last, above = lit[rows[-1]], lit[rows[-1] - 1]
    stop = np.flatnonzero(last)[-1] + 1
    return bool(len(last) - stop > _FEW_PIXELS and min(last[:stop].mean(), above[stop:].mean()) > _SOLID)
