"""Each file's hash, kind, date and length, remembered so that a rerun opens no file."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from acp_retrieval.features.decoding.formats import READERS_VERSION, SHARED_SUFFIXES, is_media
from acp_retrieval.features.decoding.pieces import Failure, Probe
from acp_retrieval.features.files import MediaFile, digest
from acp_retrieval.pipeline.catalogue.files import reading
from acp_retrieval.pipeline.catalogue.files.listing import Listing, suffix, with_suffix
from acp_retrieval.pipeline.catalogue.files.memory import FINGERPRINTS, Memory
from acp_retrieval.pipeline.catalogue.files.records import NOT_MEDIA, Record, Records, known_contents
from acp_retrieval.pipeline.catalogue.files.stamps import CHANGED, Stamp, Watch, settled

PROBES = f"probes-{READERS_VERSION}"
MISREAD, SUPPLIED = "misread", "supplied"

Tick = Callable[[int, int], None]  # files done, and in all


class Fingerprints:
    """With `skim`, large files are only sampled: enough to count duplicates, but not to key features.

    With `retry`, a file whose probe failed before is probed again.
    """

    def __init__(
        self, store: Path, remember: bool, tick: Tick | None = None, skim: bool = False, retry: bool = False
    ) -> None:
        self.memory = Memory(store / FINGERPRINTS, writable=remember and not skim)
        self.new: set[str] = set()  # hashes that the store had not seen
        self.unsettled = False  # whether a second look might give other answers for the same files
        self._tick = tick or (lambda done, total: None)
        self._skim, self._retry = skim, retry
        self._unskimmed: dict[str, str] = {}  # by skimmed hash, the full one where it is known

    def records(self, listing: Listing, names: list[str]) -> dict[str, Record | Failure]:
        """The record of each of some listed files."""
        table = Records(self.memory, listing)
        known = table.current(names)
        found: dict[str, Record | Failure] = {
            name: record for name, record in known.items() if record.kind and not self._skims(record)
        }
        unread = {
            name: known[name].content if name in known and not self._skims(known[name]) else None
            for name in names
            if name not in found
        }
        seen, done = self._seen if unread and self.memory.writable else (), 0
        for batch in reading.read_files(listing, unread, self._skim):
            for name, record in batch:
                found[name] = record
                if isinstance(record, Failure):
                    self.unsettled = True
                elif name in known and self._skims(record):
                    self._unskimmed[record.content] = known[name].content
                else:
                    self.new.update([] if record.content in seen else [record.content])
                    table.put(name, record._replace(link=table.link(name)))
            done += len(batch)
            self._tick(done, len(unread))
        return found

    def not_media(self, listing: Listing) -> list[str]:
        """The listed files, such as TypeScript's, that only share a suffix with a format of video."""
        table, began = Records(self.memory, listing), time.time_ns()
        doubtful = with_suffix(listing.files, SHARED_SUFFIXES)
        known = {name: record.kind for name, record in table.current(doubtful).items() if record.kind}
        for name in doubtful:
            with suppress(OSError):  # it fails later, with its reason
                if name not in known and not is_media(MediaFile(listing.path(name)).open(), name):
                    size, modified, changed, _ = listing.files[name]
                    changed *= settled(changed, began)
                    table.put(name, Record("", size, modified, changed, table.link(name), NOT_MEDIA))
                    known[name] = NOT_MEDIA
        return [name for name in doubtful if known.get(name) == NOT_MEDIA]

    def probes(self, listing: Listing, records: Mapping[str, Record]) -> dict[str, Probe | Failure]:
        """What each file is. A moved one is not opened again, and an offline one may have no answer."""
        known = self.memory.table(PROBES)
        keys = {
            name: self._unskimmed.get(record.content, record.content) + suffix(name)
            for name, record in records.items()
        }
        unknown = {
            key: name
            for name, key in keys.items()
            if name in listing.files and (key not in known or (self._retry and isinstance(known[key], str)))
        }
        answers = {key: _stored_probe(known[key]) for key in keys.values() if key in known}
        for done, (key, answer) in enumerate(self._probed(listing, records, unknown), start=1):
            answers[key] = answer
            if isinstance(answer, Probe):
                self.memory.put(PROBES, key, [answer.video, answer.duration])
            elif answer.transient:
                self.unsettled = True
            else:
                self.memory.put(PROBES, key, answer.reason)
            self._tick(done, len(unknown))
        return {name: answers[key] for name, key in keys.items() if key in answers}

    def summary(self, origin: str, key: str, stamps: list[Stamp], work: Callable[[], list[Any]]) -> list[Any]:
        """What `work` finds in a file of features, starting with a hash. It depends on `key` and the file."""
        known, name = self.memory.table(SUPPLIED), ascii(origin)
        key = digest(key, [stamp[:3] for stamp in stamps])
        if name in known and known[name][0] == key:
            return known[name][1:]
        began = time.time_ns()
        found = work()
        if all(found[0] != entry[1] for entry in known.values()):
            self.new.add(found[0])
        vouched = all(settled(changed, began) for _, _, changed, _ in stamps)
        self.memory.put(SUPPLIED, name, [key if vouched else "", *found])
        return found

    @cached_property
    def _seen(self) -> set[str]:
        return set(known_contents(self.memory))

    def _skims(self, record: Record) -> bool:
        return self._skim and record.size > reading.SKIM_ABOVE_BYTES

    def _probed(
        self, listing: Listing, records: Mapping[str, Record], names: dict[str, str]
    ) -> Iterable[tuple[str, Probe | Failure]]:
        """An answer counts only if it is about the bytes that were hashed."""
        if not names:
            return
        from acp_retrieval.features.decoding.pool import probe

        watches = [Watch(listing.path(name)) for name in names.values()]
        answers = probe([MediaFile(watch.path) for watch in watches])
        for (key, name), watch, answer in zip(names.items(), watches, answers, strict=True):
            hashed = listing.files[name] if records[name].changed else None
            yield key, answer if self._skim or watch.held(records[name].content, hashed) else CHANGED


def _stored_probe(entry: Any) -> Probe | Failure:
    return Failure(entry, transient=False) if isinstance(entry, str) else Probe(*entry)
