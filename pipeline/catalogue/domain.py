"""From a shortlist to a domain's items: hash each file, find its length where that matters, and cut it."""

from collections import defaultdict

import xxhash

from acp_retrieval.errors import UserError
from acp_retrieval.features.decoding.formats import VIDEO_SUFFIXES, Kind
from acp_retrieval.features.decoding.pieces import Failure, Probe
from acp_retrieval.pipeline.captions.entries import Span
from acp_retrieval.pipeline.catalogue.files.listing import suffix
from acp_retrieval.pipeline.catalogue.files.records import Record
from acp_retrieval.pipeline.catalogue.items import Caption, Domain, Item, part_id, readable
from acp_retrieval.pipeline.catalogue.parts import MAX_WINDOWS, lies_within, windows
from acp_retrieval.pipeline.catalogue.shortlist import Shortlist

_OUTSIDE = "captions whose times lie outside their video"
_PICTURE, _VIDEO = Probe(video=False, duration=None), Probe(video=True, duration=None)

Parts = dict[Span | None, list[str]]  # a file's items with their captions; None is the whole file
_WHOLE: Parts = {None: []}


def build_domain(chosen: Shortlist, window_seconds: float | None) -> Domain:
    media, is_source = chosen.media, chosen.dataset.key == "source"
    items: list[Item] = []
    captions: list[Caption] = []
    failures = [(readable(name), why) for name, why in media.unreadable.items() if name.endswith("/")]
    left_out = defaultdict(list, chosen.left_out)
    companions = defaultdict(list)
    for name, photo in chosen.companions.items():
        companions[photo].append(name)

    def fail(name: str, reason: str) -> None:
        failures.append((readable(name), reason))
        left_out["captions of failed files"] += [name] * len(chosen.captions.get(name, ()))

    records, probes = _examine(chosen, window_seconds)
    for name in chosen.names:
        probe = probes.get(name, _PICTURE)
        if isinstance(probe, Failure):
            fail(name, probe.reason)
            continue
        if is_source:
            parts = _segments(chosen, name, probe, left_out[_OUTSIDE])
        else:
            parts = (
                _windows(chosen, name, probe, window_seconds) if probe.video or chosen.features else _WHOLE
            )
        if parts is not _WHOLE and (reason := _unusable(chosen, name, parts)):
            fail(name, reason)
            continue
        whole = readable(name)
        if record := records.get(name):
            collection, file = media.locate(name)
            beside = {
                n: r for n, r in media.records(companions.get(name, [])).items() if isinstance(r, Record)
            }
            others = (
                "/".join(readable(n.rpartition("/")[2]) for n in beside),
                "/".join(r.content for r in beside.values()),
            )
            offline = name in media.offline
            item = Item(
                whole,
                file,
                record.content,
                probe.video,
                None,
                None,
                collection,
                record.date,
                *others,
                offline,
            )
        else:
            item = Item(whole, "", xxhash.xxh3_128_hexdigest(whole.encode()), probe.video)
        for span, texts in parts.items():
            if texts:
                captions += [Caption(len(items), text) for text in texts]
            items.append(
                item._replace(id=part_id(whole, *span), video=True, start=span[0], end=span[1])
                if span
                else item
            )
    if not items:
        raise UserError(_nothing_left(chosen, failures))
    stamps = {
        name: media.stamps[name]
        for name, record in records.items()
        if record.changed and name in media.stamps
    }
    counted = {why: ids for why, ids in left_out.items() if ids}
    return Domain(chosen.dataset.collections, items, captions, failures, counted, stamps=stamps)


def _examine(
    chosen: Shortlist, window_seconds: float | None
) -> tuple[dict[str, Record], dict[str, Probe | Failure]]:
    """Each file's record, and what it is unless it is a picture."""
    if not chosen.dataset.collections:
        return {}, {name: _VIDEO for name in chosen.names if suffix(name) in VIDEO_SUFFIXES}
    records, doubtful = {}, {}
    probes: dict[str, Probe | Failure] = {}
    for name, record in chosen.media.records(chosen.names).items():
        if isinstance(record, Failure):
            probes[name] = record
            continue
        records[name] = record
        if record.kind == Kind.ANIMATION:
            doubtful[name] = record
        elif record.kind == Kind.VIDEO or (not record.kind and suffix(name) in VIDEO_SUFFIXES):
            probes[name] = _VIDEO
            if any(entry.span for entry in chosen.captions[name]) if chosen.captions else window_seconds != 0:
                doubtful[name] = record
    return records, probes | chosen.media.probes(doubtful)


def _segments(chosen: Shortlist, name: str, probe: Probe, outside: list[str]) -> Parts:
    parts: Parts = defaultdict(list)
    for entry in chosen.captions[name]:
        span = entry.span
        if chosen.features:  # they cannot be cut, so a sentence describes the whole unless they have its part
            span = span if span and all(held.has(name, span) for held in chosen.features.values()) else None
        elif not probe.video:
            span = None
        if span and not lies_within(span, probe.duration):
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
