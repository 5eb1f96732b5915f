"""Stage outputs: folders named by their key and checksum, which appear whole or not at all."""

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import orjson
import xxhash

from acp_retrieval.errors import UserError
from acp_retrieval.features.files import PARTIAL_SUFFIX, digest, file_digest

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
QUICK_TO_HASH_BYTES = 16 << 20


class OpenFile:
    """A file that can still be read after it is deleted. Any number of threads may read it."""

    def __init__(self, path: Path) -> None:
        self.descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)

    def blocks(self) -> Iterator[bytes]:
        offset = 0
        while block := os.pread(self.descriptor, 1 << 20, offset):
            offset += len(block)
            yield block


@dataclass(frozen=True)
class Output:
    """One stage's files, with the checksum of each."""

    folder: Path
    checksums: dict[str, str]
    held: dict[str, OpenFile] = field(default_factory=dict, compare=False, repr=False)

    @property
    def fingerprint(self) -> str:
        """A hash of the files, which stands for the output in later stages' keys."""
        return digest(self.checksums)

    def held_open(self) -> Output:
        """Open every file now, without reading any, so that the output outlives its folder."""
        held = {}
        for file in self.checksums:
            with suppress(FileNotFoundError):  # reported when it is used
                held[file] = OpenFile(self.folder / file)
        return replace(self, held=held)

    def open(self, file: str) -> OpenFile:
        """Open a file without verifying it."""
        return self.held.get(file) or OpenFile(self.folder / file)

    def intact(self, file: str) -> bool:
        hasher = xxhash.xxh3_128()
        with suppress(FileNotFoundError, IsADirectoryError):
            for block in self.open(file).blocks():
                hasher.update(block)
            return hasher.hexdigest() == self.checksums[file]
        return False

    def check(self, file: str) -> bool:
        """Verify a file, and give a damaged one a new time.

        A failing disk changes no time, and `acp status`, reruns and `presumed_intact` go by times.
        """
        if self.intact(file):
            return True
        with suppress(OSError):
            os.utime(self.folder / file)
        return False

    def presumed_intact(self, file: str) -> bool:
        """Like `check`, but a large file is not read unless it was touched after the output was made."""
        with suppress(FileNotFoundError):
            own, manifest = (self.folder / file).stat(), (self.folder / MANIFEST).stat()
            if own.st_size > QUICK_TO_HASH_BYTES and own.st_mtime_ns <= manifest.st_mtime_ns:
                return True
        return self.check(file)

    def verified(self, file: str) -> Path:
        """The path of a file, once its checksum has been confirmed."""
        if not self.check(file):
            raise UserError(f"{self.folder / file} is missing or damaged. Run `acp run` to rebuild it.")
        return self.folder / file

    def read(self, file: str) -> bytes:
        self.verified(file)
        opened = self.open(file)
        return os.pread(opened.descriptor, os.fstat(opened.descriptor).st_size, 0)

    def json(self, file: str) -> Any:
        return orjson.loads(self.read(file))


def write_json(path: Path, value: object) -> None:
    path.write_bytes(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_SORT_KEYS))


def open_output(folder: Path) -> Output | None:
    """The output in `folder`, if its manifest is sound. Its other files are not read."""
    manifest = folder / MANIFEST
    if not manifest.is_file() or not folder.name.endswith("-" + file_digest(manifest)[:16]):
        return None
    listed = orjson.loads(manifest.read_bytes())
    require_known_format(listed, FORMAT_VERSION, folder)
    return Output(folder, listed["files"])


def require_known_format(record: dict[str, Any], newest: int, path: Path) -> None:
    if record["format_version"] > newest:
        raise UserError(f"{path} was written by a newer acp-retrieval. Upgrade, or set another `workdir`.")


def is_output_name(name: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{16}-[0-9a-f]{16}", name) is not None


def find_output(parent: Path, key: str) -> Output | None:
    """The newest output under `key` whose files are all intact."""
    return next(filter(None, map(_whole, newest_first(parent, key))), None)


def newest_first(parent: Path, key: str = "*") -> list[Path]:
    """The folders of a stage's outputs."""
    return sorted(parent.glob(f"{key}-*"), key=lambda folder: -folder.stat().st_mtime_ns)


def link_files(earlier: Output, names: dict[str, str], folder: Path) -> None:
    """Hard-link files of an earlier output into a `folder` that is being built. `names` maps old to new.

    Their checksums go into a provisional manifest, so that `build_output` does not read them.
    """
    for old, new in names.items():
        try:
            os.link(earlier.folder / old, folder / new)
        except OSError:  # a file system without hard links
            shutil.copyfile(earlier.folder / old, folder / new)
    write_json(folder / MANIFEST, {new: earlier.checksums[old] for old, new in names.items()})


def build_output(parent: Path, key: str, build: Callable[[Path], None]) -> Output:
    """Have `build` fill an empty folder, and then give the folder its name."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", parent) as scratch:
        partial = Path(scratch, "output")
        partial.mkdir()
        build(partial)
        linked = orjson.loads((partial / MANIFEST).read_bytes()) if (partial / MANIFEST).exists() else {}
        names = sorted(path.name for path in partial.iterdir() if path.name != MANIFEST)
        checksums = {name: linked.get(name) or file_digest(partial / name) for name in names}
        write_json(partial / MANIFEST, {"format_version": FORMAT_VERSION, "files": checksums})
        for path in partial.iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        folder = parent / f"{key}-{file_digest(partial / MANIFEST)[:16]}"
        if _whole(folder):
            folder.touch()  # a forced stage gave the same files; they may be in use, so they stay
        else:
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
    return Output(folder, checksums)


def _whole(folder: Path) -> Output | None:
    output = open_output(folder)
    damaged = [file for file in output.checksums if not output.check(file)] if output else []
    return None if damaged else output
