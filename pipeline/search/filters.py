"""Which items a search may answer with: by type, folder, date and tag."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.collections.folder import Availability
from acp_retrieval.pipeline.search.index import Index

TYPES = ("image", "video")

_REMEMBERED = 8  # a page's user changes the words far more often than the filters


class Filters(TypedDict, total=False):
    """None and "" stand for no filter. Of a day, a month or a year, `after` takes all and `before` none."""

    type: str | None
    folder: str | Path | Sequence[str | Path] | None
    after: str | date | None
    before: str | date | None
    tag: str | None


class Moment(NamedTuple):
    """One time in the two forms that an item's date may have."""

    local: np.datetime64
    utc: np.datetime64


@dataclass(frozen=True)
class Conditions:
    """`Filters`, checked and in one form."""

    video: bool | None
    folders: tuple[tuple[str, str], ...]  # each as it was given, and from the working directory
    after: Moment | None
    before: Moment | None
    tag: str


def read_filters(filters: Filters) -> Conditions:
    if unknown := filters.keys() - Filters.__annotations__.keys():
        raise TypeError(f"There is no filter `{min(unknown)}`. Use {', '.join(Filters.__annotations__)}.")
    kind, folders = filters.get("type"), filters.get("folder") or ()
    if kind and kind not in TYPES:
        raise UserError(f"`type` is {' or '.join(TYPES)}, not '{kind}'.")
    after, before = _moment("after", filters.get("after")), _moment("before", filters.get("before"))
    if after and before and after.local >= before.local:
        raise UserError(
            f"Nothing is both after {filters['after']} and before {filters['before']}. `before` leaves out "
            "its own day, so for a single day give the next one."
        )
    named = map(str, [folders] if isinstance(folders, str | Path) else folders)
    places = tuple((name, os.path.abspath(os.path.expanduser(name))) for name in named)  # noqa: PTH100, PTH111
    tag = " ".join(str(filters.get("tag") or "").split())
    return Conditions(kind == "video" if kind else None, places, after, before, tag)


def _moment(name: str, value: str | date | None) -> Moment | None:
    """Parse a filter's date. Without a zone, it goes by this machine's clock as that is set now."""
    if not value:
        return None
    text = str(value).strip()
    if partial := re.fullmatch(r"(\d{4})(?:-(\d\d))?", text):
        text = f"{partial[1]}-{partial[2] or '01'}-01"
    try:
        moment = datetime.fromisoformat(text)
        local = moment.astimezone() if moment.tzinfo else moment
        utc = moment.astimezone(UTC) if date.min.year < moment.year < date.max.year else moment
        return Moment(*(np.datetime64(each.replace(tzinfo=None), "s") for each in (local, utc)))
    except ValueError, OverflowError:
        raise UserError(
            f"`{name}` cannot be '{value}'. Give a date like 2024-06-30, 2024-06, 2024 or 2024-06-30T18:00."
        ) from None


@dataclass(frozen=True)
class _Folders:
    numbers: np.ndarray  # (N,) each item's folder
    ids: list[str]  # each folder as its items' ids spell it
    paths: list[str]  # and on disk; empty where there are no files


