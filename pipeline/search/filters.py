"""Which items a search may answer with: by type, folder and date, and one of each set of identical files."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TypedDict

import numpy as np

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.search.index import Index

TYPES = ("image", "video")

_REMEMBERED = 8  # a page's user changes the words far more often than the filters


class Filters(TypedDict, total=False):
    """None and "" stand for no filter. Of a day, a month or a year, `after` takes all and `before` none."""

    type: str | None
    folder: str | Path | Sequence[str | Path] | None
    after: str | date | None
    before: str | date | None


@dataclass(frozen=True)
class Conditions:
    """`Filters`, checked and in one form."""

    video: bool | None
    folders: tuple[tuple[str, str], ...]  # each as it was given, and from the working directory
    after: np.datetime64 | None
    before: np.datetime64 | None


def read_filters(filters: Filters) -> Conditions:
    if unknown := filters.keys() - Filters.__annotations__.keys():
        raise TypeError(f"There is no filter `{min(unknown)}`. Use {', '.join(Filters.__annotations__)}.")
    kind, folders = filters.get("type"), filters.get("folder") or ()
    if kind and kind not in TYPES:
        raise UserError(f"`type` is {' or '.join(TYPES)}, not '{kind}'.")
    after, before = _moment("after", filters.get("after")), _moment("before", filters.get("before"))
    if after is not None and before is not None and after >= before:
        raise UserError(
            f"Nothing is both after {filters['after']} and before {filters['before']}. `before` leaves out "
            "its own day, so for a single day give the next one."
        )
    named = map(str, [folders] if isinstance(folders, str | Path) else folders)
    places = tuple((name, os.path.abspath(os.path.expanduser(name))) for name in named)  # noqa: PTH100, PTH111
    return Conditions(kind == "video" if kind else None, places, after, before)


def _moment(name: str, value: str | date | None) -> np.datetime64 | None:
    """Items are dated by the local clock, so a time with a zone is turned into local time."""
    if not value:
        return None
    text = str(value).strip()
    if partial := re.fullmatch(r"(\d{4})(?:-(\d\d))?", text):
        text = f"{partial[1]}-{partial[2] or '01'}-01"
    try:
        moment = datetime.fromisoformat(text)
        return np.datetime64(moment.astimezone().replace(tzinfo=None) if moment.tzinfo else moment, "s")
    except (ValueError, OverflowError):
        raise UserError(
            f"`{name}` cannot be '{value}'. Give a date like 2024-06-30, 2024-06, 2024 or 2024-06-30T18:00."
        ) from None


class Narrowing:
    """Applies conditions to one index. What they need of its items is worked out at their first use."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self.rows = lru_cache(_REMEMBERED)(self._rows)

    def folders(self) -> list[str]:
        """The folders that hold items."""
        return sorted(set(self._folders.paths) - {""})

    def _rows(self, conditions: Conditions) -> np.ndarray | None:
        """The rows (n,) that meet the conditions, or None for all. Of copies, only one."""
        kept = np.ones(len(self._index), bool)
        if conditions.video is not None:
            kept &= self._videos == conditions.video
        if conditions.folders:
            inside = np.any([self._inside(*folder) for folder in conditions.folders], axis=0)
            kept &= inside[self._folders.numbers]
        if conditions.after is not None:
            kept &= self._dates >= conditions.after
        if conditions.before is not None:
            kept &= self._dates < conditions.before
        kept[self._index.copies.spare(kept, [False] * len(kept))] = False
        return None if kept.all() else np.flatnonzero(kept)

    def _inside(self, name: str, place: str) -> np.ndarray:
        """Which folders lie under a path, or else under the start of an id."""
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
    def _dates(self) -> np.ndarray:
        dates = np.array([item.local_date for item in self._index.items], "datetime64[s]")
        if np.isnat(dates).all():
            cure = "`acp index` adds them" if self._folders.paths[0] else "They need `target.media`"
            raise UserError(f"The items of this index have no dates. {cure}.")
        return dates

    @cached_property
    def _folders(self) -> "_Folders":
        ids: dict[str, int] = {}
        numbers = [ids.setdefault(name.rpartition("/")[0], len(ids)) for name in self._index.column("id")]
        firsts = np.unique(numbers, return_index=True)[1]
        files = (self._index.path(self._index.item(row)) for row in firsts)
        return _Folders(np.array(numbers), list(ids), [str(file.parent) if file else "" for file in files])


@dataclass(frozen=True)
class _Folders:
    numbers: np.ndarray  # (N,) each item's folder
    ids: list[str]  # each folder as its items' ids spell it
    paths: list[str]  # and on disk; empty where there are no files


def _under(folders: Iterable[str], parent: str) -> np.ndarray:
    """Some file systems store an accent apart from its letter, and no keyboard types it so."""
    start = unicodedata.normalize("NFC", parent.rstrip("/") + "/")
    return np.array(
        [unicodedata.normalize("NFC", f"{folder}/").startswith(start) for folder in folders], bool
    )
