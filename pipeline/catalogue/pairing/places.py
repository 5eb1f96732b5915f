"""Whether the folder written in an id can be a collection's own folder, or must be another.

One caption file often covers several folders whose files share names: `val/3.jpg` must not caption
`train/3.jpg`. But a data set that was moved or flattened has ids with folders that no longer exist.
"""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from acp_retrieval.pipeline.plan import Collections

_DOT_FOLDERS = re.compile(r"(?:^|/)(?:\.{0,2}/)+")
_SHORTEST_PART_OF_A_NAME = 3

Folder = tuple[str, ...]  # its parts, as written


def plain(name: str) -> str:
    """One spelling for what differs between systems: accents and separators."""
    name = unicodedata.normalize("NFC", name).replace("\\", "/")
    return _DOT_FOLDERS.sub("/", name).lstrip("/") if "/" in name else name


class Place:
    """A folder of media, under each of its names."""

    def __init__(self, root: Path, name: str = "") -> None:
        self.root, self.real = root, os.path.realpath(root)
        self._spellings = {
            tuple(plain(each).lower().split("/")) for each in (str(root), self.real, name) if each
        }

    def likeness(self, folder: Folder) -> float:
        """How many of the folder's last parts are this one's. `train` is half of `train2017`."""
        return max(_shared_ending(folder, spelling) for spelling in self._spellings)


class Places:
    """The folders of the collections that are being matched, among all that the config names."""

    def __init__(self, collections: Collections, others: Iterable[Path]) -> None:
        self._own = {name: Place(root, name) for name, root in collections.items()}
        self._all = [*self._own.values(), *map(Place, others)]

    def is_own(self, folder: Folder, collection: str) -> bool:
        """Whether all of `folder` is the end of the collection's path."""
        place = self._own.get(collection)
        return not folder or (place is not None and place.likeness(folder) == len(folder))

    def foreign(self, folders: set[Folder], vague: bool) -> dict[str, set[Folder]]:
        """For each collection, those of the folders in one file's ids that cannot be its own.

        `vague` folders, as in URLs, say little, so both the file and the config must be against one.
        """
        found: dict[str, set[Folder]] = {name: set() for name in self._own}
        for name, place in self._own.items():
            likeness = {folder: place.likeness(folder) for folder in folders}
            best = max(likeness.values(), default=0)
            for folder, own in likeness.items():
                if own < len(folder):
                    doubts = own < best, any(own < other.likeness(folder) for other in self._all)
                    if all(doubts) if vague else any(doubts) or os.path.isdir(place.root.joinpath(*folder)):  # noqa: PTH112
                        found[name].add(folder)
        return found

    def has_elsewhere(self, file: str, collection: str) -> bool:
        """Whether another folder than the collection's has a file of just that name."""
        own = self._own.get(collection)
        others = (place for place in self._all if own is None or place.real != own.real)
        return any(os.path.isfile(f"{place.root}/{file}") for place in others)  # noqa: PTH113 - never raises


def _shared_ending(folder: Folder, path: Folder) -> float:
    count = 0
    for written, real in zip(map(str.lower, reversed(folder)), reversed(path), strict=False):
        if written != real:
            return count + (len(written) >= _SHORTEST_PART_OF_A_NAME and written in real) / 2
        count += 1
    return count
