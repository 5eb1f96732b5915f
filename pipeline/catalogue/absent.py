"""The items of a drive that is not there, and what the user is told about folders that have gone."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from os.path import realpath

from acp_retrieval.pipeline.catalogue.files.media import Media, named
from acp_retrieval.pipeline.catalogue.items import Domain, Item, readable
from acp_retrieval.pipeline.plan import Collections

_NAMED_FOLDERS = 5

Indexed = Callable[[], tuple[Collections, list[Item]]]  # the current index's, or none


def not_indexed() -> tuple[Collections, list[Item]]:
    return {}, []


def with_offline_in_index(target: Domain, media: Media, indexed: Indexed) -> Domain:
    """Add the index's items on absent drives of which the store has no record, since that may be deleted."""
    unrecorded = {
        media.listings[collection].root: collection
        for collection, absences in media.absences.items()
        if absences.places.keys() - absences.awaited
    }
    if not unrecorded:
        return target
    folders, items = indexed()
    now = {name: unrecorded.get(realpath(folder.root)) for name, folder in folders.items()}
    present, found = {item.content for item in target.items}, []
    for item in items:
        if item.content not in present and (collection := now.get(item.collection)) is not None:
            absences = media.absences[collection]
            if absences.place_of(item.file) not in (None, *absences.awaited):
                name = readable(named(collection, item.file)) + item.id[len(item.whole) :]
                found.append(item._replace(id=name, collection=collection, offline=True))
    if not found:
        return target
    return replace(target, items=sorted(target.items + found, key=lambda item: (item.name, item.start or 0)))


def absence_notes(domain: Domain, media: Media) -> list[str]:
    offline = Counter(
        (item.collection, media.absences[item.collection].place_of(item.file) or "")
        for item in domain.items
        if item.offline
    )
    notes = [
        f"Warning: {domain.collections[collection].root / place} {media.absences[collection].places[place]}. "
        f"Its items are kept as offline, with their features: {count:,}."
        for (collection, place), count in offline.most_common(_NAMED_FOLDERS)
    ]
    if offline:
        more = len(offline) - _NAMED_FOLDERS
        notes[-1] += f" So are those of {more:,} more places." if more > 0 else ""
        notes[-1] += " Plug the drive in or, if they are gone for good, run once with `--set offline=drop`."
    for collection, root in ((n, c.root) for n, c in domain.collections.items()):
        absences, listing = media.absences[collection], media.listings[collection]
        notes += [
            f"{root / folder} has gone, so its files are left out: {count:,}."
            for folder, count in Counter(absences.deleted_folders).most_common(_NAMED_FOLDERS)
        ]
        unknown = [
            name for name in listing.broken if name.endswith("/") and (collection, name) not in offline
        ]
        notes += [
            f"{root / name} links to {listing.links[name]}, which is missing."
            for name in unknown[:_NAMED_FOLDERS]
        ]
        if not (listing.files or any(own == collection for own, _ in offline)):
            notes.append(f"There are no images or videos in {root}.")
    return list(map(readable, notes))
