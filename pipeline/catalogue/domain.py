"""A domain's items: which files it uses, and how its videos are cut into windows or timed segments."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import xxhash

from acp_retrieval.errors import UserError
from acp_retrieval.features.decoding.formats import VIDEO_SUFFIXES, Kind, suffix_of
from acp_retrieval.features.decoding.pieces import Failure, Probe
from acp_retrieval.pipeline.captions.entries import Entry, Span
from acp_retrieval.pipeline.catalogue.companions import find_companions
from acp_retrieval.pipeline.catalogue.file_table import FileRecord
from acp_retrieval.pipeline.catalogue.files import DomainFiles, named
from acp_retrieval.pipeline.catalogue.items import Caption, Domain, Item, part_id, readable
from acp_retrieval.pipeline.catalogue.matching import Names
from acp_retrieval.pipeline.catalogue.scanner import Scanner
from acp_retrieval.pipeline.catalogue.selection import LeftOut, require, select
from acp_retrieval.pipeline.catalogue.supplied import Holdings, holdings, open_features, renamed
from acp_retrieval.pipeline.collections.folder import CAPTION_SUFFIXES, Listing
from acp_retrieval.pipeline.config.messages import listed
from acp_retrieval.pipeline.plan import Dataset, Plan

_NOT_MISTAKEN_FOR_MEDIA = CAPTION_SUFFIXES | {".yaml", ".md", ".aae", ".xmp"}
_ARCHIVES = (".tar", ".tar.gz", ".tgz")
_UNPACK = (
    "Unpack tar files, such as WebDataset's, each into a folder of its own: "
    '`for tar in *.tar; do mkdir "${tar%.tar}" && tar -xf "$tar" -C "${tar%.tar}"; done`. '
    "The .txt files that come out are read as captions."
)

LONG_VIDEO_SECONDS = 60
DEFAULT_WINDOW_SECONDS = 10
MAX_WINDOWS = 100_000
_SLIVER_SECONDS = 0.5

_OUTSIDE = "captions whose times lie outside their video"
_PICTURE, _VIDEO = Probe(video=False, duration=None), Probe(video=True, duration=None)

Parts = dict[Span | None, list[str]]  # a file's items with their captions; None is the whole file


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
    if companions := find_companions(files):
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
    others = [name for name in files.others() if suffix_of(name) not in _NOT_MISTAKEN_FOR_MEDIA]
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
    elif any(suffix_of(name) == ".parquet" for name in others):
        advice = "Pictures inside Parquet files are not read: save them as files first."
    found = f"It holds only {listed(others)}" if others else "It is empty"
    return f"there are no images or videos in {root} or below it. {found}. {advice}"


def build_domain(chosen: Shortlist, window_seconds: float | None) -> Domain:
    files, is_source = chosen.files, chosen.dataset.key == "source"
    items: list[Item] = []
    captions: list[Caption] = []
    failures = [(readable(name), why) for name, why in files.unreadable.items() if name.endswith("/")]
    left_out = defaultdict(list, chosen.left_out)

    def fail(name: str, reason: str) -> None:
        failures.append((readable(name), reason))
        left_out["captions of failed files"] += [name] * len(chosen.captions.get(name, ()))

    records = files.records(chosen.names) if chosen.dataset.collections else {}
    probes, companions = _probes(chosen, records, window_seconds), _companion_fields(chosen)
    may_cut, prefixed = is_source or chosen.features, "" not in files.listings
    for name, record in zip(chosen.names, map(records.get, chosen.names), strict=True):
        probe = probes.get(name, _PICTURE)
        if isinstance(probe, Failure):
            fail(name, probe.reason)
            continue
        whole = readable(name)
        if isinstance(record, FileRecord):
            collection, file = files.locate(name) if prefixed else ("", name)
            beside = companions.get(name, ())
            item = Item(
                whole, file, record.content, probe.video, None, None, collection, record.date, *beside
            )
        else:
            item = Item(whole, "", xxhash.xxh3_128_hexdigest(whole.encode()), probe.video)
        if not (probe.video or may_cut):
            items.append(item)
            continue
        if is_source:
            parts = _segments(chosen, name, probe, left_out[_OUTSIDE])
        else:
            parts = _windows(chosen, name, probe, window_seconds)
        if reason := _unusable(chosen, name, parts):
            fail(name, reason)
            continue
        for span, texts in parts.items():
            captions += [Caption(len(items), text) for text in texts]
            if span:
                item = item._replace(id=part_id(whole, *span), video=True, start=span[0], end=span[1])
            items.append(item)
    if not items:
        raise UserError(_nothing_left(chosen, failures))
    counted = {why: ids for why, ids in left_out.items() if ids}
    return Domain(chosen.dataset.collections, items, captions, failures, counted, listings=files.listings)


def windows(duration: float | None, window_seconds: float | None) -> list[Span]:
    """The windows that cover a video, or none if it stays whole. It may return one more than MAX_WINDOWS."""
    if not duration or window_seconds == 0 or (window_seconds is None and duration <= LONG_VIDEO_SECONDS):
        return []
    length = window_seconds or DEFAULT_WINDOW_SECONDS
    # A sliver at the end may hold no frame, so it joins the window before it.
    count = math.ceil(min((duration - min(_SLIVER_SECONDS, length / 4)) / length, MAX_WINDOWS + 1))
    edges = [round(number * length, 3) for number in range(count)] + [round(duration, 3)]
    return list(pairwise(map(float, edges))) if count > 1 else []


def _probes(
    chosen: Shortlist, records: dict[str, FileRecord | Failure], window_seconds: float | None
) -> dict[str, Probe | Failure]:
    """What each file is, unless it is a picture. A video is opened only if its length matters."""
    if not chosen.dataset.collections:
        return {name: _VIDEO for name in chosen.names if suffix_of(name) in VIDEO_SUFFIXES}
    probes: dict[str, Probe | Failure] = {}
    doubtful, picture = {}, str(Kind.PICTURE)
    for name, record in records.items():
        if isinstance(record, Failure):
            probes[name] = record
        elif record.kind == picture:
            continue
        elif record.kind == Kind.ANIMATION:
            doubtful[name] = record
        else:
            probes[name] = _VIDEO
            if any(entry.span for entry in chosen.captions[name]) if chosen.captions else window_seconds != 0:
                doubtful[name] = record
    return probes | chosen.files.probes(doubtful)


def _companion_fields(chosen: Shortlist) -> dict[str, tuple[str, str]]:
    """Each photo's `Item.companions` and `Item.companion_contents`. A RAW file comes before a clip."""
    records = chosen.files.records(list(chosen.companions))
    by_photo: dict[str, dict[str, str]] = defaultdict(dict)
    for name in sorted(records, key=lambda name: (suffix_of(name) in VIDEO_SUFFIXES, name)):
        if isinstance(record := records[name], FileRecord):
            by_photo[chosen.companions[name]][readable(name.rpartition("/")[2])] = record.content
    return {photo: ("/".join(own), "/".join(own.values())) for photo, own in by_photo.items()}


