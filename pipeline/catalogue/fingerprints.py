"""Each file's content hash and length, remembered so that a rerun opens no file.

What is remembered only saves time. Each table is replaced whole and carries a checksum, so a
killed run, a damaged file or two runs at once cost at worst some work done again.
"""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson
import xxhash

from features.files import digest, file_digest, write_atomically
from features.pieces import Failure, Probe
from pipeline.catalogue.listing import Stamp, suffix

VERSION = 1

_SAVE_SECONDS = 20
_SETTLED_NANOSECONDS = 2 * 10**9  # a younger file could change again within the same tick of a coarse clock
_SKIM_ABOVE_BYTES = 1 << 20
_THREADS = 4
_BATCH_FILES = 256
_BATCH_BYTES = 256 << 20

Tick = Callable[[int, int], None]  # files done, and in all


class Fingerprints:
    """With `skim`, large files are only sampled: enough to count duplicates, but not to key features."""

    def __init__(self, store: Path, remember: bool, tick: Tick | None = None, skim: bool = False) -> None:
        self.hashed = 0
        self._skim = skim
        self._folder = store / "fingerprints"
        self._remember = remember
        self._tick = tick or (lambda done, total: None)
        self._tables: dict[str, dict[str, Any]] = {}
        self._learnt: dict[str, dict[str, Any]] = {}
        self._saved_at = time.monotonic()

    def contents(self, root: Path, files: Mapping[str, Stamp]) -> dict[str, str | Failure]:
        """The hash of each file under `root`."""
        table = f"files-{digest(ascii(root))}"
        known = self._table(table)
        contents: dict[str, str | Failure] = {}
        batches: list[list[str]] = [[]]
        size = 0
        for name, stamp in files.items():
            skimmed = self._skim and stamp.size > _SKIM_ABOVE_BYTES
            if not skimmed and (entry := known.get(ascii(name))) and tuple(entry[1:]) == stamp:
                contents[name] = entry[0]
                continue
            if len(batches[-1]) == _BATCH_FILES or size > _BATCH_BYTES:
                batches.append([])
                size = 0
            batches[-1].append(name)
            size += stamp.size

        def hashed(name: str) -> str | Failure:
            path, size = f"{root}/{name}", files[name].size
            try:
                return _skimmed(path, size) if self._skim and size > _SKIM_ABOVE_BYTES else file_digest(path)
            except OSError as error:
                return Failure(f"it cannot be read: {error.strerror}", transient=True)

        settled = time.time_ns() - _SETTLED_NANOSECONDS
        pool = ThreadPoolExecutor(_THREADS)
        try:
            hashes = pool.map(lambda batch: [hashed(name) for name in batch], batches)
            for batch, found in zip(batches, hashes, strict=True):
                for name, content in zip(batch, found, strict=True):
                    contents[name] = content
                    if isinstance(content, str) and files[name].changed < settled:
                        self._learn(table, ascii(name), [content, *files[name]])
                if batch:
                    self.hashed += len(batch)
                    self._tick(len(contents), len(files))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return contents

    def probes(self, root: Path, contents: Mapping[str, str]) -> dict[str, Probe | Failure]:
        """What each file is, given its hash. A moved or renamed file is not opened again."""
        known = self._table("probes")
        keys = {name: content + suffix(name) for name, content in contents.items()}
        unknown = {key: name for name, key in keys.items() if key not in known}
        fresh: dict[str, Probe | Failure] = {}
        if unknown:
            from features.probe import probe

            for key, answer in zip(
                unknown, probe([f"{root}/{name}" for name in unknown.values()]), strict=True
            ):
                fresh[key] = answer
                if isinstance(answer, Probe):
                    self._learn("probes", key, [answer.video, answer.duration])
                elif not answer.transient:
                    self._learn("probes", key, answer.reason)
                self._tick(len(fresh), len(unknown))

        def recalled(entry: Any) -> Probe | Failure:
            return Failure(entry, transient=False) if isinstance(entry, str) else Probe(*entry)

        return {name: fresh.get(key) or recalled(known[key]) for name, key in keys.items()}

    def recall(self, key: str, stamps: list[Stamp], work: Callable[[], Any]) -> Any:
        """The JSON-like result of `work`, which depends only on `key` and on the files with those stamps."""
        key = digest(key, [tuple(stamp) for stamp in stamps])
        if key in (known := self._table("results")):
            return known[key]
        settled = time.time_ns() - _SETTLED_NANOSECONDS
        result = work()
        if all(stamp.changed < settled for stamp in stamps):
            self._learn("results", key, result)
        return result

    def save(self) -> None:
        if not self._remember:
            return
        for name, learnt in self._learnt.items():
            body = orjson.dumps(self._load(name) | learnt)  # loaded again, to keep what another run added
            with suppress(OSError):  # a full or read-only store is reported by the stage that needs it
                write_atomically(self._folder / f"{name}.json", _wrapped(body))
        self._learnt.clear()
        self._saved_at = time.monotonic()

    def _learn(self, table: str, key: str, value: Any) -> None:
        self._learnt.setdefault(table, {})[key] = self._table(table)[key] = value
        if time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self.save()

    def _table(self, name: str) -> dict[str, Any]:
        if name not in self._tables:
            self._tables[name] = self._load(name)
        return self._tables[name]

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


def _skimmed(path: str, size: int) -> str:
    hasher = xxhash.xxh3_128(str(size).encode())
    with Path(path).open("rb", buffering=0) as file:
        for offset in (0, size // 2, size - 4096):
            file.seek(offset)
            hasher.update(file.read(4096))
    return hasher.hexdigest()
