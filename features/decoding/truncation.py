"""Noticing a video that was cut short.

FFmpeg plays such a file as far as it goes, and a header's frame count is often wrong in whole files.
The byte lengths that containers state are reliable, so those are what is checked.
"""

from pathlib import Path
from typing import BinaryIO

from acp_retrieval.features.decoding.formats import MediaError

_MP4_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_MATROSKA = b"\x1a\x45\xdf\xa3"


def check_complete(path: str) -> None:
    with Path(path).open("rb") as file:
        head = file.read(12)
        size = file.seek(0, 2)
        if head[4:8] in _MP4_FIRST_BOXES:
            stated = _mp4_length(file, size)
        elif head.startswith(_MATROSKA):
            stated = _matroska_length(file)
        elif head.startswith(b"RIFF") and head[4:8] != b"\xff" * 4:  # all ones: written to a pipe
            stated = int.from_bytes(head[4:8], "little")
        else:
            return
    if stated > size:
        raise MediaError(f"truncated: the file has {size:,} of {stated:,} bytes")


def _mp4_length(file: BinaryIO, size: int) -> int:
    """Where the last box of frames or index ends. Phones append trailers that are not boxes."""
    position = stated = 0
    while position + 8 <= size:
        file.seek(position)
        header = file.read(16)
        length = int.from_bytes(header[:4])
        if length == 1:
            length = int.from_bytes(header[8:])
        if length < 8:
            break
        position += length
        if header[4:8] in (b"mdat", b"moov", b"moof"):
            stated = position
    return stated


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
