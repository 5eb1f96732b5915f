"""A domain's files across its folders. Where there are several, a file's name starts with its folder's."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from acp_retrieval.features.decoding.pieces import Failure, Probe
from acp_retrieval.pipeline.catalogue.files.fingerprints import Fingerprints
from acp_retrieval.pipeline.catalogue.files.listing import MEDIA_SUFFIXES, Listing, list_folder
from acp_retrieval.pipeline.catalogue.files.offline import find_absences
from acp_retrieval.pipeline.catalogue.files.records import Record, Records
from acp_retrieval.pipeline.catalogue.files.stamps import Stamp
from acp_retrieval.pipeline.plan import Dataset, Plan

Value = TypeVar("Value")


def list_collections(plan: Plan, dataset: Dataset, limit: float = math.inf) -> dict[str, Listing]:
    """A file that two of the target's folders reach belongs to one. Each source section stands alone."""
    roots = {n: c.root for n, c in dataset.collections.items()}
    apart = tuple(roots.values()) if dataset.key == "target" and len(roots) > 1 else ()
    return {name: list_folder(root, MEDIA_SUFFIXES, plan, apart, limit) for name, root in roots.items()}


def named(collection: str, file: str) -> str:
    return f"{collection}/{file}" if collection else file


class Media:
    def __init__(self, listings: dict[str, Listing], fingerprints: Fingerprints, keep_offline: bool) -> None:
        self.listings, self._fingerprints = listings, fingerprints
        self._tables = {name: Records(fingerprints.memory, each) for name, each in listings.items()}
        self.absences = {
            name: find_absences(each, self._tables[name], keep_offline) for name, each in listings.items()
        }
        self.offline = _joined({name: each.offline for name, each in self.absences.items()})
        self.stamps: dict[str, Stamp] = _joined({name: each.files for name, each in listings.items()})
        self.unreadable: dict[str, str] = {}  # files and folders, with their reasons
        self.not_media: set[str] = set()
        for collection, listing in listings.items():
            self.unreadable |= {
                named(collection, name) or "./": why
                for name, why in listing.unreadable.items()
                if name not in self.absences[collection].awaited
                and name not in self.absences[collection].offline
            }
            self.not_media.update(named(collection, name) for name in fingerprints.not_media(listing))

    def names(self) -> list[str]:
        """Of every file that is or should be media, in order."""
        unreadable = (name for name in self.unreadable if not name.endswith("/"))
        listed = (
            (name for name in self.stamps if name not in self.not_media) if self.not_media else self.stamps
        )
        return sorted([*listed, *self.offline, *unreadable])

    def others(self) -> Iterator[str]:
        """The files that are not media."""
        for collection, listing in self.listings.items():
            yield from (named(collection, name) for name in listing.others if f"{name}/" not in listing.links)

    def locate(self, name: str) -> tuple[str, str]:
        """A file's collection, and its name there."""
        if "" in self.listings:
            return "", name
        collection, _, file = name.partition("/")
        return collection, file

    def records(self, names: list[str]) -> dict[str, Record | Failure]:
        """The record of each. New files are read."""
        present = [name for name in names if (stamp := self.stamps.get(name)) and stamp[0]]
        found = _joined(
            {
                collection: self._fingerprints.records(self.listings[collection], files)
                for collection, files in self._by_collection(present).items()
            }
        )
        for name in names if len(present) < len(names) else ():
            if name not in found:
                reason = self.unreadable.get(name, "the file is empty")
                found[name] = self.offline.get(name) or Failure(reason, transient=True)
        return found

    def probes(self, records: Mapping[str, Record]) -> dict[str, Probe | Failure]:
        return _joined(
            {
                collection: self._fingerprints.probes(
                    self.listings[collection], {file: records[named(collection, file)] for file in files}
                )
                for collection, files in self._by_collection(records).items()
            }
        )

    def forget_what_is_gone(self) -> bool:
        """Bring the folders' tables up to date. Returns whether any record went."""
        for collection, absences in self.absences.items():
            self._tables[collection].delete(absences.dropped)
            self._tables[collection].put_mounts(absences.mounts)
        return any(absences.dropped for absences in self.absences.values())

    def _by_collection(self, names: Iterable[str]) -> dict[str, list[str]]:
        if "" in self.listings:
            return {"": list(names)}
        files = defaultdict(list)
        for collection, file in map(self.locate, names):
            files[collection].append(file)
        return files


def _joined(parts: dict[str, dict[str, Value]]) -> dict[str, Value]:
    if "" in parts:
        return parts[""]
    return {f"{name}/{file}": value for name, part in parts.items() for file, value in part.items()}
