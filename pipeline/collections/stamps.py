"""Telling whether a file has changed, mostly without reading it."""

import os
import struct
import time
from functools import cached_property

from acp_retrieval.features.decoding.pieces import Failure
from acp_retrieval.features.files import MediaFile, file_digest

# A file's size, its modification time, and its change time, which no program can set back. They are packed,
# because a million tuples would cost seconds. The inode is left out: FAT and SMB give new ones at each mount.
Stamp = bytes
STAMP = struct.Struct("<qQq")

CHANGED = Failure("the file changed during the run", transient=True)

# A younger file could change again within one tick of its file system's clock, and keep its stamp.
SETTLED_NANOSECONDS = 2 * 10**9
_FINE_TICK_NANOSECONDS = 10**7
_FINE_SHARE = 20


def stamp(status: os.stat_result) -> Stamp:
    return STAMP.pack(status.st_size, status.st_mtime_ns & 0xFFFFFFFFFFFFFFFF, status.st_ctime_ns)


def size_of(stamp: Stamp) -> int:
    return int.from_bytes(stamp[:8], "little")


def utc_date(seconds: float) -> str:
    """A modification time as an item's date. Empty if no calendar has it."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)) if 0 <= seconds < 10**11 else ""


def settled(stamp: Stamp, now: int) -> bool:
    """Whether any change after `now` must give the file another stamp.

    A time with digits below a hundredth of a second comes from a fine clock, and settles sooner.
    """
    changed = STAMP.unpack(stamp)[2]
    return changed < now - SETTLED_NANOSECONDS // (_FINE_SHARE if changed % _FINE_TICK_NANOSECONDS else 1)


def all_settled(stamps: bytes, now: int) -> bool:
    """`settled` for many stamps that are joined together."""
    if max(memoryview(stamps).cast("q")[2::3], default=0) < now - SETTLED_NANOSECONDS:
        return True
    return all(settled(stamps[at : at + STAMP.size], now) for at in range(0, len(stamps), STAMP.size))


class Watch:
    """Watches a file while it is read, to tell afterwards whether it had the expected content all along.

    Read it through `file`, which no longer follows any link to a folder, since that could be repointed.
    """

    def __init__(self, file: MediaFile) -> None:
        folder, name = os.path.split(file.path)  # the name stays, since a link's target may lack the suffix
        self.file = MediaFile(f"{os.path.realpath(folder)}/{name}")
        self._before = self._state()

    def held(self, content: str, hashed: Stamp | None) -> bool:
        """`hashed` is the stamp that the file had when it was hashed. With any other it is hashed again."""
        if self._before is None or self._state() != self._before:
            return False
        return self._before[0] == hashed or self._content == content

    @cached_property
    def _content(self) -> str | None:
        try:
            return file_digest(self.file.path)
        except OSError:
            return None

    def _state(self) -> tuple[Stamp, Stamp, int] | None:
        try:
            status = os.stat(self.file.path)  # noqa: PTH116
            return stamp(status), stamp(os.lstat(self.file.path)), status.st_ino
        except OSError:
            return None
