"""Noticing that a file was rewritten, without reading it."""

from contextlib import suppress
from pathlib import Path

Stamps = tuple[tuple[int, ...], ...]


def stamps(*paths: Path) -> Stamps:
    return tuple(map(_stamp, paths))


def _stamp(path: Path) -> tuple[int, ...]:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return ()
