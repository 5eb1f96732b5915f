"""A quick test of whether any input has changed. Reads no file."""

import os
import time
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path

import xxhash

from acp_retrieval.features.files import digest
from acp_retrieval.pipeline.catalogue.files.listing import (
    CAPTION_SUFFIXES,
    FEATURE_SUFFIXES,
    Listing,
    list_folder,
    outer_file,
)
from acp_retrieval.pipeline.catalogue.files.media import list_collections
from acp_retrieval.pipeline.catalogue.files.stamps import SETTLED_NANOSECONDS, settled, stamp
from acp_retrieval.pipeline.plan import Dataset, Plan

_KEPT_BY_COPIES = itemgetter(0, 1)


def input_stamps(plan: Plan, source: bool = True) -> dict[str, str]:
    """For each part of the input, a hash of the names, sizes and times of all the files that it reads."""
    return {
        part: digest(
            [(name, _names(each), list(map(_KEPT_BY_COPIES, each.files.values()))) for name, each in listings]
        )
        for part, listings in _listings(plan, source).items()
    }


def exact_stamp(plan: Plan, source: bool = True) -> str:
    """A hash that no change to any input leaves as it is, though a copy does not keep it.

    It is empty while a file is too young for that.
    """
    parts = {name: [each for _, each in part] for name, part in _listings(plan, source).items()}
    listings = [each for part in parts.values() for each in part]
    now = time.time_ns()
    recent = now - SETTLED_NANOSECONDS
    times = (changed for each in listings for _, _, changed, _ in each.files.values() if changed >= recent)
    if not all(settled(changed, now) for changed in times):
        return ""
    return digest(
        [
            (_names(each), list(each.files.values()), ascii([each.root, each.links, each.broken, each.empty]))
            for each in listings
        ],
        [
            _digest_names([*each.others, *each.folders])
            for part in ("source_media", "target_media")
            for each in parts[part]
        ],
    )


def _listings(plan: Plan, source: bool = True) -> dict[str, Iterator[tuple[str, Listing]]]:
    """Each part's listings, with the names of those that are collections. Without `source`, its are none."""

    def at(path: Path, suffixes: frozenset[str] = CAPTION_SUFFIXES) -> tuple[str, Listing]:
        try:
            if path.is_dir():
                return "", list_folder(path, suffixes, plan)
            return "", Listing(os.path.realpath(path), {"": stamp(path.stat())})
        except OSError as error:
            return "", Listing(os.path.realpath(path), unreadable={"": str(error.strerror)})

    def splits(dataset: Dataset) -> Iterator[tuple[str, Listing]]:
        return (at(each.split.file) for each in dataset.sections if each.split and each.split.file)

    def captions(dataset: Dataset | None) -> Iterator[tuple[str, Listing]]:
        if dataset:
            yield from (at(each.captions.captions) for each in dataset.sections if each.captions)
            yield from splits(dataset)

    def media(dataset: Dataset | None) -> Iterator[tuple[str, Listing]]:
        if dataset:
            yield from list_collections(plan, dataset).items()
            yield from splits(dataset)
            yield from (at(outer_file(path), FEATURE_SUFFIXES) for path in dataset.features.values())

    return {
        "source_media": media(plan.source if source else None),
        "source_captions": captions(plan.source if source else None),
        "target_media": media(plan.target),
        "target_captions": map(at, (plan.typed_captions, plan.typed_log, *plan.teaching.captions)),
        "evaluation": captions(plan.evaluation),
    }


def _names(listing: Listing) -> str:
    return _digest_names([*listing.files, *listing.unreadable])


def _digest_names(names: list[str]) -> str:
    return xxhash.xxh3_128_hexdigest(os.fsencode("\0".join(names)))
