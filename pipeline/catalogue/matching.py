"""Finding the file that an id means, when it may lack the extension or the folder, or have others.

One caption file often covers several folders whose files share names: `val/3.jpg` must not caption
`train/3.jpg`. But a data set that was moved or flattened has ids with folders that no longer exist.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.collections.folder import MEDIA_SUFFIXES
from acp_retrieval.pipeline.config.messages import listed
from acp_retrieval.pipeline.plan import Collections, Dataset, Plan

_DOT_FOLDERS = re.compile(r"(?:^|/)(?:\.{0,2}/)+")
_URL = re.compile(r"https?://[^/]*/([^?#]*)", re.IGNORECASE)
_CAPTION_NUMBER = re.compile(r"#\d+$")
_SHORTEST_PART_OF_A_NAME = 3

Folder = tuple[str, ...]  # its parts, as written
_Rows = dict[str, list[int]]


def plain(name: str) -> str:
    """Normalise the accents and separators in a name, which differ between systems."""
    name = unicodedata.normalize("NFC", name).replace("\\", "/")
    return _DOT_FOLDERS.sub("/", name).lstrip("/") if "/" in name else name


def base_name(name: str) -> str:
    """Return the part of a name that every id which fits it shares: no folders, extension or capitals."""
    if not name.isascii() or "\\" in name:
        name = plain(name)
    return name.rpartition("/")[2].partition(".")[0].partition("#")[0].lower().strip()


def id_path(name: str) -> str:
    """Return the path in an id, which may be a URL."""
    url = _URL.match(name.lstrip())
    return plain(unquote(url[1]) if url else name.lstrip())


class Place:
    """A folder of media, with the ways to spell it: its path, its real path and its collection's name."""

    def __init__(self, root: Path, name: str = "") -> None:
        self.root, self.real = root, os.path.realpath(root)
        self._spellings = {
            tuple(plain(each).lower().split("/")) for each in (str(root), self.real, name) if each
        }

    def likeness(self, folder: Folder) -> float:
        """Count the last parts of `folder` that agree with this one. `train` is half of `train2017`."""
        return max(_shared_ending(folder, spelling) for spelling in self._spellings)


