"""From a shortlist to a domain's items. A target's videos are cut into windows, a source's by captions."""

import math
from collections import defaultdict
from itertools import pairwise

import xxhash

from acp_retrieval.errors import UserError
from acp_retrieval.features.decoding.formats import VIDEO_SUFFIXES, Kind
from acp_retrieval.features.decoding.pieces import Failure, Probe
from acp_retrieval.pipeline.captions.entries import Span
from acp_retrieval.pipeline.catalogue.file_table import FileRecord
from acp_retrieval.pipeline.catalogue.items import Caption, Domain, Item, part_id, readable
from acp_retrieval.pipeline.catalogue.shortlist import Shortlist
from acp_retrieval.pipeline.collections.folder import suffix

LONG_VIDEO_SECONDS = 60
DEFAULT_WINDOW_SECONDS = 10
MAX_WINDOWS = 100_000
_SLIVER_SECONDS = 0.5

_OUTSIDE = "captions whose times lie outside their video"
_PICTURE, _VIDEO = Probe(video=False, duration=None), Probe(video=True, duration=None)

Parts = dict[Span | None, list[str]]  # a file's items with their captions; None is the whole file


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
    for name in chosen.names:
        probe, record = probes.get(name, _PICTURE), records.get(name)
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
        return {name: _VIDEO for name in chosen.names if suffix(name) in VIDEO_SUFFIXES}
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
    for name in sorted(records, key=lambda name: (suffix(name) in VIDEO_SUFFIXES, name)):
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
