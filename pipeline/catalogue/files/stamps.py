"""Telling that a file is still the one that was hashed, mostly without reading it."""

import os
from functools import cached_property

from acp_retrieval.features.decoding.pieces import Failure
from acp_retrieval.features.files import file_digest

# Size, time modified, time changed (which no program can set back) and inode. A million named tuples would
# cost seconds.
Stamp = tuple[int, int, int, int]

CHANGED = Failure("the file changed during the run", transient=True)

# A younger file could change again within one tick of its file system's clock, and keep its stamp.
SETTLED_NANOSECONDS = 2 * 10**9
_FINE_TICK_NANOSECONDS = 10**7
_FINE_SHARE = 20


def stamp(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def settled(changed: int, now: int) -> bool:
    """A time with digits below a hundredth of a second comes from a fine clock, and settles sooner."""
    return changed < now - SETTLED_NANOSECONDS // (_FINE_SHARE if changed % _FINE_TICK_NANOSECONDS else 1)


class Watch:
    """A file from just before it is read. Read it at `path`, where no link to a folder can be repointed."""

    def __init__(self, path: str) -> None:
        folder, name = os.path.split(path)  # the name stays, since a link's target may lack the suffix
        self.path = f"{os.path.realpath(folder)}/{name}"
        self._before = self._stamps()

    def held(self, content: str, hashed: Stamp | None) -> bool:
        """Whether the file has had that `content` all along. `hashed` is a stamp that vouches for it."""
        if self._before is None or self._stamps() != self._before:
            return False
        return self._before[0] == hashed or self._content == content

    @cached_property
    def _content(self) -> str | None:
        try:
            return file_digest(self.path)
        except OSError:
            return None

    def _stamps(self) -> tuple[Stamp, Stamp] | None:
        try:
            return stamp(os.stat(self.path)), stamp(os.lstat(self.path))  # noqa: PTH116
        except OSError:
            return None