class Places:
    """The folders of the collections that are being matched, among all that the config names."""

    def __init__(self, collections: Collections, others: Iterable[Path]) -> None:
        self._own = {name: Place(each.root, name) for name, each in collections.items()}
        self._all = [*self._own.values(), *map(Place, others)]

    def is_own(self, folder: Folder, collection: str) -> bool:
        """Whether all of `folder` is the end of the collection's path."""
        place = self._own.get(collection)
        return not folder or (place is not None and place.likeness(folder) == len(folder))

    def foreign(self, folders: set[Folder], vague: bool) -> dict[str, set[Folder]]:
        """For each collection, return the folders in one file's ids that cannot mean that collection.

        `vague` folders, as in URLs, are ruled out only if both the other ids and the config say so.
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


class _Fit(NamedTuple):
    """The rows that fit an id best, and what of the id had to be ignored."""

    written: str
    rows: list[int]
    folder: Folder
    suffix: str
    url: bool


class Names:
    """The names of a domain's files, or of its rows of features.

    `others` are the config's other folders of media. `aliases` are further names, each for one of `names`.
    """

    def __init__(
        self,
        names: Sequence[str],
        collections: Collections,
        others: Iterable[Path] = (),
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self.names = names
        self._prefixed = any(collections)
        self._places = Places(collections, others)
        self._aliases = aliases or {}

    @classmethod
    def of(
        cls, plan: Plan, dataset: Dataset, names: Sequence[str], aliases: Mapping[str, str] | None = None
    ) -> Names:
        domains = filter(None, (plan.source, plan.target))
        others = [each.root for domain in domains for each in domain.collections.values()]
        return cls(names, dataset.collections, others, aliases)

    def match(
        self,
        ids: Iterable[str],
        origin: object,
        fix: str,
        prefer: Container[int] = (),
        guess: bool = True,
        optional: Container[str] = (),
    ) -> dict[str, int]:
        """Return the row of each id that has one.

        An ambiguous id is left out if it is `optional`, and is otherwise an error, worded with `origin` and
        `fix`. A guess ignores the id's folder or extension, and yields to an id that names the file in full.
        """
        rows: dict[str, int] = {}
        fits = {}
        for name in dict.fromkeys(ids):
            if (row := self._exact.get(name, self._exact.get(name.lstrip()))) is not None:
                rows[name] = row
            else:
                fits[name] = self._fit(name)
        guesses: dict[int, dict[str, object]] = defaultdict(dict)  # row -> id -> what was ignored
        for name, found in self._in_their_folders(fits):
            if len(found) > 1:
                found = [row for row in found if row in prefer] or found
            if len(found) > 1 and name in optional:
                continue
            if len(found) > 1:
                files = listed(self.names[row] for row in found)
                raise UserError(
                    f"{origin}: `{name}` fits {len(found)} files: {files}. "
                    f"Write the id with its folder and extension, or {fix}."
                )
            fit, collection = fits[name], self._collection(found[0])
            folder = () if fit.url or self._places.is_own(fit.folder, collection) else fit.folder
            if not (folder or fit.suffix):
                rows[name] = found[0]
            elif guess and not self._places.has_elsewhere(fit.written, collection):
                guesses[found[0]][name] = folder, fit.suffix
        named = set(rows.values()) if guesses else set()
        for row, ignored in guesses.items():
            if row in named:
                continue
            if len(set(ignored.values())) == 1:
                rows.update(dict.fromkeys(ignored, row))
            elif any(name not in optional for name in ignored):
                raise UserError(
                    f"{origin}: {listed(ignored)} all fit `{self.names[row]}`. Keep the ids of one, or {fix}."
                )
        return rows

    def rows(self, names: Iterable[str]) -> Iterator[int]:
        return map(self._exact.__getitem__, names)

    def fits(self, name: str) -> bool:
        """Whether an id fits some file with none of its folders ignored."""
        return name in self._exact or bool((fit := self._fit(name)).rows and not fit.folder)

    def not_of_other_folders(self, tables: list[PurePosixPath]) -> list[PurePosixPath]:
        """Drop the tables that are named for another folder of the config, as `val.csv` is for `val`."""
        words = {
            table: {(word,) for word in re.split(r"[\W_]+", str(table.with_suffix("")))} for table in tables
        }
        foreign = self._places.foreign(set().union(*words.values()), vague=True)
        nowhere = set.intersection(*foreign.values()) if foreign else set()
        return [table for table in tables if words[table].isdisjoint(nowhere)]

    def _in_their_folders(self, fits: dict[str, _Fit]) -> Iterator[tuple[str, list[int]]]:
        """Yield each id with the rows that fit it and lie in a folder that it can mean, if there are any."""
        foreign = {
            url: self._places.foreign({fit.folder for fit in fits.values() if fit.url == url}, url)
            for url in (False, True)
        }
        for name, fit in fits.items():
            if rows := [
                row for row in fit.rows if fit.folder not in foreign[fit.url].get(self._collection(row), ())
            ]:
                yield name, rows

    def _collection(self, row: int) -> str:
        return self.names[row].partition("/")[0] if self._prefixed else ""

    @cached_property
    def _exact(self) -> dict[str, int]:
        rows = dict(zip(self.names, range(len(self.names)), strict=True))
        for alias, name in self._aliases.items():
            if name in rows:
                rows[alias] = rows[name]
        return rows

    @cached_property
    def _index(self) -> tuple[_Rows, _Rows, _Rows]:
        """Rows by id, by path under their folder, and by each shorter ending, all without extension."""
        prefixed, whole, endings = defaultdict(list), defaultdict(list), defaultdict(list)
        for row, name in enumerate(self.names):
            stem = _split_suffixes(plain(name).lower())[0]
            if self._prefixed:
                prefixed[stem].append(row)
                stem = stem.partition("/")[2]
            whole[stem].append(row)
            while stem := stem.partition("/")[2]:
                endings[stem].append(row)
        return prefixed, whole, endings

    def _fit(self, name: str) -> _Fit:
        _, whole, endings = tiers = self._index
        url, written = _URL.match(name.lstrip()), id_path(name)
        stem, suffixes = _split_suffixes(written.lower())
        if not any(stem in tier for tier in tiers):
            written = _CAPTION_NUMBER.sub("", written)
            stem, suffixes = _split_suffixes(written.lower())
        options = [tier[stem] for tier in tiers if stem in tier]
        found = next((rows for rows in options if self._of_kind(rows, suffixes)), next(iter(options), []))
        *folders, file = written.split("/")
        depth = 0
        while not found and "/" in stem:
            stem, depth = stem.partition("/")[2], depth + 1
            found = whole.get(stem) or (endings.get(stem, []) if url else [])
        same_kind = self._of_kind(found, suffixes)
        found = same_kind or found
        if len(found) > 1:  # files that differ only in letter case
            found = [row for row in found if file in self.names[row]] or found
        return _Fit(written, found, tuple(folders[:depth]), "" if same_kind else suffixes, bool(url))

    def _of_kind(self, rows: list[int], suffixes: str) -> list[int]:
        """Keep the rows whose extension agrees. A downloader may add a second: `a.avi` is `a.avi.mp4`."""
        if not suffixes:
            return rows
        own = (_split_suffixes(self.names[row].lower())[1] for row in rows)
        return [
            row
            for row, each in zip(rows, own, strict=True)
            if not each or f"{each}.".startswith(f"{suffixes}.")
        ]


def _split_suffixes(name: str) -> tuple[str, str]:
    """Split `a.avi.mp4` into `a` and `.avi.mp4`. A bare dot at the end, as in DiDeMo's ids, is dropped."""
    stem, suffixes = name.rstrip("."), ""
    while (last := stem[(dot := stem.rfind(".")) :]) in MEDIA_SUFFIXES:
        stem, suffixes = stem[:dot].rstrip("."), last + suffixes
    return stem, suffixes


def _shared_ending(folder: Folder, path: Folder) -> float:
    count = 0
    for written, real in zip(map(str.lower, reversed(folder)), reversed(path), strict=False):
        if written != real:
            return count + (len(written) >= _SHORTEST_PART_OF_A_NAME and written in real) / 2
        count += 1
    return count
