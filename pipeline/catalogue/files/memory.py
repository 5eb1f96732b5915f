"""Tables of things worked out about input files, kept in the store between runs.

Each is replaced whole and carries a checksum, so a killed run, a damaged file or two runs at once cost at
worst some work done again.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson
import xxhash

from acp_retrieval.features.files import write_atomically
from acp_retrieval.pipeline.catalogue.files.stamps import Stamp, stamp

VERSION = 1
FINGERPRINTS = "fingerprints"

_SAVE_SECONDS = 20


class Memory:
    def __init__(self, folder: Path, writable: bool) -> None:
        self.folder = folder
        self.writable = writable
        self._tables: dict[str, dict[str, Any]] = {}
        self._loaded: dict[str, Stamp | None] = {}
        self._changes: dict[str, dict[str, Any]] = {}  # None for an entry that was deleted
        self._saved_at = time.monotonic()

    def names(self, pattern: str) -> list[str]:
        return [path.stem for path in self.folder.glob(f"{pattern}.json")]

    def path(self, table: str) -> Path:
        return self.folder / f"{table}.json"

    def table(self, name: str) -> dict[str, Any]:
        if name not in self._tables:
            self._loaded[name] = self._stamp(name)
            self._tables[name] = self._load(name)
        return self._tables[name]

    def put(self, table: str, key: str, value: Any) -> None:
        if self.table(table).get(key) != value:
            self._changes.setdefault(table, {})[key] = self.table(table)[key] = value
        if time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self.save()

    def delete(self, table: str, keys: Iterable[str]) -> None:
        for key in list(keys):
            self._changes.setdefault(table, {})[key] = None
            self.table(table).pop(key, None)

    def save(self) -> None:
        if not self.writable:
            return
        for name, changes in self._changes.items():
            entries = self._tables[name]
            if self._stamp(name) != self._loaded[name]:  # to keep what another run added
                merged = self._load(name) | changes
                entries.clear()
                entries.update((key, value) for key, value in merged.items() if value is not None)
            with suppress(OSError):  # a full or read-only store is reported by the stage that needs it
                write_atomically(self.path(name), _wrapped(orjson.dumps(entries)))
            self._loaded[name] = self._stamp(name)
        self._changes.clear()
        self._saved_at = time.monotonic()

    def _stamp(self, name: str) -> Stamp | None:
        try:
            return stamp(self.path(name).stat())
        except OSError:
            return None

    def _load(self, name: str) -> dict[str, Any]:
        try:
            stored = self.path(name).read_bytes()
        except OSError:
            return {}
        body = stored.partition(b"\n")[2].removesuffix(b"}")
        return orjson.loads(body) if stored == _wrapped(body) else {}


def _wrapped(body: bytes) -> bytes:
    checksum = xxhash.xxh3_128_hexdigest(body)
    return f'{{"version": {VERSION}, "checksum": "{checksum}", "entries":\n'.encode() + body + b"}"
