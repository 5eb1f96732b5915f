"""Tables of things worked out about input files, kept in the store between runs.

They only save time. Each is replaced whole and carries a checksum, so a killed run, a damaged
file or two runs at once cost at worst some work done again.
"""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson
import xxhash

from acp_retrieval.features.files import write_atomically

VERSION = 1

_SAVE_SECONDS = 20


class Memory:
    def __init__(self, folder: Path, writable: bool) -> None:
        self._folder = folder
        self._writable = writable
        self._tables: dict[str, dict[str, Any]] = {}
        self._learnt: dict[str, dict[str, Any]] = {}
        self._saved_at = time.monotonic()

    def table(self, name: str) -> dict[str, Any]:
        if name not in self._tables:
            self._tables[name] = self._load(name)
        return self._tables[name]

    def learn(self, table: str, key: str, value: Any) -> None:
        self._learnt.setdefault(table, {})[key] = self.table(table)[key] = value
        if time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        if not self._writable:
            return
        for name, learnt in self._learnt.items():
            body = orjson.dumps(self._load(name) | learnt)  # loaded again, to keep what another run added
            with suppress(OSError):  # a full or read-only store is reported by the stage that needs it
                write_atomically(self._folder / f"{name}.json", _wrapped(body))
        self._learnt.clear()
        self._saved_at = time.monotonic()

    def _load(self, name: str) -> dict[str, Any]:
        try:
            stored = (self._folder / f"{name}.json").read_bytes()
        except OSError:
            return {}
        body = stored.partition(b"\n")[2].removesuffix(b"}")
        return orjson.loads(body) if stored == _wrapped(body) else {}


def _wrapped(body: bytes) -> bytes:
    checksum = xxhash.xxh3_128_hexdigest(body)
    return f'{{"version": {VERSION}, "checksum": "{checksum}", "entries":\n'.encode() + body + b"}"
