"""Hashes of checkpoints. Each file is read once in a process, and again if it changes."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

from acp_retrieval.features.files import digest, file_digest


def local_digest(path: Path) -> str:
    """A hash of a checkpoint file, or of every visible file in a model's folder."""
    if path.is_file():
        return _remembered(file_digest, path)
    names = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
    visible = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    return digest([(name.as_posix(), _remembered(file_digest, path / name)) for name in visible])


def sha256(path: Path) -> str:
    """The hash that `sha256sum` prints, by which people compare downloads."""
    return _remembered(_sha256, path)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _remembered(hasher: Callable[[Path], str], path: Path) -> str:
    status = path.stat()
    return _hash(hasher, path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@cache
def _hash(hasher: Callable[[Path], str], path: Path, *_state: int) -> str:
    return hasher(path)