def _segments(chosen: Shortlist, name: str, probe: Probe, outside: list[str]) -> Parts:
    parts: Parts = defaultdict(list)
    for entry in chosen.captions[name]:
        span = entry.span
        if chosen.features:  # they cannot be cut, so a sentence describes the whole unless they have its part
            span = span if span and all(held.has(name, span) for held in chosen.features.values()) else None
        elif not probe.video:
            span = None
        # Annotators often run a little past the end, so only times that hold none of the video are refused.
        if span and span[0] >= min(span[1], probe.duration or math.inf):
            outside.append(name)
        else:
            parts[span].append(entry.text)
    return parts if len(parts) < 2 else dict(sorted(parts.items(), key=lambda part: part[0] or ()))


def _windows(chosen: Shortlist, name: str, probe: Probe, window_seconds: float | None) -> Parts:
    spans = windows(probe.duration, window_seconds) if window_seconds or not chosen.features else []
    for held in chosen.features.values():
        if not spans and name not in held.whole:
            spans = sorted(held.parts.get(name, ()))
    return {span: [] for span in spans} if spans else {None: []}


def _unusable(chosen: Shortlist, name: str, parts: Parts) -> str | None:
    if len(parts) > MAX_WINDOWS:
        return f"it would make over {MAX_WINDOWS:,} items; raise `target.window_seconds`"
    for held in chosen.features.values():
        for span in parts:
            if not held.has(name, span):
                return f"{held.file.origin} has no row for {part_id('', *span) if span else 'it'}"
    return None


def _nothing_left(chosen: Shortlist, failures: list[tuple[str, str]]) -> str:
    if failures:
        name, reason = failures[0]
        return f"Nothing in the {chosen.dataset.key} can be used: {len(failures):,} failed. {name}: {reason}."
    return (
        "The times in `source.captions` all lie outside their videos. If the videos are already cut to "
        "those times, set `source.timed: false`."
    )
