"""The records that every later stage works from."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from acp_retrieval.pipeline.catalogue.supplied.rows import Supplied

_PART = re.compile(r"(.+)#t=(\d{1,9}(?:\.\d*)?),(\d{1,9}(?:\.\d*)?)")


class Item(NamedTuple):
    """An image, a video, or the part of a video between two times. It gets one row of features."""

    id: str
    file: str  # under Domain.root; empty where features stand in for media
    content: str  # a hash of the file's bytes, or of the id where there is no file
    video: bool
    start: float | None = None
    end: float | None = None

    @property
    def whole(self) -> str:
        """The id without its times, which the parts of one video share."""
        return self.id if self.start is None else self.id.rpartition("#t=")[0]


class Caption(NamedTuple):
    item: int  # a row of Domain.items
    text: str


@dataclass(frozen=True)
class Domain:
    """One collection, in order of file name. The parts of a video are adjacent, in order of time."""

    root: Path | None
    items: list[Item]
    captions: list[Caption] = field(default_factory=list)
    failures: list[tuple[str, str]] = field(default_factory=list)  # (id, reason); none is among `items`
    left_out: dict[str, list[str]] = field(default_factory=dict)  # why -> the ids, one per thing left out
    features: dict[str, "Supplied"] = field(default_factory=dict)


@dataclass(frozen=True)
class Catalogue:
    """Every source item has a caption, and no target item has."""

    source: Domain | None
    target: Domain
    hashed: int = 0  # items whose content is new to the store; none after a move or a rename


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
