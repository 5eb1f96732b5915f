"""Telling the files on a drive that is not there from files that were deleted."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from acp_retrieval.pipeline.catalogue.files.listing import Listing, folder_of, folders_of
from acp_retrieval.pipeline.catalogue.files.records import Record, Records


@dataclass(frozen=True)
class Absences:
    """What became of the files that a folder held and no longer lists."""

    places: dict[str, str]  # folders and linked files that may be on an absent drive, each with its state
    offline: dict[str, Record]
    awaited: set[str]  # the places that hold those
    dropped: list[str]
    deleted_folders: dict[str, int]  # with how many files each had
    mounts: list[str]  # where a drive is, or is awaited

    def place_of(self, name: str) -> str | None:
        return _place(name, self.places)


def find_absences(listing: Listing, table: Records, keep: bool) -> Absences:
    """Without `keep`, nothing counts as offline."""
    unlisted, mounts = table.unlisted(), listing.mounts()
    moved = _moved(listing, unlisted)
    unmounted = [
        mount
        for mount in table.mounts()
        if mount not in mounts and not any(name.startswith(mount) for name in listing.files)
    ]
    places = _places(listing, unmounted) if keep else {}
    offline, awaited, deleted = {}, set(), Counter[str]()
    for name, record in unlisted.items():
        place = _place(name, places)
        # People empty a folder by moving its files, too.
        only_emptied = place in listing.folders and place not in unmounted and not listing.link_to(name)
        if place is not None and record.content and not (only_emptied and name in moved):
            offline[name] = record
            awaited.add(place)
        elif gone := [folder for folder in folders_of(name) if folder not in listing.folders]:
            deleted[gone[-1]] += bool(record.content) and name not in moved
    mounts += [mount for mount in unmounted if any(name.startswith(mount) for name in offline)]
    dropped = [name for name in unlisted if name not in offline]
    return Absences(places, offline, awaited, dropped, +deleted, mounts)


def _places(listing: Listing, unmounted: Iterable[str]) -> dict[str, str]:
    places = dict.fromkeys(listing.empty, "is empty")  # as a drive's mount point is without the drive
    places |= dict.fromkeys(unmounted, "has no drive mounted")
    places |= {name: "cannot be reached" for name in listing.unreadable if name[-1:] in ("", "/")}
    for name in listing.broken:
        if name.endswith("/") or not _has_files(os.path.dirname(listing.links[name])):  # noqa: PTH120
            places[name] = f"links to {listing.links[name]}, which is missing"
    return places


def _place(name: str, places: dict[str, str]) -> str | None:
    """The outermost, which is the one to plug in."""
    if not places:
        return None
    return next((each for each in reversed([name, *folders_of(name)]) if each in places), None)


def _moved(listing: Listing, unlisted: dict[str, Record]) -> set[str]:
    if not unlisted:
        return set()
    present = {(name[len(folder_of(name)) :], *stamp[:2]) for name, stamp in listing.files.items()}
    return {
        name
        for name, record in unlisted.items()
        if (name[len(folder_of(name)) :], record.size, record.modified) in present
    }


def _has_files(folder: str) -> bool:
    try:
        with os.scandir(folder) as entries:
            return any(entries)
    except OSError:
        return False
