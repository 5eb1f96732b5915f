"""The handle on a media file, checksums, and writes that leave either the whole file or none of it."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import orjson
import xxhash

PARTIAL_SUFFIX = ".partial"


@dataclass(frozen=True)
class MediaFile:
    """One of the user's files. A collection hands it out, to be sent to a decoder or a Dask worker."""

    path: str  # absolute

    @classmethod
    def at(cls, path: Path | str) -> MediaFile:
        """A file outside any collection, such as an example to search by."""
        return cls(str(Path(path).absolute()))

    @property
    def name(self) -> str:
        """Its name without its folders."""
        return self.path.rpartition("/")[2]

    def open(self) -> BinaryIO:
        return open(self.path, "rb")  # noqa: PTH123 - a Path for each file slows large scans


def digest(*parts: object) -> str:
    """A 128-bit hash, in hex, of JSON-like values. Paths count as their text."""
    return xxhash.xxh3_128_hexdigest(orjson.dumps(parts, default=str, option=orjson.OPT_SORT_KEYS))


def file_digest(path: Path | str) -> str:
    """A 128-bit hash, in hex, of a file's bytes."""
    hasher = xxhash.xxh3_128()
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path per file slows large scans
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()


def sealed(body: bytes) -> bytes:
    """Prefix `body` with its 16-byte checksum."""
    return xxhash.xxh3_128_digest(body) + body


def unsealed(content: bytes) -> bytes | None:
    """The body that `sealed` was given, or None if it is damaged."""
    checksum, body = content[:16], content[16:]
    return body if checksum == xxhash.xxh3_128_digest(body) else None


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A temporary name to write to, which is synced and becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def remove_partials(*folders: Path) -> None:
    """Delete what killed writers left directly in `folders`. The caller holds the lock on them."""
    for folder in folders:
        for path in folder.glob(f".*{PARTIAL_SUFFIX}"):
            remove(path)


def remove(path: Path) -> None:
    """Delete a file or a whole folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
