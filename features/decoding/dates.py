"""When a picture or video was taken, as its own metadata says.

A library has too many files to open each with a decoder. Every picture format embeds the same EXIF block
near one end of the file, so that block is searched for rather than reached through each container.
"""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import BinaryIO

from acp_retrieval.features.decoding.formats import boxes

_SEARCHED_BYTES = 1 << 16  # at each end
# Both byte orders' marks, II*\0 and MM\0*. Starting at the star makes the search several times as fast.
_EXIF = re.compile(rb"\*(?:(?<=II\*)(?=\0)|(?<=MM\0\*))")
_EXIF_POINTER, _TAKEN, _DIGITISED, _WRITTEN = 0x8769, 0x9003, 0x9004, 0x0132
_DATE = re.compile(rb"(\d{4})[-:](\d\d)[-:](\d\d)(?:[ T](\d\d):(\d\d)(?::(\d\d))?)?")
_XMP_DATES = (b"exif:DateTimeOriginal", b"photoshop:DateCreated", b"xmp:CreateDate")
_LOCAL_TIME = re.compile(rb"data\0\0\0\x01.{4}(\d{4}-\d\d-\d\dT[\d:]{8})[+-]", re.DOTALL)  # Apple's
_MATROSKA_DATE = re.compile(rb"\x44\x61\x88(.{8})", re.DOTALL)
_AVI_DATE = re.compile(rb"IDIT.{4}([ -~]+)", re.DOTALL)
_AVCHD_DATE = re.compile(rb"MDPM.\x18(.{4})\x19(.{4})", re.DOTALL)


def date_taken(file: BinaryIO) -> datetime | None:
    """The time on the camera's clock, with no zone, or else a moment in UTC where the format states that."""
    file.seek(0)
    with suppress(struct.error, ValueError, OverflowError):  # damaged metadata says nothing
        return next(filter(None, _dates(file)), None)
    return None


def _dates(file: BinaryIO) -> Iterator[datetime | None]:
    """The date in each place that can hold one, starting with the most trustworthy."""
    head = file.read(_SEARCHED_BYTES)
    if head.startswith((b"II", b"MM")):  # TIFF, and the RAW formats that have their own magic number
        yield _exif_date(file, 0)
    yield from _embedded_dates(file, head, 0)
    if head.startswith(b"\xff\xd8"):  # a JPEG's metadata comes first
        return
    if not head.startswith((b"\x89PNG", b"GIF8")):
        yield from _movie_dates(file)
        yield from _recording_dates(head)
    if (start := file.seek(0, os.SEEK_END) - _SEARCHED_BYTES) > 0:
        file.seek(start)
        yield from _embedded_dates(file, file.read(), start)


def _embedded_dates(file: BinaryIO, block: bytes, start: int) -> Iterator[datetime | None]:
    for match in _EXIF.finditer(block):
        yield _exif_date(file, start + match.start() - (2 if block[match.start() - 1] else 3))
    for name in _XMP_DATES:
        if (found := block.find(name)) >= 0:
            yield _parse(block[found + len(name) :][:32])


def _exif_date(file: BinaryIO, origin: int) -> datetime | None:
    def read(offset: int, count: int) -> bytes:
        file.seek(origin + offset)
        return file.read(count)

    def directory(offset: int) -> dict[int, int]:
        (count,) = struct.unpack(order + "H", read(offset, 2))
        return dict(struct.iter_unpack(order + "H6xI", read(offset + 2, 12 * count)))

    order = "<" if read(0, 2) == b"II" else ">"
    tags: dict[int, int] = {}
    with suppress(struct.error):
        tags = directory(*struct.unpack(order + "I", read(4, 4)))
        if _EXIF_POINTER in tags:
            tags |= directory(tags[_EXIF_POINTER])
    dates = (_parse(read(tags[tag], 20)) for tag in (_TAKEN, _DIGITISED, _WRITTEN) if tag in tags)
    return next(filter(None, dates), None)


def _movie_dates(file: BinaryIO) -> Iterator[datetime | None]:
    movie = next((box for box in boxes(file) if box.name == b"moov"), None)
    if movie is None:
        return
    seconds = 0
    for box in boxes(file, movie):
        file.seek(box.start)
        content = file.read(min(box.end - box.start, 4096))
        if box.name == b"mvhd":
            seconds = int.from_bytes(content[4:12] if content.startswith(b"\x01") else content[4:8])
        elif box.name in (b"meta", b"udta") and (match := _LOCAL_TIME.search(content)):
            yield _parse(match[1])
    yield _since(1904, seconds)


def _recording_dates(head: bytes) -> Iterator[datetime | None]:
    if head.startswith(b"\x1a\x45\xdf\xa3"):
        if match := _MATROSKA_DATE.search(head[:8192]):
            yield _since(2001, int.from_bytes(match[1], signed=True) // 10**9)
    elif match := _AVI_DATE.search(head):
        yield _parse(match[1]) or datetime.strptime(match[1].decode().strip(), "%a %b %d %H:%M:%S %Y")
    elif match := _AVCHD_DATE.search(head.replace(b"\0\0\x03", b"\0\0")):
        # Its digits are half a byte each: the zone, the year and month, then the day and time.
        yield datetime.strptime((match[1][1:] + match[2]).hex(), "%Y%m%d%H%M%S")


def _parse(text: bytes) -> datetime | None:
    if match := _DATE.search(text):
        with suppress(ValueError):  # cameras whose clock was never set write zeros
            year, month, day, hour, minute, second = map(int, match.groups(b"0"))
            return datetime(year, month, day, hour, minute, second)
    return None


def _since(year: int, seconds: int) -> datetime | None:
    moment = datetime(year, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
    # Writers that know no date give zero, in their container's count or in Unix's.
    return moment if seconds and moment.timestamp() > 0 else None
