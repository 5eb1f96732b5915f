"""The catalogue of both domains, and the mistakes that making it brings to light."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from acp_retrieval.errors import UserError
from acp_retrieval.features.decoding.formats import Kind, suffix_of
from acp_retrieval.pipeline.catalogue.companions import find_companions
from acp_retrieval.pipeline.catalogue.domain import Shortlist, build_domain, shortlist
from acp_retrieval.pipeline.catalogue.file_table import PROBES, FileRecord, FileTable
from acp_retrieval.pipeline.catalogue.files import DomainFiles
from acp_retrieval.pipeline.catalogue.items import Catalogue, Domain, Drawn, Item
from acp_retrieval.pipeline.catalogue.sample import draw_source
from acp_retrieval.pipeline.catalogue.scanner import Scanner
from acp_retrieval.pipeline.catalogue.supplied import featureless, supply
from acp_retrieval.pipeline.collections.stamps import size_of
from acp_retrieval.pipeline.inputs import Listings, list_media
from acp_retrieval.pipeline.plan import Collections, Plan

Indexed = Callable[[], tuple[Collections, list[Item]]]  # gives those of the current index, or none

# Below both, the whole catalogue takes only seconds.
LARGE_FILES = 10_000
LARGE_BYTES = 2 << 30
_HEAD_PICTURES, _HEAD_VIDEOS = 16, 2
_QUICK_BYTES = 16 << 20


def build_catalogue(
    plan: Plan,
    listings: dict[str, Listings],
    scanner: Scanner,
    indexed: Indexed = lambda: ({}, []),
    whole: bool = False,
) -> Catalogue:
    """The catalogue of the domains that have `listings`. With `whole`, the source is not cut to its draw.

    The file table forgets the files that have gone only once no mistake has been found.
    """
    with _without_garbage_collection():
        _recall_from_index(scanner.table, listings["target"], indexed)
        datasets = [each for each in (plan.source, plan.target) if each and each.key in listings]
        chosen = {each.key: shortlist(plan, each, listings[each.key], scanner) for each in datasets}
        source, drawn = _source(plan, chosen["source"], whole) if "source" in chosen else (None, None)
        target = _domain(plan, chosen["target"])
    if source:
        _check_widths(source, target)
        _check_keel_counts(plan, source, target)
    absences = [each for domain in chosen.values() for each in domain.files.absences.values()]
    for each in absences:
        each.update_table()
    scanner.table.save()
    hashed = sum(_count_new(domain, scanner.new) for domain in (source, target) if domain)
    return Catalogue(source, target, hashed, drawn, scanner.repeatable)


def head_of_target(plan: Plan) -> Domain | None:
    """A large target's first few items, found without listing or hashing the rest.

    None if the target is small, or if a split decides which files count.
    """
    if plan.target.split or not plan.target.collections:
        return None
    scanner = Scanner(FileTable(plan.store, writable=False))
    files = DomainFiles(list_media(plan, plan.target, LARGE_FILES), scanner, keep_offline=False)
    sizes = {name: size_of(files.stamps[name]) for name in sorted(files.stamps.keys() - files.not_media)}
    sizes = {name: size for name, size in sizes.items() if size}
    if not sizes or (len(files.stamps) < LARGE_FILES and sum(sizes.values()) < LARGE_BYTES):
        return None
    quick = [name for name in sizes if sizes[name] < _QUICK_BYTES][: 2 * _HEAD_PICTURES]
    companions = find_companions(files, quick)
    names = [name for name in quick if name not in companions][:_HEAD_PICTURES]
    chosen = Shortlist(plan.target, files, names or [min(sizes, key=sizes.__getitem__)], companions)
    domain = build_domain(chosen, plan.window_seconds)
    pictures, videos = ([item for item in domain.items if item.video == kind] for kind in (False, True))
    return replace(domain, items=pictures or videos[:_HEAD_VIDEOS], failures=[])


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """The collector would search the records of every file again and again, and they hold no cycles."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def _recall_from_index(table: FileTable, listings: Listings, indexed: Indexed) -> None:
    """Give the file table the index's missing files, where it may have lost those of an absent drive.

    It may have been deleted, or another config on the same store may have dropped them.
    """
    doubtful = {
        each.root: each
        for each in listings.values()
        if each.broken or each.unreadable or not table.folders(each.root)
    }
    collections, items = indexed() if doubtful else ({}, [])
    listed = {name: doubtful.get(os.path.realpath(each.root)) for name, each in collections.items()}
    for item in reversed(items):  # so a video's last window comes first, which ends where the video does
        listing = listed.get(item.collection)
        if listing and item.file not in listing.files and item.file not in table.files(listing.root):
            kind = str(Kind.VIDEO if item.video else Kind.PICTURE)
            table.put_files(listing.root, [FileRecord(item.file, b"", item.content, kind, item.date, 0)])
            if item.end:
                table.put_answer(PROBES, item.content + suffix_of(item.file), [True, item.end])


def _source(plan: Plan, files: Shortlist, whole: bool) -> tuple[Domain, Drawn | None]:
    draw = None if plan.whole_source else draw_source(files.captions)
    if draw is None or whole:
        return _domain(plan, files), draw.counts if draw else None
    chosen = replace(files, names=[name for name in files.names if name in draw.paired], captions=draw.paired)
    return replace(_domain(plan, chosen), unpaired=draw.unpaired), draw.counts


def _count_new(domain: Domain, new: set[str]) -> int:
    if any(supplied.digest in new for supplied in domain.features.values()):
        return len(domain.items)
    return sum(item.content in new for item in domain.items) if new else 0


def _domain(plan: Plan, chosen: Shortlist) -> Domain:
    domain, scanner = build_domain(chosen, plan.window_seconds), chosen.files.scanner
    features = {name: supply(held, domain.items, scanner) for name, held in chosen.features.items()}
    domain = replace(domain, features=features, notes=chosen.files.notes(domain.collections))
    return domain.without(featureless(domain)) if features and not plan.backbones.visual else domain


def _check_widths(source: Domain, target: Domain) -> None:
    for name, supplied in source.features.items():
        if supplied.width != (width := target.features[name].width):
            raise UserError(
                f"`features.{name}` has {supplied.width} numbers a row in the source but {width} in the "
                "target. Both domains need features from the same model."
            )


def _check_keel_counts(plan: Plan, source: Domain, target: Domain) -> None:
    if asked := plan.train.text_keels:
        distinct = len({*(caption.text for caption in source.captions), *source.unpaired})
        _check_keels("train.text_keels", asked, distinct, "captions in the source")
    if asked := plan.train.visual_keels:
        distinct = len({(item.content, item.start) for item in target.items})
        _check_keels("train.visual_keels", asked, distinct, "items in the target")


def _check_keels(key: str, asked: int, distinct: int, what: str) -> None:
    if asked > distinct:
        raise UserError(
            f"`{key}` asks for {asked:,} keels, but there are only {distinct:,} distinct {what}. "
            f"Set it to {distinct} or fewer, or leave it unset."
        )
