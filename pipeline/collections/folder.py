"""A folder as a collection: listing its files, asking whether one is there, and handing one out to be read.

A name is a path under the folder, with `/` between its parts and after a folder. The folder's own is empty.
"""

import math
import os
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from acp_retrieval.features.decoding.formats import IMAGE_SUFFIXES, VIDEO_SUFFIXES, suffix_of
from acp_retrieval.features.files import MediaFile
from acp_retrieval.pipeline.collections.ignore import not_ignored
from acp_retrieval.pipeline.collections.stamps import Stamp, settled, stamp

MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
CAPTION_SUFFIXES = frozenset({".txt", ".caption", ".csv", ".tsv", ".json", ".jsonl", ".parquet"})
FEATURE_SUFFIXES = frozenset({".npy"})


class Availability(Enum):
    PRESENT = "present"
    OFFLINE = "offline"  # its whole folder is out of reach, as when a drive is unplugged
    GONE = "gone"


class FolderIdentity(NamedTuple):
    """What tells a folder from the bare mount point that takes its name when a drive is unplugged."""

    inode: int
    mounted: bool  # whether it is on another device than the folder above


@dataclass(frozen=True)
class Listing:
    """What a collection held at one moment. Making it reads no file."""

    root: str  # its real path
    files: dict[str, Stamp] = field(default_factory=dict)  # folder by folder, always in the same order
    by_suffix: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # the same files
    unreadable: dict[str, str] = field(default_factory=dict)  # files and folders, each with the reason
    others: list[str] = field(default_factory=list)  # files with another suffix
    folders: dict[str, FolderIdentity] = field(default_factory=dict)
    empty: list[str] = field(default_factory=list)  # folders with nothing at all in them
    links: dict[str, str] = field(default_factory=dict)  # each with the real path that it leads to
    broken: list[str] = field(default_factory=list)  # links that lead nowhere
    began: int = field(default_factory=time.time_ns)

    def with_suffix(self, suffixes: Iterable[str]) -> list[str]:
        return sorted(name for suffix in suffixes for name in self.by_suffix.get(suffix, ()))

    def link_to(self, name: str) -> str:
        """The last link on the way to a file, which may be the file itself. Empty if there is none."""
        if not self.links:
            return ""
        return next((each for each in (name, *folders_of(name)) if each in self.links), "")

    def file(self, name: str) -> MediaFile:
        """The file that was listed, however the links to its folder have changed since."""
        link = self.link_to(folder_of(name)) if self.links else ""
        return MediaFile(f"{self.links.get(link, self.root)}/{name[len(link) :]}")

    def settled_stamp(self, name: str) -> Stamp | None:
        """A file's stamp, unless it was so young that it could change and keep it."""
        return self.files[name] if settled(self.files[name], self.began) else None


@dataclass(frozen=True)
class Folder:
    root: Path

    def path(self, name: str) -> Path:
        """Where a file is, to show to the user."""
        return self.root / name

    def file(self, name: str) -> MediaFile:
        return MediaFile(f"{self.root}/{name}")

    def stamp(self, name: str) -> Stamp:
        """A file's stamp at this moment. Raises OSError if it is out of reach or is no ordinary file."""
        if not S_ISREG((status := self.path(name).stat()).st_mode):
            raise OSError(0, "it is not an ordinary file")
        return stamp(status)

    def availability(self, name: str) -> Availability:
        """Whether a file is there at this moment. Reads none of it."""
        try:
            with suppress(PermissionError):  # it is there, and opening it says what is wrong
                self.path(name).stat()
        except OSError:
            beside = os.path.dirname(os.path.realpath(self.path(name)))  # noqa: PTH120
            return Availability.GONE if holds_anything(beside) else Availability.OFFLINE
        return Availability.PRESENT

    def list(self, suffixes: frozenset[str], skip: Iterable[Path] = (), limit: float = math.inf) -> Listing:
        """Up to `limit` files with one of the suffixes, at any depth, outside the folders to `skip`."""
        found = Listing(os.path.realpath(self.root))
        # A link back to a folder above would bring in its neighbours, so those count as seen.
        seen = {*map(str, Path(found.root).parents), *map(os.path.realpath, skip)} - {found.root}
        waiting = deque([("", found.root)])
        while waiting and len(found.files) < limit:
            prefix, folder = waiting.popleft()
            if folder in seen:
                continue
            seen.add(folder)
            try:
                below = _read_folder(found, prefix, folder, suffixes, limit)
            except OSError as error:
                found.unreadable[prefix] = f"the folder cannot be read: {error.strerror}"
                continue
            for name in below:
                if name in found.links:  # links go last, so a folder reached in two ways keeps its own name
                    waiting.append((name, found.links[name]))
                else:
                    waiting.appendleft((name, f"{folder}/{name[len(prefix) : -1]}"))
        found.others.sort()
        return found


def folder_of(name: str) -> str:
    return name[: name.rfind("/", 0, -1) + 1]


def folders_of(name: str) -> Iterator[str]:
    """The folders above a name, from the innermost out to the collection's own."""
    while name:
        yield (name := folder_of(name))


def holds_anything(folder: str) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return any(entries)
    return False


def outer_file(path: Path) -> Path:
    """The file in a path that goes on inside it, such as `all.h5/source/resnet50`; else the path itself."""
    return next((parent for parent in path.parents if os.path.isfile(parent)), path)  # noqa: PTH113 - never raises


def _read_folder(
    found: Listing, prefix: str, folder: str, suffixes: frozenset[str], limit: float
) -> list[str]:
    """Add a folder's own files to the listing, and return the folders in it."""
    below, files, by_suffix = [], found.files, found.by_suffix
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)  # so that no `stat` walks the whole path
    try:
        with os.scandir(descriptor) as scan:
            entries = {entry.name: entry for entry in scan}
        found.folders[prefix] = FolderIdentity(os.fstat(descriptor).st_ino, os.path.ismount(folder))
        if not entries:
            found.empty.append(prefix)
        for own in sorted(not_ignored(folder, list(entries))):
            entry, name, suffix = entries.pop(own), prefix + own, suffix_of(own)
            listed = suffix in suffixes
            try:
                if entry.is_symlink():
                    _note_link(found, name, f"{folder}/{own}", listed)
                if entry.is_dir():
                    below.append(f"{name}/")
                elif not listed:
                    found.others.append(name)
                elif S_ISREG((status := entry.stat()).st_mode):
                    files[name] = stamp(status)
                    by_suffix[suffix].append(name)
                    if len(files) >= limit:
                        break
                else:
                    found.unreadable[name] = "it is not an ordinary file"
            except OSError as error:
                if listed:
                    found.unreadable[name] = f"it cannot be read: {error.strerror}"
    finally:
        os.close(descriptor)
    return below


def _note_link(found: Listing, name: str, path: str, named_like_a_file: bool) -> None:
    """A link that leads nowhere is taken for a folder's, unless it is named like a file."""
    real = os.path.realpath(path)
    exists = Path(real).exists()
    name += "/" * (os.path.isdir(real) if exists else not named_like_a_file)  # noqa: PTH112
    found.links[name] = real
    if not exists:
        found.broken.append(name)
