"""Reading the files that the file table does not know yet, for their hash, kind, date and length."""

import io
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from typing import Any, BinaryIO

import xxhash

from acp_retrieval.features.decoding import pool
from acp_retrieval.features.decoding.dates import date_taken
from acp_retrieval.features.decoding.formats import SHARED_SUFFIXES, is_media, kind_of, suffix_of
from acp_retrieval.features.decoding.pieces import Failure, Probe
from acp_retrieval.features.files import digest
from acp_retrieval.pipeline.catalogue.file_table import NOT_MEDIA, PROBES, SUPPLIED, FileRecord, FileTable
from acp_retrieval.pipeline.collections.folder import Listing
from acp_retrieval.pipeline.collections.stamps import (
    CHANGED,
    STAMP,
    Stamp,
    Watch,
    settled,
    size_of,
    stamp,
    utc_date,
)

Records = dict[str, FileRecord | Failure]  # by name
Tick = Callable[[int, int], None]  # files done, and in all

BLOCK_BYTES = 1 << 20  # a smaller file is read at once, and only a larger one is ever skimmed
_EMPTY = Failure("the file is empty", transient=True)
_THREADS = 4
_SLOW_SECONDS = 150e-6  # for one file
_BATCHES_PER_TIMING = 1 + 8 * _THREADS
_AHEAD_BYTES = 1 << 16
_BATCH_FILES = 32  # which are open at once
_BATCH_BYTES = 256 << 20


class Scanner:
    """Answers from the file table where it can, and adds to it what it has to read.

    With `skim`, a large file that cannot be one which the table knows is only sampled. That is enough to
    count duplicates, but not to key features. With `retry`, a file whose probe failed is probed again.
    """

    def __init__(
        self, table: FileTable, tick: Tick | None = None, skim: bool = False, retry: bool = False
    ) -> None:
        self.table = table
        self.new: set[str] = set()  # hashes that the store had not seen
        self.repeatable = True  # false if a second look might give other answers for the same files
        self._tick = tick or (lambda done, total: None)
        self._skim, self._retry = skim, retry

    def records(self, listing: Listing, names: list[str]) -> Records:
        """The record of each of some listed files, in their order."""
        known, stamps = self.table.files(listing.root), _recorded_stamps(listing)
        found: dict[str, Any] = dict(zip(names, map(known.get, names), strict=True))
        unread = {  # each with its hash, if that is known
            name: record.content if record and record.stamp == now else ""
            for (name, record), now in zip(found.items(), map(stamps.get, found), strict=True)
            if not (record and record.stamp == now and record.kind)
        }
        found |= {name: _EMPTY for name in unread if not size_of(listing.files[name])}
        if unread := {name: content for name, content in unread.items() if found[name] is not _EMPTY}:
            self._read(listing, stamps, unread, found)
        return found

    def not_media(self, listing: Listing) -> list[str]:
        """The listed files, such as TypeScript's, that only share a suffix with a format of video."""
        known, stamps, found = self.table.files(listing.root), _recorded_stamps(listing), []
        for name in listing.with_suffix(SHARED_SUFFIXES):
            if name in known and known[name].stamp == stamps[name]:
                found += [name] * (known[name].kind == NOT_MEDIA)
                continue
            with suppress(OSError), listing.file(name).open() as file:  # it fails later, with its reason
                if not is_media(file, name):
                    found.append(name)
                    lasting = stamps[name] if listing.settled_stamp(name) else b""
                    self.table.put_files(listing.root, [FileRecord(name, lasting, "", NOT_MEDIA, "", 0)])
        return found

    def probes(self, listing: Listing, records: Mapping[str, FileRecord]) -> dict[str, Probe | Failure]:
        """What each file is. A moved one is not opened again, and an offline one may have no answer."""
        known = self.table.answers(PROBES)
        keys = {name: record.content + suffix_of(name) for name, record in records.items()}
        answers = {
            key: Failure(known[key], transient=False) if isinstance(known[key], str) else Probe(*known[key])
            for key in keys.values()
            if key in known
        }
        unknown = {
            key: name
            for name, key in keys.items()
            if name in listing.files and (key not in known or (self._retry and isinstance(known[key], str)))
        }
        watches = [Watch(listing.file(name)) for name in unknown.values()]
        probed = zip(unknown.items(), watches, pool.probe([watch.file for watch in watches]), strict=True)
        for done, ((key, name), watch, answer) in enumerate(probed, start=1):
            if not (self._skim or watch.held(records[name].content, listing.settled_stamp(name))):
                answer = CHANGED
            answers[key] = answer
            if isinstance(answer, Probe):
                self.table.put_answer(PROBES, key, [answer.video, answer.duration])
            elif answer.transient:
                self.repeatable = False
            else:
                self.table.put_answer(PROBES, key, answer.reason)
            self._tick(done, len(unknown))
        return {name: answers[key] for name, key in keys.items() if key in answers}

    def summary(self, origin: str, key: str, stamps: list[Stamp], work: Callable[[], list[Any]]) -> list[Any]:
        """What `work` finds in a file of features, starting with a hash. It depends on `key` and the file."""
        known, name = self.table.answers(SUPPLIED), ascii(origin)
        key = digest(key, xxhash.xxh3_128_hexdigest(b"".join(stamps)))
        if name in known and known[name][0] == key:
            return known[name][1:]
        began = time.time_ns()
        found = work()
        if all(found[0] != entry[1] for entry in known.values()):
            self.new.add(found[0])
        lasting = all(settled(each, began) for each in stamps)
        self.table.put_answer(SUPPLIED, name, [key if lasting else "", *found])
        return found

    @cached_property
    def _seen(self) -> set[str]:
        return self.table.contents() if self.table.writable else set()

    def _read(
        self, listing: Listing, stamps: dict[str, bytes], unread: dict[str, str], found: Records
    ) -> None:
        seen, done = self._seen, 0
        familiar = self.table.sizes() if self._skim else set()

        def record(name: str, file: BinaryIO) -> FileRecord | Failure:
            before = stamp(status := os.fstat(file.fileno()))
            content = unread[name] if before == listing.files[name] else ""
            described = _describe(file, name, status, content, self._skim and status.st_size not in familiar)
            if stamp(os.fstat(file.fileno())) != before:
                return CHANGED
            if before == listing.settled_stamp(name):
                return FileRecord(name, stamps[name], *described)
            return FileRecord(name, STAMP.pack(status.st_size, 0, 0), *described)  # so it is read again

        for results in _in_turns(partial(_read_batch, listing, record), list(_batches(listing, unread))):
            records = [each for each in results.values() if isinstance(each, FileRecord)]
            found.update(results)
            self.table.put_files(listing.root, records)
            self.new.update(each.content for each in records if each.content not in seen)
            self.repeatable &= len(records) == len(results)
            self._tick(done := done + len(results), len(unread))


