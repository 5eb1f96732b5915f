"""From a shortlist to a domain's items: hash each file, find its length where that matters, and cut it."""

from collections import defaultdict

import xxhash

from acp_retrieval.features.decoding.formats import ANIMATED_SUFFIXES, VIDEO_SUFFIXES
from acp_retrieval.features.decoding.pieces import Failure, Probe
from acp_retrieval.features.errors import UserError
from acp_retrieval.pipeline.catalogue.captions.entries import Span
from acp_retrieval.pipeline.catalogue.files.fingerprints import Fingerprints
from acp_retrieval.pipeline.catalogue.files.listing import suffix
from acp_retrieval.pipeline.catalogue.items import Caption, Domain, Item, part_id, readable
from acp_retrieval.pipeline.catalogue.parts import MAX_WINDOWS, lies_within, windows
from acp_retrieval.pipeline.catalogue.shortlist import Shortlist

_OUTSIDE = "captions whose times lie outside their video"
_PICTURE, _VIDEO = Probe(video=False, duration=None), Probe(video=True, duration=None)

Parts = dict[Span | None, list[str]]  # a file's items with their captions; None is the whole file


def build_domain(chosen: Shortlist, window_seconds: float | None, fingerprints: Fingerprints) -> Domain:
    items: list[Item] = []
    captions: list[Caption] = []
    failures = [
        (readable(name), why) for name, why in chosen.listing.unreadable.items() if name.endswith("/")
    ]
    left_out = defaultdict(list, chosen.left_out)

    def fail(name: str, reason: str) -> None:
        failures.append((readable(name), reason))
        left_out["captions of failed files"] += [name] * len(chosen.captions.get(name, ()))

    contents, probes = _examine(chosen, window_seconds, fingerprints)
    for name in chosen.names:
        probe = probes.get(name) or (_VIDEO if suffix(name) in VIDEO_SUFFIXES else _PICTURE)
        if isinstance(probe, Failure):
            fail(name, probe.reason)
            continue
        if chosen.key == "source":
            parts = _segments(chosen, name, probe, left_out[_OUTSIDE])
        else:
            parts = _windows(chosen, name, probe, window_seconds)
        if reason := _unusable(chosen, name, parts):
            fail(name, reason)
            continue
        whole, file = readable(name), name if chosen.root else ""
        content = contents[name] if chosen.root else xxhash.xxh3_128_hexdigest(whole.encode())
        for span, texts in parts.items():
            if texts:
                captions += [Caption(len(items), text) for text in texts]
            if span:
                items.append(Item(part_id(whole, *span), file, content, True, *span))
            else:
                items.append(Item(whole, file, content, probe.video))
    if not items:
        raise UserError(_nothing_left(chosen, failures))
    return Domain(
        {"": chosen.root} if chosen.root else {},
        items,
        captions,
        failures,
        {why: ids for why, ids in left_out.items() if ids},
    )


def _examine(
    chosen: Shortlist, window_seconds: float | None, fingerprints: Fingerprints
) -> tuple[dict[str, str], dict[str, Probe | Failure]]:
    """Each file's hash, and what it is wherever its suffix does not say enough."""
    contents: dict[str, str] = {}
    probes: dict[str, Probe | Failure] = {}
    if chosen.root is None:
        return contents, probes
    stamps = {}
    for name in chosen.names:
        if (stamp := chosen.listing.files.get(name)) and stamp.size:
            stamps[name] = stamp
        else:
            probes[name] = Failure(chosen.listing.unreadable.get(name, "the file is empty"), transient=True)
    for name, content in fingerprints.contents(chosen.root, stamps).items():
        if isinstance(content, Failure):
            probes[name] = content
        else:
            contents[name] = content

    def needs_probe(name: str) -> bool:
        if suffix(name) not in VIDEO_SUFFIXES:
            return suffix(name) in ANIMATED_SUFFIXES
        return any(entry.span for entry in chosen.captions[name]) if chosen.captions else window_seconds != 0

    doubtful = {name: content for name, content in contents.items() if needs_probe(name)}
    return contents, probes | fingerprints.probes(chosen.root, doubtful)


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
        return f"Nothing in the {chosen.key} can be used: {len(failures):,} failed. {name}: {reason}."
    return (
        "The times in `source.captions` all lie outside their videos. If the videos are already cut to "
        "those times, set `source.timed: false`."
    )
