"""The files under a folder. Reads no file."""

import gc
import math
import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from stat import S_ISREG

from acp_retrieval.features.decoding.formats import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from acp_retrieval.pipeline.catalogue.files.stamps import Stamp, stamp
from acp_retrieval.pipeline.collections.ignore import wanted
from acp_retrieval.pipeline.plan import Plan

MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
CAPTION_SUFFIXES = frozenset({".txt", ".caption", ".csv", ".tsv", ".json", ".jsonl", ".parquet"})
FEATURE_SUFFIXES = frozenset({".npy"})


@dataclass(frozen=True)
class Listing:
    """Names are paths under the folder, with `/` between the parts and after a folder. Its own is empty."""

    root: str  # its real path
    files: dict[str, Stamp] = field(default_factory=dict)  # in order of name
    unreadable: dict[str, str] = field(default_factory=dict)  # name -> reason
    others: list[str] = field(default_factory=list)  # files with another suffix
    folders: dict[str, int] = field(default_factory=dict)  # those that were read, with their devices
    empty: list[str] = field(default_factory=list)  # folders with nothing at all in them
    links: dict[str, str] = field(default_factory=dict)  # name -> the real path that it leads to
    broken: list[str] = field(default_factory=list)  # links that lead nowhere

    def link_to(self, name: str) -> str:
        """The last link on the way to a file, which may be the file itself. Empty if there is none."""
        if not self.links:
            return ""
        return next((each for each in (name, *folders_of(name)) if each in self.links), "")

    def path(self, name: str) -> str:
        """Where a file was when it was listed, however the links to its folder have changed since."""
        link = self.link_to(folder_of(name))
        return f"{self.links.get(link, self.root)}/{name[len(link) :]}"

    def mounts(self) -> list[str]:
        """The folders that are on another device than the one above."""
        above = {
            name: self.folders[folder_of(name)] for name in self.folders if name and name not in self.links
        }
        own = [""] if os.path.ismount(self.root) else []
        return own + [name for name, device in above.items() if self.folders[name] != device]


_listed: ContextVar[dict[object, Listing] | None] = ContextVar("listed", default=None)


@contextmanager
def listing_once() -> Iterator[None]:
    """Within the block, a folder that is listed again gives the same listing."""
    token, collecting = _listed.set({}), gc.isenabled()
    gc.disable()  # it would search the records of every file again and again, and they hold no cycles
    try:
        yield
    finally:
        _listed.reset(token)
        if collecting:
            gc.enable()


def suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def with_suffix(names: Iterable[str], suffixes: Iterable[str]) -> list[str]:
    endings = tuple(suffixes)
    return [name for name in names if name.lower().endswith(endings)]


def folder_of(name: str) -> str:
    return name[: name.rfind("/", 0, -1) + 1]


def folders_of(name: str) -> Iterator[str]:
    """From the innermost out, ending with the listed folder itself."""
    while name:
        yield (name := folder_of(name))


def list_folder(
    root: Path, suffixes: frozenset[str], plan: Plan, apart: tuple[Path, ...] = (), limit: float = math.inf
) -> Listing:
    """Every file with one of the suffixes, at any depth, outside the workdir, the store and what is `apart`.

    It stops once it has `limit` files.
    """
    asked = root, suffixes, (plan.workdir, plan.store, *apart), limit
    if (known := _listed.get()) is None:
        return _walk(*asked)
    if asked not in known:
        known[asked] = _walk(*asked)
    return known[asked]


def _walk(root: Path, suffixes: frozenset[str], apart: tuple[Path, ...], limit: float) -> Listing:
    found = Listing(os.path.realpath(root))
    # A link back to a folder above would bring in its neighbours, so those count as seen.
    seen = {*map(str, Path(found.root).parents), *map(os.path.realpath, apart)} - {found.root}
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
            if name in found.links:  # links go last, so that a folder reached in two ways keeps its own name
                waiting.append((name, found.links[name]))
            else:
                waiting.appendleft((name, f"{folder}/{name[len(prefix) : -1]}"))
    _put_in_order(found.files)
    found.others.sort()
    return found


def _read_folder(
    found: Listing, prefix: str, folder: str, suffixes: frozenset[str], limit: float
) -> list[str]:
    """Add a folder's own files. Returns the folders in it."""
    below = []
    files = found.files
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)  # so that no `stat` walks the whole path
    try:
        with os.scandir(descriptor) as scan:
            entries = {entry.name: entry for entry in scan}
        found.folders[prefix] = os.fstat(descriptor).st_dev
        if not entries:
            found.empty.append(prefix)
        for own in sorted(wanted(folder, list(entries))):
            entry, name = entries.pop(own), prefix + own
            try:
                if entry.is_symlink():
                    _note_link(found, name, f"{folder}/{own}", suffixes)
                if entry.is_dir():
                    below.append(f"{name}/")
                elif suffix(own) not in suffixes:
                    found.others.append(name)
                elif S_ISREG((status := entry.stat()).st_mode):
                    files[name] = stamp(status)
                    if len(files) >= limit:
                        break
                else:
                    found.unreadable[name] = "it is not an ordinary file"
            except OSError as error:
                if suffix(own) in suffixes:
                    found.unreadable[name] = f"it cannot be read: {error.strerror}"
    finally:
        os.close(descriptor)
    return below


def _note_link(found: Listing, name: str, path: str, suffixes: frozenset[str]) -> None:
    """A link that leads nowhere is taken for a folder's, unless it is named like a file."""
    real = os.path.realpath(path)
    exists = os.path.exists(real)  # noqa: PTH110 - never raises
    is_folder = os.path.isdir(real) if exists else suffix(name) not in suffixes  # noqa: PTH112
    name += "/" * is_folder
    found.links[name] = real
    if not exists:
        found.broken.append(name)


def _put_in_order(files: dict[str, Stamp]) -> None:
    names = sorted(files)
    stamps = list(map(files.__getitem__, names))
    files.clear()
    files.update(zip(names, stamps, strict=True))


def outer_file(path: Path) -> Path:
    """The file in a path that goes on inside it, such as `all.h5/source/resnet50`; else the path itself."""
    return next((parent for parent in path.parents if os.path.isfile(parent)), path)  # noqa: PTH113 - never raises
