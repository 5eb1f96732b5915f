"""Each file's content hash and length, remembered so that a rerun opens no file."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import xxhash

from acp_retrieval.features.decoding.pieces import Failure, Probe
from acp_retrieval.features.files import digest, file_digest
from acp_retrieval.pipeline.catalogue.files.listing import Stamp, suffix
from acp_retrieval.pipeline.catalogue.files.memory import Memory

# A younger file could change again within one tick of a coarse clock, and keep its stamp.
SETTLED_NANOSECONDS = 2 * 10**9

_SKIM_ABOVE_BYTES = 1 << 20
_THREADS = 4
_BATCH_FILES = 256
_BATCH_BYTES = 256 << 20

Tick = Callable[[int, int], None]  # files done, and in all


class Fingerprints:
    """With `skim`, large files are only sampled: enough to count duplicates, but not to key features."""

    def __init__(self, store: Path, remember: bool, tick: Tick | None = None, skim: bool = False) -> None:
        self.memory = Memory(store / "fingerprints", writable=remember and not skim)
        self.new: set[str] = set()  # hashes that the store had not seen
        self._tick = tick or (lambda done, total: None)
        self._skim = skim
        self._unskimmed: dict[str, str] = {}  # by skimmed hash, the full one where it is known

    def contents(self, root: Path, files: Mapping[str, Stamp]) -> dict[str, str | Failure]:
        """The hash of each file under `root`."""
        table = f"files-{digest(ascii(root))}"
        known = self.memory.table(table)
        trusted = {
            name: entry[0]
            for name, stamp in files.items()
            if (entry := known.get(ascii(name))) and tuple(entry[1:]) == stamp
        }
        contents: dict[str, str | Failure] = {
            name: content for name, content in trusted.items() if not self._skims(files[name])
        }
        began = time.time_ns()
        for name, content in self._hashes(
            root, {name: files[name] for name in files if name not in contents}
        ):
            contents[name] = content
            if isinstance(content, Failure):
                continue
            if name in trusted:
                self._unskimmed[content] = trusted[name]
                continue
            self.notice(content)
            if _settled(files[name], began):
                self.memory.learn(table, ascii(name), [content, *files[name]])
        return contents

    def notice(self, content: str) -> None:
        if content not in self.memory.table("seen"):
            self.new.add(content)
            self.memory.learn("seen", content, 1)

    def probes(self, root: Path, contents: Mapping[str, str]) -> dict[str, Probe | Failure]:
        """What each file is, given its hash. A moved or renamed file is not opened again."""
        known = self.memory.table("probes")
        keys = {
            name: self._unskimmed.get(content, content) + suffix(name) for name, content in contents.items()
        }
        unknown = {key: f"{root}/{name}" for name, key in keys.items() if key not in known}
        fresh: dict[str, Probe | Failure] = {}
        if unknown:
            from acp_retrieval.features.decoding.probe import probe

            for key, answer in zip(unknown, probe(list(unknown.values())), strict=True):
                fresh[key] = answer
                if isinstance(answer, Probe):
                    self.memory.learn("probes", key, [answer.video, answer.duration])
                elif not answer.transient:
                    self.memory.learn("probes", key, answer.reason)
                self._tick(len(fresh), len(unknown))

        def recalled(entry: Any) -> Probe | Failure:
            return Failure(entry, transient=False) if isinstance(entry, str) else Probe(*entry)

        return {name: fresh.get(key) or recalled(known[key]) for name, key in keys.items()}

    def recall(self, key: str, stamps: list[Stamp], work: Callable[[], Any]) -> Any:
        """The JSON-like result of `work`, which depends only on `key` and on the files with those stamps."""
        key = digest(key, [tuple(stamp) for stamp in stamps])
        if key in (known := self.memory.table("results")):
            return known[key]
        began = time.time_ns()
        result = work()
        if all(_settled(stamp, began) for stamp in stamps):
            self.memory.learn("results", key, result)
        return result

    def _skims(self, stamp: Stamp) -> bool:
        return self._skim and stamp.size > _SKIM_ABOVE_BYTES

    def _hashes(self, root: Path, files: Mapping[str, Stamp]) -> Iterator[tuple[str, str | Failure]]:
        def hashed(name: str) -> str | Failure:
            path, stamp = f"{root}/{name}", files[name]
            try:
                return _skimmed(path, stamp.size) if self._skims(stamp) else file_digest(path)
            except OSError as error:
                return Failure(f"it cannot be read: {error.strerror}", transient=True)

        pool, done = ThreadPoolExecutor(_THREADS), 0
        try:
            for batch in pool.map(lambda names: [(name, hashed(name)) for name in names], _batches(files)):
                yield from batch
                done += len(batch)
                self._tick(done, len(files))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _settled(stamp: Stamp, now: int) -> bool:
    return stamp.changed < now - SETTLED_NANOSECONDS


def _batches(files: Mapping[str, Stamp]) -> Iterator[list[str]]:
    batch, size = [], 0
    for name, stamp in files.items():
        batch.append(name)
        size += stamp.size
        if len(batch) == _BATCH_FILES or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _skimmed(path: str, size: int) -> str:
    hasher = xxhash.xxh3_128(str(size).encode())
    with Path(path).open("rb", buffering=0) as file:
        for offset in (0, size // 2, size - 4096):
            file.seek(offset)
            hasher.update(file.read(4096))
    return hasher.hexdigest()
