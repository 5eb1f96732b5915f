"""Stage outputs: folders named by their key and checksum, which appear whole or not at all."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from acp_retrieval.errors import UserError
from acp_retrieval.features.files import PARTIAL_SUFFIX, digest, file_digest

FORMAT_VERSION = 1
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Output:
    """One stage's files, with the checksum of each."""

    folder: Path
    checksums: dict[str, str]

    @property
    def fingerprint(self) -> str:
        """Stands for the output in later stages' keys."""
        return digest(self.checksums)

    def intact(self, file: str) -> bool:
        path = self.folder / file
        return path.is_file() and file_digest(path) == self.checksums[file]

    def verified(self, file: str) -> Path:
        """The path of a file, once its checksum has been confirmed."""
        if not self.intact(file):
            with suppress(OSError):  # a failing disk changes no time, and `acp status` and reruns go by times
                os.utime(self.folder / file)
            raise UserError(f"{self.folder / file} is missing or damaged. Run `acp run` to rebuild it.")
        return self.folder / file

    def json(self, file: str) -> Any:
        return orjson.loads(self.verified(file).read_bytes())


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
    for folder in sorted(parent.glob(f"{key}-*"), key=lambda folder: -folder.stat().st_mtime_ns):
        if output := _whole(folder):
            return output
    return None


def build_output(parent: Path, key: str, build: Callable[[Path], None]) -> Output:
    """Have `build` fill an empty folder, and then give the folder its name."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", parent) as scratch:
        partial = Path(scratch, "output")
        partial.mkdir()
        build(partial)
        checksums = {path.name: file_digest(path) for path in partial.iterdir()}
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
    return output if output and all(map(output.intact, output.checksums)) else None
