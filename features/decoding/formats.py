"""Which files count as media: their suffixes, their size limits, and what their first bytes say they are."""

import os
import re
from collections.abc import Iterator
from enum import StrEnum
from typing import BinaryIO, NamedTuple

READERS_VERSION = 2  # raising it has the files that earlier readers refused tried again

MAX_IMAGE_PIXELS = 16384 * 16384  # above the 200 megapixels of the largest phone cameras
MAX_IMAGE_BYTES = 4 * 10**9  # once decoded; only pictures of many bands or bits reach it
MAX_FRAME_PIXELS = 8192 * 8192  # twice 8K; a video decoder holds many frames at once

# Large pictures and frames are reduced while decoding, but not below this short side. It is the same
# for every expert, so that one expert's features do not depend on which others were asked for.
WORKING_SIDE = 512

_HEAD_BYTES = 2048
_PICTURES = {
    "jpeg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG\r\n\x1a\n",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF.{4}WEBP",
    "raw": rb"II\*\0.{4}CR|IIR[OS]|MMOR|IIU\0|FUJIFILMCCD|\0MRM|II.{4}HEAPCCDR|.{4}ftypcrx ",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "avif": rb".{4}ftyp(?:.{4}){0,8}avi[fs]",
    "heif": rb".{4}ftyp(?:hei[cxms]|hev[cxms]|m[is]f1)",
    "jxl": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "jpeg2000": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ",
    "bmp": rb"BM.{12}[\x0c-\x7c]\0\0\0",
    "pnm": rb"P[1-6f]\s+[\d#]",
}
_VIDEOS = {
    "mp4": rb".{4}(?:ftyp|moov|mdat|wide|free|skip|pnot)",
    "matroska": rb"\x1a\x45\xdf\xa3",
    "avi": rb"RIFF.{4}AVI ",
    "mpeg": rb"\0{2,}\x01\xba",
    "mpegvideo": rb"\0{2,}\x01\xb3",
    "other": rb"FLV\x01|\x30\x26\xb2\x75|OggS|\x06\x0e\x2b\x34|\x1f\x07\0",  # and ASF, Ogg, MXF, DV
    # A recording may begin in the middle of a packet. Packets have three sizes, and start with G.
    "mpegts": rb".{0,203}?G(?:(?:.{187}G){4}|(?:.{191}G){4}|(?:.{203}G){4})",
}
_SIGNATURES = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), start) for name, start in (_PICTURES | _VIDEOS).items()),
    re.DOTALL,
)
_TEXT = re.compile(rb"(?:\xff\xfe|\xfe\xff).*|[^\0-\x08]*", re.DOTALL)  # UTF-16 is known by its mark


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


RAW_SUFFIXES = _suffixes(
    "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mef mos mrw nef nrw orf pef raf rw2 rwl sr2 srf srw"
)
IMAGE_SUFFIXES = RAW_SUFFIXES | _suffixes(
    "apng avif avifs bmp gif heic heif hif j2k jfif jp2 jpe jpeg jpg jxl mpo pbm pfm pgm png pnm ppm "
    "tif tiff webp"
)
VIDEO_SUFFIXES = _suffixes(
    "3g2 3gp 3gpp asf avi divx dv f4v flv m1v m2t m2ts m2v m4v mkv mod mov mp4 mpe mpeg mpg mqv mts mxf "
    "ogm ogv qt tod ts vob vro webm wmv"
)
SHARED_SUFFIXES = _suffixes("mod mts ts")  # also those of TypeScript, of Go's and Fortran's modules, and more


class MediaError(Exception):
    """A file cannot be decoded. The message says why."""


class TooLarge(MediaError):
    """A picture is past a limit, and was not decoded."""


def check_size(width: int, height: int, decoded_bytes: int = 0) -> None:
    if width * height > MAX_IMAGE_PIXELS:
        raise TooLarge(f"{width}×{height} pixels is over the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels")
    if decoded_bytes > MAX_IMAGE_BYTES:
        raise TooLarge(f"{decoded_bytes / 10**9:.1f} GB is over the limit of {MAX_IMAGE_BYTES // 10**9} GB")


class Box(NamedTuple):
    name: bytes
    start: int  # of its content
    end: int  # as stated, so perhaps past the end of the file


def boxes(file: BinaryIO, parent: Box | None = None) -> Iterator[Box]:
    """The ISO media boxes in `parent`, or else in the file, up to the first bytes that are not a box."""
    position, end = (parent.start, parent.end) if parent else (0, file.seek(0, os.SEEK_END))
    while position + 8 <= end:
        file.seek(position)
        header = file.read(16)
        length, start = int.from_bytes(header[:4]), position + 8
        if length == 1:
            length, start = int.from_bytes(header[8:]), position + 16
        elif length == 0:
            length = end - position
        if position + length < start or len(header) < 8 or not all(header[4:8]):
            return
        position += length
        yield Box(header[4:8], start, position)


class Kind(StrEnum):
    PICTURE = "picture"
    ANIMATION = "animation"  # a picture's format that may hold several frames; only a probe can count them
    VIDEO = "video"


def head_of(file: BinaryIO, length: int = _HEAD_BYTES) -> bytes:
    """The first `length` bytes of an open file, or all of it if `length` is -1."""
    file.seek(0)
    return file.read(length)


def format_of(file: BinaryIO) -> str | None:
    """The format that an open file's first bytes show: a key of the tables above, or None."""
    match = _SIGNATURES.match(head_of(file))
    return match.lastgroup if match else None


def kind_of(file: BinaryIO, name: str) -> Kind:
    """Whether an open file is a picture or a video. The suffix of `name` decides if its content does not."""
    found = format_of(file)
    if found is None:
        return Kind.PICTURE if suffix_of(name) in IMAGE_SUFFIXES else Kind.VIDEO
    if found in _VIDEOS:
        return Kind.VIDEO
    return Kind.ANIMATION if _may_move(found, file) else Kind.PICTURE


def is_media(file: BinaryIO, name: str) -> bool:
    """False for source code and the like under a video's suffix. A damaged video is still media."""
    if (suffix := suffix_of(name)) not in SHARED_SUFFIXES:
        return True
    # Music and compilers have binary .mod files too.
    return not _TEXT.fullmatch(head_of(file)) and (suffix != ".mod" or format_of(file) is not None)


def suffix_of(name: str) -> str:
    """A file name's suffix in lower case. It is asked of every file, and `os.path.splitext` is slower."""
    return name[dot:].lower() if (dot := name.rfind(".")) > 0 else ""


def _may_move(name: str, file: BinaryIO) -> bool:
    if name == "png":
        return _has_animation_chunk(file)
    if name == "webp":
        return (head := head_of(file))[12:16] == b"VP8X" and bool(int.from_bytes(head[20:21]) & 2)
    if name == "avif":
        return b"avis" in (head := head_of(file))[: int.from_bytes(head[:4])]
    return name == "gif"


def _has_animation_chunk(file: BinaryIO) -> bool:
    file.seek(8)
    while (chunk := file.read(8))[4:].isalpha() and chunk[4:] not in (b"acTL", b"IDAT"):
        file.seek(int.from_bytes(chunk[:4]) + 4, os.SEEK_CUR)
    return chunk[4:] == b"acTL"