class Narrowing:
    """Applies conditions to one index. What they need of its items is worked out at their first use.

    `tagged` says whether each item (N,) has a tag. It is asked each time, since a caption can change a tag.
    """

    def __init__(self, index: Index, tagged: Callable[[str], np.ndarray]) -> None:
        self._index, self._tagged = index, tagged
        self._remembered = lru_cache(_REMEMBERED)(self._rows_of_any_tag)

    def rows(self, conditions: Conditions) -> np.ndarray | None:
        """The rows (n,) that meet the conditions, or None for all."""
        rows = self._remembered(replace(conditions, tag=""))
        if not conditions.tag:
            return rows
        tagged = self._tagged(conditions.tag)
        return np.flatnonzero(tagged) if rows is None else rows[tagged[rows]]

    def folders(self) -> list[str]:
        """The folders that hold items."""
        return sorted(set(self._folders.paths) - {""})

    def listed(self, conditions: Conditions) -> np.ndarray:
        """Whether each item (N,) meets the conditions, and stands for its copies in a listing.

        That copy is the first whose folder is not offline. One file answers for each folder.
        """
        index, rows, kept = self._index, self.rows(conditions), np.zeros(len(self._index), bool)
        kept[slice(None) if rows is None else rows] = True
        if len(copies := index.copies.rows[kept[index.copies.rows]]):
            folders = self._folders.numbers[copies]
            _, firsts, folder_of = np.unique(folders, return_index=True, return_inverse=True)
            offline = np.array([index.availability(row) is Availability.OFFLINE for row in copies[firsts]])
            copies = copies[np.argsort(offline[folder_of], kind="stable")]
            _, chosen = np.unique(index.segments.positions[copies], return_index=True)
            kept[np.delete(copies, chosen)] = False
        return kept

    def _rows_of_any_tag(self, conditions: Conditions) -> np.ndarray | None:
        kept = np.ones(len(self._index), bool)
        if conditions.video is not None:
            kept &= self._videos == conditions.video
        if conditions.folders:
            inside = np.any([self._inside(*folder) for folder in conditions.folders], axis=0)
            kept &= inside[self._folders.numbers]
        if conditions.after:
            kept &= self._since(conditions.after) >= np.timedelta64(0, "s")
        if conditions.before:
            kept &= self._since(conditions.before) < np.timedelta64(0, "s")
        return None if kept.all() else np.flatnonzero(kept)

    def _since(self, moment: Moment) -> np.ndarray:
        """How long (N,) after `moment` each item is dated. An undated item has NaT, which fails any test."""
        dates, in_utc = self._dates
        return dates - np.where(in_utc, moment.utc, moment.local)

    def _inside(self, name: str, place: str) -> np.ndarray:
        """Whether each folder lies under a path, or else under the start of an id."""
        folders = self._folders
        for candidates, parent in (
            (folders.paths, place),
            (folders.ids, os.path.normpath(name)),
            ((path and os.path.realpath(path) for path in folders.paths), os.path.realpath(place)),
        ):
            if (inside := _under(candidates, parent)).any():
                return inside
        raise UserError(f"Nothing in the index is in the folder {name}. Give a folder of the target.")

    @cached_property
    def _videos(self) -> np.ndarray:
        return np.array(self._index.column("video"), bool)

    @cached_property
    def _dates(self) -> tuple[np.ndarray, np.ndarray]:
        """Each item's date (N,), and whether it is in UTC and not by a camera's clock."""
        written = np.array(self._index.column("date"), bytes)
        dates = np.char.rstrip(written, b"Z").astype("datetime64[s]")
        if np.isnat(dates).all():
            cure = "`acp index` adds them" if self._folders.paths[0] else "They need `target.media`"
            raise UserError(f"The items of this index have no dates. {cure}.")
        return dates, np.char.endswith(written, b"Z")

    @cached_property
    def _folders(self) -> _Folders:
        ids: dict[str, int] = {}
        numbers = [ids.setdefault(name.rpartition("/")[0], len(ids)) for name in self._index.column("id")]
        firsts = np.unique(numbers, return_index=True)[1]
        files = (self._index.path(self._index.item(row)) for row in firsts)
        return _Folders(np.array(numbers), list(ids), [str(file.parent) if file else "" for file in files])


def _under(folders: Iterable[str], parent: str) -> np.ndarray:
    """Whether each folder is under `parent`, however a file system stores the accents in their names."""
    start = unicodedata.normalize("NFC", parent.rstrip("/") + "/")
    return np.array(
        [unicodedata.normalize("NFC", f"{folder}/").startswith(start) for folder in folders], bool
    )
