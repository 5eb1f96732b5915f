"""A folder of files named by hash, which stays within a size by dropping those least recently used."""

import os
import re
import threading
import time
from contextlib import suppress
from pathlib import Path

from acp_retrieval.features.files import write_atomically

_KEY = re.compile("[0-9a-f]{32}")
_REFILLED_SHARE = 0.1  # freed at once, so that the folder is not listed at every write


class BoundedFolder:
    def __init__(self, path: Path, max_bytes: int) -> None:
        self._path, self._max_bytes = path, max_bytes
        self._writing = threading.Lock()
        self._room = 0  # what may be added before the folder has to be listed again

    def find(self, key: str) -> Path | None:
        """The file under `key`, which now counts as just used."""
        path = self._path / key
        if not (_KEY.fullmatch(key) and path.is_file()):
            return None
        _mark_used(path)
        return path

    def read(self, key: str) -> bytes | None:
        with suppress(OSError):
            if path := self.find(key):
                return path.read_bytes()
        return None

    def write(self, key: str, content: bytes) -> None:
        with self._writing:
            if len(content) > self._room:
                self._make_room(len(content))
            self._room -= len(content)
        write_atomically(self._path / key, content)
        _mark_used(self._path / key)

    def _make_room(self, needed: int) -> None:
        files = sorted(self._listing(), reverse=True)
        self._room = self._max_bytes - sum(size for _, size, _ in files)
        if self._room < needed:
            while files and self._room < max(needed, _REFILLED_SHARE * self._max_bytes):
                _, size, path = files.pop()
                path.unlink(missing_ok=True)
                self._room += size

    def _listing(self) -> list[tuple[int, int, Path]]:
        """When each of our files was last used, its size and its path."""
        files = []
        for path in self._path.glob("*"):
            with suppress(FileNotFoundError):  # another server has just dropped it
                if _KEY.fullmatch(path.name):
                    status = path.stat()
                    files.append((status.st_mtime_ns, status.st_size, path))
        return files


def _mark_used(path: Path) -> None:
    now = time.time_ns()  # the file system's own clock is too coarse to keep the order
    with suppress(OSError):
        os.utime(path, ns=(now, now))
