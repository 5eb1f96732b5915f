"""What is known of each file in a folder: one table of the store's `fingerprints` for each folder."""

import time
from ast import literal_eval
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from acp_retrieval.features.files import digest
from acp_retrieval.pipeline.catalogue.files.listing import Listing
from acp_retrieval.pipeline.catalogue.files.memory import Memory

TABLES = "files-*"
NOT_MEDIA = "other"
_ABOUT = (
    "/"  # the entry on the folder itself. A file's key is its name in quotes, since JSON holds only UTF-8
)


class Record(NamedTuple):
    content: str  # a hash of its bytes; empty for what is not media
    size: int
    modified: int
    changed: int  # 0 where the file was too young for its stamp to vouch for it
    link: str = ""  # where the link that led to it pointed: two cards can hold files with equal stamps
    kind: str = ""  # a `Kind`, or NOT_MEDIA. Empty in a record of the first release
    taken: str = ""  # by its own metadata, as `Item.date`

    @property
    def date(self) -> str:
        return self.taken or _local_time(self.modified // 10**9)


class Records:
    def __init__(self, memory: Memory, listing: Listing) -> None:
        self._memory, self._listing = memory, listing
        self._table = table_name(listing.root)

    def current(self, names: Iterable[str]) -> dict[str, Record]:
        """The records of those listed files that have not changed since."""
        entries, files, found = self._memory.table(self._table), self._listing.files, {}
        linked = bool(self._listing.links)
        for name in names:
            if entry := entries.get(ascii(name)):
                record, (size, modified, changed, _) = Record(*entry), files[name]
                same = record.changed == changed and record.modified == modified and record.size == size
                if same and record.link == (self.link(name) if linked else ""):
                    found[name] = record
        return found

    def link(self, name: str) -> str:
        link = self._listing.link_to(name)
        return link and ascii(self._listing.links[link])

    def put(self, name: str, record: Record) -> None:
        self._memory.put(self._table, ascii(name), list(record))

    def unlisted(self) -> dict[str, Record]:
        """Those of files that are no longer there."""
        entries = self._memory.table(self._table)
        keys = entries.keys() - map(ascii, self._listing.files) - {_ABOUT}
        return {literal_eval(key): Record(*entries[key]) for key in sorted(keys)}

    def delete(self, names: Iterable[str]) -> None:
        self._memory.delete(self._table, map(ascii, names))

    def mounts(self) -> list[str]:
        """The folders at which a drive was mounted."""
        return list(map(literal_eval, self._memory.table(self._table).get(_ABOUT, {}).get("mounts", ())))

    def put_mounts(self, mounts: Iterable[str]) -> None:
        about = {"root": ascii(self._listing.root), "mounts": sorted(map(ascii, mounts))}
        self._memory.put(self._table, _ABOUT, about)


def table_name(root: str) -> str:
    return f"files-{digest(ascii(Path(root)))}"


def table_root(memory: Memory, table: str) -> Path | None:
    about = memory.table(table).get(_ABOUT)
    return Path(literal_eval(about["root"])) if about else None


def known_contents(memory: Memory) -> Iterator[str]:
    """The hashes of all the files in all the folders."""
    for table in memory.names(TABLES):
        yield from (entry[0] for key, entry in memory.table(table).items() if key != _ABOUT)


@lru_cache(1024)
def _local_time(seconds: int) -> str:
    try:
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)) if 0 <= seconds < 10**11 else ""
    except (OverflowError, OSError):
        return ""
