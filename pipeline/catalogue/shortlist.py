"""Which files a domain will use. This is quick, so most mistakes show before a file is opened."""

from dataclasses import dataclass
from pathlib import Path

from acp_retrieval.features.errors import UserError
from acp_retrieval.pipeline.catalogue.captions.entries import Entry
from acp_retrieval.pipeline.catalogue.files.listing import (
    CAPTION_SUFFIXES,
    MEDIA_SUFFIXES,
    Listing,
    list_folder,
    suffix,
)
from acp_retrieval.pipeline.catalogue.matching import Names
from acp_retrieval.pipeline.catalogue.selection import LeftOut, require, select
from acp_retrieval.pipeline.catalogue.supplied.files import open_features
from acp_retrieval.pipeline.catalogue.supplied.rows import Holdings, holdings, renamed
from acp_retrieval.pipeline.config.messages import listed
from acp_retrieval.pipeline.plan import Dataset, Plan

_NOT_MISTAKEN_FOR_MEDIA = CAPTION_SUFFIXES | {".yaml", ".md"}


@dataclass(frozen=True)
class Shortlist:
    key: str  # "source" or "target"
    root: Path | None
    listing: Listing
    names: list[str]  # of files, or without media the ids of the features
    captions: dict[str, list[Entry]]
    features: dict[str, Holdings]
    left_out: LeftOut


def shortlist(plan: Plan, dataset: Dataset) -> Shortlist:
    key, root = dataset.key, dataset.collections.get("")
    listing = _list_media(plan, root, key) if root else Listing()
    every = [*listing.files, *(name for name in listing.unreadable if not name.endswith("/"))]
    features = {name: holdings(open_features(plan, dataset, name)) for name in dataset.features}
    if root is None:
        first = next(iter(features.values()))
        every = list(first.whole | first.parts)
    names = Names.of(plan, dataset, sorted(every))
    selection = select(plan, dataset, names)
    rows, left_out = selection.rows, selection.left_out
    if key == "source":
        left_out["files without a caption"] = [
            names.names[row] for row in rows if row not in selection.captions
        ]
        rows = sorted(selection.captions)
    left_out["files in formats that are not read"] = [
        name for name in listing.others if suffix(name) not in _NOT_MISTAKEN_FOR_MEDIA
    ]
    for position, (name, held) in enumerate(features.items()):
        if root or position:
            features[name] = renamed(held, names, set(rows))
    captions = {names.names[row]: entries for row, entries in selection.captions.items()}
    return Shortlist(key, root, listing, [names.names[row] for row in rows], captions, features, left_out)


def _list_media(plan: Plan, root: Path, key: str) -> Listing:
    require(root, f"{key}.media")
    if not root.is_dir():
        raise UserError(f"`{key}.media`: {root} is a file. Give the folder that holds the images or videos.")
    listing = list_folder(root, MEDIA_SUFFIXES, plan)
    if listing.files:
        return listing
    if listing.unreadable:
        name, reason = next(iter(listing.unreadable.items()))
        raise UserError(f"`{key}.media`: nothing in {root} can be used. {root / name}: {reason}.")
    found = f"It holds only {listed(listing.others)}" if listing.others else "It is empty"
    raise UserError(
        f"`{key}.media`: there are no images or videos in {root} or below it. {found}. "
        "Give a folder of files such as .jpg, .png or .mp4."
    )
