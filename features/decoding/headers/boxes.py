"""The boxes that MP4, QuickTime, HEIF, AVIF, JPEG 2000 and JPEG XL files are made of."""

import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple


class Box(NamedTuple):
    name: bytes
    start: int  # of its content
    end: int  # as stated, so perhaps past the end of the file


def boxes(file: BinaryIO, parent: Box | None = None) -> Iterator[Box]:
    """Those in `parent`, or else in the file, up to the first bytes that are not a box."""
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