def _read_batch(
    listing: Listing, record: Callable[[str, BinaryIO], FileRecord | Failure], names: list[str]
) -> Records:
    """Open all the files before reading any, so that the disk fetches their first blocks together."""
    results: Records = {}
    with ExitStack() as stack:
        files = {}
        for name in names:
            try:
                files[name] = stack.enter_context(listing.file(name).open())
                if hasattr(os, "posix_fadvise"):
                    os.posix_fadvise(files[name].fileno(), 0, _AHEAD_BYTES, os.POSIX_FADV_WILLNEED)
            except OSError as error:
                results[name] = _unreadable(error)
        for name, file in files.items():
            try:
                results[name] = record(name, file)
            except OSError as error:
                results[name] = _unreadable(error)
    return results


def _unreadable(error: OSError) -> Failure:
    return Failure(f"it cannot be read: {error.strerror}", transient=True)


def _in_turns(read: Callable[[list[str]], Records], batches: list[list[str]]) -> Iterator[Records]:
    """Read each batch, in threads or in this one.

    Threads pay where files are large or the disk is slow, and halve the speed where neither is so, as they
    contend for the GIL. So every few batches, one is timed alone to decide for those that follow.
    """
    threads = ThreadPoolExecutor(_THREADS)
    try:
        for start in range(0, len(batches), _BATCHES_PER_TIMING):
            first, *rest = batches[start : start + _BATCHES_PER_TIMING]
            began, results = time.monotonic(), read(first)
            slow = time.monotonic() - began > _SLOW_SECONDS * len(first)
            yield results
            yield from (threads.map if slow else map)(read, rest)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _recorded_stamps(listing: Listing) -> dict[str, bytes]:
    """Each file's `FileRecord.stamp`. Two cards that a link leads to in turn can hold equal stamps."""
    if not listing.links:
        return listing.files
    return {
        name: own + os.fsencode(listing.links.get(listing.link_to(name), ""))
        for name, own in listing.files.items()
    }


def _batches(listing: Listing, names: Iterable[str]) -> Iterator[list[str]]:
    batch, size = [], 0
    for name in names:
        batch.append(name)
        size += size_of(listing.files[name])
        if len(batch) == _BATCH_FILES or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _describe(
    file: BinaryIO, name: str, status: os.stat_result, content: str, skim: bool
) -> tuple[str, str, str, int]:
    """A record's `content`, `kind`, `date` and `taken`. The file is not hashed if `content` is given."""
    if status.st_size <= BLOCK_BYTES:
        file, skim = io.BytesIO(file.read(status.st_size)), False
    content = content or _hash(file, status.st_size, skim)
    taken = date_taken(file)
    date = taken.isoformat(timespec="seconds").replace("+00:00", "Z") if taken else utc_date(status.st_mtime)
    return content, str(kind_of(file, name)), date, int(bool(taken))


def _hash(file: BinaryIO, size: int, skim: bool) -> str:
    """As `file_digest` gives it. A skimmed file's is a hash of its size and of three samples."""
    hasher = xxhash.xxh3_128(str(size).encode() if skim else b"")
    offsets = (0, size // 2, size - 4096) if skim else range(0, size, BLOCK_BYTES)
    for offset in offsets:
        file.seek(offset)
        hasher.update(file.read(4096 if skim else BLOCK_BYTES))
    return hasher.hexdigest()
