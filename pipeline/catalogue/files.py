"""A domain's files: what its collections list now, set against what the file table last saw there.

A file that is no longer listed was moved or deleted, unless there is evidence that its drive is away. It is
then offline, and keeps its record. With several collections, a file's name starts with its collection's.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from acp_retrieval.features.decoding.formats import suffix_of
from acp_retrieval.features.decoding.pieces import Failure, Probe
from acp_retrieval.pipeline.catalogue.file_table import FileRecord
from acp_retrieval.pipeline.catalogue.items import readable
from acp_retrieval.pipeline.catalogue.scanner import Scanner
from acp_retrieval.pipeline.collections.folder import (
    FolderIdentity,
    Listing,
    folders_of,
    holds_anything,
)
from acp_retrieval.pipeline.collections.stamps import Stamp, size_of
from acp_retrieval.pipeline.inputs import Note, warning
from acp_retrieval.pipeline.plan import Collections

_NAMED_FOLDERS = 5
_UNKNOWN = FolderIdentity(0, False)
_REPLACED = "is empty, and is not the folder that held its files"


class Absences:
    """What became of the files that one collection held and no longer lists."""

    def __init__(self, listing: Listing, scanner: Scanner, keep_offline: bool) -> None:
        self._listing, self._scanner = listing, scanner
        known, self._folders = scanner.table.files(listing.root), scanner.table.folders(listing.root)
        self.seen_before = bool(known or self._folders)
        self._missing = {name: known[name] for name in sorted(known.keys() - listing.files.keys())}
        self.places = self._places_out_of_reach() if self._missing and keep_offline else {}
        self.offline: dict[str, FileRecord] = {}
        self.offline_counts = Counter[str]()  # by place
        self.deleted_folders = Counter[str]()  # with how many files each had

        doubtful = {}  # files that are worth a word, unless they were only moved; each with its folder
        for name, record in self._missing.items():
            outermost_first = [name, *folders_of(name)][::-1] if record.content else []
            place = next((each for each in outermost_first if each in self.places), None)
            if place is not None and self.places[place] != _REPLACED:
                self._keep(name, place)
            elif gone := [
                each for each in outermost_first[:-1] if each == place or each not in listing.folders
            ]:
                doubtful[name] = gone[0]
        for name in sorted(doubtful.keys() - self._moved(doubtful)):
            if doubtful[name] in self.places:
                self._keep(name, doubtful[name])
            else:
                self.deleted_folders[doubtful[name]] += 1

    def update_table(self) -> None:
        """A place that is awaited keeps the identity that it had, so the next run finds it away too."""
        table, root = self._scanner.table, self._listing.root
        folders = self._listing.folders | {"": self._listing.folders.get("", _UNKNOWN)}
        awaited = {place: self._folders.get(place, _UNKNOWN) for place in self.offline_counts}
        table.delete_files(root, (self._missing.keys() - self.offline.keys()) & table.files(root).keys())
        table.put_folders(root, folders | awaited)

    def _keep(self, name: str, place: str) -> None:
        self.offline[name] = self._missing[name]
        self.offline_counts[place] += 1

    def _places_out_of_reach(self) -> dict[str, str]:
        """The folders and linked files that may be on an absent drive, each with the evidence."""
        listing, then = self._listing, self._folders
        places = {name: _REPLACED for name in listing.empty if then.get(name) != listing.folders[name]}
        for name, identity in then.items():
            unmounted = identity.mounted and not listing.folders.get(name, _UNKNOWN).mounted
            if unmounted and not any(file.startswith(name) for file in listing.files):
                places[name] = "has no drive mounted"
        places |= {name: "cannot be reached" for name in listing.unreadable if name[-1:] in ("", "/")}
        for name in listing.broken:
            if name.endswith("/") or not holds_anything(os.path.dirname(listing.links[name])):  # noqa: PTH120
                places[name] = f"links to {listing.links[name]}, which is missing"
        return places

    def _moved(self, names: Iterable[str]) -> set[str]:
        """Those of the missing files whose content is still in the collection."""
        records = [self._missing[name] for name in names]
        sizes = {size_of(record.stamp) for record in records} - {0}
        alike = (
            [name for name, stamp in self._listing.files.items() if size_of(stamp) in sizes] if sizes else []
        )
        found = self._scanner.records(self._listing, alike).values()
        present = {record.content for record in found if isinstance(record, FileRecord)}
        return {record.name for record in records if record.content in present}


class DomainFiles:
    """Without `keep_offline`, the files of an absent drive count as deleted."""

    def __init__(self, listings: dict[str, Listing], scanner: Scanner, keep_offline: bool) -> None:
        self.listings, self.scanner = listings, scanner
        self.absences = {name: Absences(each, scanner, keep_offline) for name, each in listings.items()}
        self.offline = _joined({name: each.offline for name, each in self.absences.items()})
        self.stamps: dict[str, Stamp] = _joined({name: each.files for name, each in listings.items()})
        self.unreadable = {  # files and folders, with the reasons
            named(collection, name) or "./": why
            for collection, listing in listings.items()
            for name, why in listing.unreadable.items()
            if name not in self.absences[collection].offline_counts
            and name not in self.absences[collection].offline
            and (name or not self.absences[collection].seen_before)
        }
        self.not_media = {
            named(collection, name)
            for collection, each in listings.items()
            for name in scanner.not_media(each)
        }

    def names(self) -> list[str]:
        """The name of every file that is or should be media, in order."""
        unreadable = (name for name in self.unreadable if not name.endswith("/"))
        listed = (
            [name for name in self.stamps if name not in self.not_media] if self.not_media else self.stamps
        )
        return sorted([*listed, *self.offline, *unreadable])

    def with_suffix(self, suffixes: frozenset[str]) -> list[str]:
        """The names of the listed and the offline files that have one of the suffixes."""
        listed = (
            named(name, file) for name, each in self.listings.items() for file in each.with_suffix(suffixes)
        )
        return [*listed, *(name for name in self.offline if suffix_of(name) in suffixes)]

    def others(self) -> Iterator[str]:
        """The names of the files that are not media."""
        for collection, listing in self.listings.items():
            yield from (named(collection, name) for name in listing.others if f"{name}/" not in listing.links)

    def locate(self, name: str) -> tuple[str, str]:
        """A file's collection, and its name there."""
        collection, _, file = ("", "", name) if "" in self.listings else name.partition("/")
        return collection, file

    def records(self, names: list[str]) -> dict[str, FileRecord | Failure]:
        """The record of each file. New files are read."""
        absent = self.offline | {name: Failure(why, transient=True) for name, why in self.unreadable.items()}
        listed = [name for name in names if name not in absent] if absent else names
        found = _joined(
            {
                collection: self.scanner.records(self.listings[collection], files)
                for collection, files in self._by_collection(listed).items()
            }
        )
        if len(listed) < len(names):
            found |= {name: absent[name] for name in names if name in absent}
        return found

    def probes(self, records: Mapping[str, FileRecord]) -> dict[str, Probe | Failure]:
        return _joined(
            {
                collection: self.scanner.probes(
                    self.listings[collection], {file: records[named(collection, file)] for file in files}
                )
                for collection, files in self._by_collection(list(records)).items()
            }
        )

    def notes(self, collections: Collections) -> list[str]:
        """What the user is told about folders that are away or gone."""
        away = Counter[str]()
        notes: list[str] = []
        for name, collection in collections.items():
            absences, listing = self.absences[name], self.listings[name]
            for place, count in absences.offline_counts.items():
                away[readable(f"{collection.path(place)} {absences.places[place]}")] = count
            for folder, count in absences.deleted_folders.most_common(_NAMED_FOLDERS):
                # A plain string, since it is news only until the table is updated.
                notes.append(
                    readable(f"{collection.path(folder)} has gone, so its files are left out: {count:,}.")
                )
            links = [
                link for link in listing.broken if link.endswith("/") and link not in absences.offline_counts
            ]
            for link in links[:_NAMED_FOLDERS]:
                notes.append(
                    Note(
                        readable(f"{collection.path(link)} links to {listing.links[link]}, which is missing.")
                    )
                )
            if not (listing.files or absences.offline):
                notes.append(Note(readable(f"There are no images or videos in {collection.root}.")))
        warnings = [
            f"{place}. Its items are kept as offline, with their features: {count:,}."
            for place, count in away.most_common(_NAMED_FOLDERS)
        ]
        if away:
            more = len(away) - _NAMED_FOLDERS
            warnings[-1] += f" So are those of {more:,} more places." if more > 0 else ""
            warnings[-1] += (
                " Plug the drive in or, if they are gone for good, run once with `--set offline=drop`."
            )
        return [*map(warning, warnings), *notes]

    def _by_collection(self, names: list[str]) -> dict[str, list[str]]:
        if "" in self.listings:
            return {"": names}
        files = defaultdict(list)
        for collection, file in map(self.locate, names):
            files[collection].append(file)
        return files


def named(collection: str, file: str) -> str:
    return f"{collection}/{file}" if collection else file


def _joined[Value](parts: dict[str, dict[str, Value]]) -> dict[str, Value]:
    if "" in parts:
        return parts[""]
    return {f"{name}/{file}": value for name, part in parts.items() for file, value in part.items()}
