"""The records that every later stage works from."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from acp_retrieval.features.decoding.formats import VIDEO_SUFFIXES, suffix_of
from acp_retrieval.features.decoding.pieces import Piece
from acp_retrieval.features.files import digest
from acp_retrieval.pipeline.collections.folder import Availability, Listing, folder_of
from acp_retrieval.pipeline.collections.stamps import Stamp
from acp_retrieval.pipeline.plan import Collections

_PART = re.compile(r"(.+)#t=(\d{1,9}(?:\.\d*)?),(\d{1,9}(?:\.\d*)?)")


class Item(NamedTuple):
    """An image, a video, or the part of a video between two times. It gets one row of features."""

    id: str
    file: str  # under its collection's folder; empty where features stand in for media
    content: str  # a hash of the file's bytes, or of the id where there is no file
    video: bool
    start: float | None = None
    end: float | None = None
    collection: str = ""
    # When it was taken, or else modified: 2024-06-30T18:00:00 by the camera's clock, or with a Z in UTC.
    date: str = ""
    companions: str = ""  # the photo's other files in its folder, with `/` between their names
    companion_contents: str = ""  # their hashes, in the same form

    @property
    def name(self) -> str:
        """Its file's name among all the domain's."""
        return f"{self.collection}/{self.file}" if self.collection else self.file

    @property
    def key(self) -> str:
        """What the item is, whatever its name."""
        return self.content if self.start is None else digest(self.content, self.start, self.end)

    @property
    def local_date(self) -> str:
        """`date` by this machine's clock."""
        if not self.date.endswith("Z"):
            return self.date
        return datetime.fromisoformat(self.date).astimezone().replace(tzinfo=None).isoformat()

    def availability(self, collections: Collections) -> Availability:
        """Whether its file is there at this moment. The item must have a file."""
        return collections[self.collection].availability(self.file)

    def path(self, collections: Collections) -> Path | None:
        return collections[self.collection].path(self.file) if self.file and collections else None

    def piece(self, collections: Collections) -> Piece:
        """What to decode. The item must have a file."""
        return Piece(collections[self.collection].file(self.file), self.video, self.start, self.end)

    def as_companion(self) -> Item:
        """A photo's first companion as an item of its own, with any others as its companions."""
        name, _, other_names = self.companions.partition("/")
        content, _, other_contents = self.companion_contents.partition("/")
        return self._replace(
            id=folder_of(self.id) + name,
            file=folder_of(self.file) + name,
            content=content,
            video=suffix_of(name) in VIDEO_SUFFIXES,
            companions=other_names,
            companion_contents=other_contents,
        )

    @property
    def whole(self) -> str:
        """The id without its times, which the parts of one video share."""
        return self.id if self.start is None else self.id.rpartition("#t=")[0]


class Caption(NamedTuple):
    item: int  # a row of Domain.items
    text: str


@dataclass(frozen=True)
class FeatureFile:
    """`read` takes increasing positions in `ids`, and yields arrays (n, D) that hold those rows in order."""

    origin: str  # the config key and the path, for messages
    ids: list[str]
    stamps: list[Stamp]
    read: Callable[[Sequence[int]], Iterator[np.ndarray]]


@dataclass(frozen=True)
class Supplied:
    """A feature file in which each item of a domain has a finite row of `width` numbers."""

    file: FeatureFile
    rows: dict[str, int]  # by item id
    width: int
    digest: str  # of those rows' values
    blank: list[int]  # those of them that are all zeros


@dataclass(frozen=True)
class Domain:
    """The source or the target, in order of file name. A video's parts are adjacent, in order of time."""

    collections: Collections
    items: list[Item]
    captions: list[Caption] = field(default_factory=list)
    failures: list[tuple[str, str]] = field(default_factory=list)  # (id, reason); none is among `items`
    left_out: dict[str, list[str]] = field(default_factory=dict)  # why -> the ids, one per thing left out
    features: dict[str, Supplied] = field(default_factory=dict)
    unpaired: list[str] = field(default_factory=list)  # captions that are used without their files
    notes: list[str] = field(default_factory=list)  # on folders that are away or gone
    listings: dict[str, Listing] = field(default_factory=dict, compare=False)  # by collection

    def is_offline(self, item: Item) -> bool:
        """Whether the item's drive was away when the domain was listed."""
        return bool(item.file) and item.file not in self.listings[item.collection].files

    def with_companions_for(self, failed: dict[int, str]) -> Domain:
        """With the photos in some rows as failures, and each one's RAW file or clip as the item instead."""
        items = [item.as_companion() if row in failed else item for row, item in enumerate(self.items)]
        order = sorted(range(len(items)), key=lambda row: items[row].name)
        moved = {old: new for new, old in enumerate(order)}
        return replace(
            self,
            items=[items[row] for row in order],
            captions=[Caption(moved[row], text) for row, text in self.captions],
            failures=sorted(self.failures + [(self.items[row].id, why) for row, why in failed.items()]),
        )

    def without(self, failed: dict[int, str]) -> Domain:
        """With the items in some rows as failures, for those reasons, and their captions left out."""
        if not failed:
            return self
        kept = [row for row in range(len(self.items)) if row not in failed]
        moved = {old: new for new, old in enumerate(kept)}
        return replace(
            self,
            items=[self.items[row] for row in kept],
            captions=[Caption(moved[row], text) for row, text in self.captions if row in moved],
            failures=sorted(self.failures + [(self.items[row].id, why) for row, why in failed.items()]),
        )


class Drawn(NamedTuple):
    pictures: int
    videos: int
    captions: int
    of_files: int
    of_captions: int


@dataclass(frozen=True)
class Catalogue:
    """Every source item has a caption, and no target item has."""

    source: Domain | None
    target: Domain
    hashed: int = 0  # items whose content is new to the store; none after a move or a rename
    drawn: Drawn | None = None  # where only a part of the source is used
    repeatable: bool = True  # false if the same files might give another catalogue next time


def readable(name: str) -> str:
    """A file's name as valid text: bytes that are not UTF-8 are spelt out, as in `caf\\xe9.jpg`."""
    return name if name.isascii() else name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def part_id(whole: str, start: float, end: float) -> str:
    """`clip.mp4#t=10,20.5`: the media fragment that browsers understand."""
    return f"{whole}#t={_seconds(start)},{_seconds(end)}"


def split_id(name: str) -> tuple[str, tuple[float, float] | None]:
    """The inverse of `part_id`. An id with no times comes back with None."""
    match = _PART.fullmatch(name) if "#t=" in name else None
    return (match[1], (round(float(match[2]), 3), round(float(match[3]), 3))) if match else (name, None)


def _seconds(time: float) -> str:
    return f"{time:.3f}".rstrip("0").rstrip(".")
