"""The records that every later stage works from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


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


@dataclass(frozen=True)
class Catalogue:
    """Every source item has a caption, and no target item has."""

    source: Domain | None
    target: Domain


def part_id(whole: str, start: float, end: float) -> str:
    """`clip.mp4#t=10,20.5`: the media fragment that browsers understand."""
    return f"{whole}#t={_seconds(start)},{_seconds(end)}"


def _seconds(time: float) -> str:
    return f"{time:.3f}".rstrip("0").rstrip(".")
