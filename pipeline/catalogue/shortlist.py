"""Which files a domain will use. This is quick, so most mistakes show before more than a few are opened."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.captions.entries import Entry
from acp_retrieval.pipeline.catalogue.companions import find_companions
from acp_retrieval.pipeline.catalogue.files import DomainFiles, named
from acp_retrieval.pipeline.catalogue.matching import Names
from acp_retrieval.pipeline.catalogue.scanner import Scanner
from acp_retrieval.pipeline.catalogue.selection import LeftOut, require, select
from acp_retrieval.pipeline.catalogue.supplied import Holdings, holdings, open_features, renamed
from acp_retrieval.pipeline.collections.folder import CAPTION_SUFFIXES, Listing, suffix
from acp_retrieval.pipeline.config.messages import listed
from acp_retrieval.pipeline.plan import Dataset, Plan

_NOT_MISTAKEN_FOR_MEDIA = CAPTION_SUFFIXES | {".yaml", ".md", ".aae", ".xmp"}
_ARCHIVES = (".tar", ".tar.gz", ".tgz")
_UNPACK = (
    "Unpack tar files, such as WebDataset's, each into a folder of its own: "
    '`for tar in *.tar; do mkdir "${tar%.tar}" && tar -xf "$tar" -C "${tar%.tar}"; done`. '
    "The .txt files that come out are read as captions."
)


@dataclass(frozen=True)
class Shortlist:
    dataset: Dataset
    files: DomainFiles
    names: list[str]  # of files, or without media the ids of the features
    companions: dict[str, str] = field(default_factory=dict)  # each with the photo that it belongs to
    captions: dict[str, list[Entry]] = field(default_factory=dict)
    features: dict[str, Holdings] = field(default_factory=dict)
    left_out: LeftOut = field(default_factory=dict)


def shortlist(plan: Plan, dataset: Dataset, listings: dict[str, Listing], scanner: Scanner) -> Shortlist:
    files = DomainFiles(listings, scanner, plan.keep_offline)
    every = files.names()
    _require_media(dataset, files, every)
    if companions := find_companions(files, every):
        every = [name for name in every if name not in companions]
    features = {name: holdings(open_features(plan, dataset, name)) for name in dataset.features}
    if not dataset.collections:
        first = next(iter(features.values()))
        every = sorted(first.whole | first.parts)
    names = Names.of(plan, dataset, every, companions)
    chosen, captions, left_out = _selected(plan, dataset, names, companions)
    if dataset.key == "source":
        left_out["files without a caption"] = [name for name in chosen if name not in captions]
        chosen = sorted(captions)
    others = [name for name in files.others() if suffix(name) not in _NOT_MISTAKEN_FOR_MEDIA]
    left_out["files in formats that are not read"] = [name for name in others if not name.endswith(_ARCHIVES)]
    left_out["tar files, which are read only once unpacked"] = [
        name for name in others if name.endswith(_ARCHIVES)
    ]
    for position, (name, held) in enumerate(features.items()):
        if dataset.collections or position:
            features[name] = renamed(held, names, set(names.rows(chosen)))
    return Shortlist(dataset, files, chosen, companions, captions, features, left_out)


def _selected(
    plan: Plan, dataset: Dataset, names: Names, companions: dict[str, str]
) -> tuple[list[str], dict[str, list[Entry]], LeftOut]:
    """The names in any section's split, and their captions. A section's ids are those of its own folder."""
    chosen: list[str] = []
    captions: dict[str, list[Entry]] = defaultdict(list)
    left_out: LeftOut = defaultdict(list)
    for section in dataset.sections:
        own = names
        if section.collections != dataset.collections:
            prefixes = tuple(named(collection, "") for collection in section.collections)
            own = Names.of(
                plan, section, [name for name in names.names if name.startswith(prefixes)], companions
            )
        selection = select(plan, section, own)
        chosen += map(own.names.__getitem__, selection.rows)
        for row, entries in selection.captions.items():
            captions[own.names[row]] += entries
        for why, ids in selection.left_out.items():
            left_out[why] += ids
    return sorted(set(chosen)) if len(dataset.sections) > 1 else chosen, dict(captions), left_out


def _require_media(dataset: Dataset, files: DomainFiles, names: list[str]) -> None:
    """One of several folders may be empty, or away with its drive. One that was never seen is a mistake."""
    key, roots = f"{dataset.key}.media", {name: each.root for name, each in dataset.collections.items()}
    any_there = len(files.stamps) > len(files.not_media)
    for collection, root in roots.items():
        if not (any_there and files.absences[collection].seen_before):
            require(root, key)
            if not root.is_dir():
                advice = (
                    _UNPACK
                    if root.name.endswith(_ARCHIVES)
                    else "Give the folder that holds the images or videos."
                )
                raise UserError(f"`{key}`: {root} is a file. {advice}")
        is_needed = dataset.key == "source" and not any(
            name.startswith(named(collection, "")) for name in names
        )
        if is_needed or (not any_there and collection == next(reversed(roots))):
            raise UserError(f"`{key}`: {_why_nothing(root, files.listings[collection])}")


def _why_nothing(root: Path, listing: Listing) -> str:
    for name, reason in listing.unreadable.items():
        return f"nothing in {root} can be used. {root / name}: {reason}."
    for name in listing.broken:
        return (
            f"nothing in {root} can be used. {root / name} links to {listing.links[name]}, which is missing."
        )
    others = [*listing.others, *listing.files]
    advice = "Give a folder of files such as .jpg, .png or .mp4."
    if any(name.endswith(_ARCHIVES) for name in others):
        advice = _UNPACK
    elif any(suffix(name) == ".parquet" for name in others):
        advice = "Pictures inside Parquet files are not read: save them as files first."
    found = f"It holds only {listed(others)}" if others else "It is empty"
    return f"there are no images or videos in {root} or below it. {found}. {advice}"
