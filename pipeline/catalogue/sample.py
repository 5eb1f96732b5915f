"""The parts of a domain that are learnt from: the draw from a source, and the rows that training sees.

An image-text model needs few pairs, and its hubness bank needs captions but no pictures. `draw_source`
chooses them by the captions' text before any file is opened, so the draw is the same whatever the files are
called, and mostly stays as a source grows.

Clustering and training see distinct items in order of content hash, `train.max_items` at most. That is a
random draw which is the same every time, and which renaming or copying a file does not change.
"""

from collections import Counter
from itertools import groupby
from typing import NamedTuple

import numpy as np

from acp_retrieval.features.decoding.formats import VIDEO_SUFFIXES, suffix_of
from acp_retrieval.features.files import digest
from acp_retrieval.pipeline.captions.entries import Entry, Span
from acp_retrieval.pipeline.catalogue.items import Domain, Drawn, Item

CAPTIONS = 4000
PICTURES = 400
_PICTURES_PER_VIDEO = 4


class Draw(NamedTuple):
    paired: dict[str, list[Entry]]  # by file name
    unpaired: list[str]  # captions that are used without their files
    counts: Drawn


def draw_source(captions: dict[str, list[Entry]]) -> Draw | None:
    """`captions` are by file name. None for a source within both limits, which is used whole."""
    chosen: set[tuple[str, Span | None]] = set()
    kept: dict[str, set[Entry]] = {}
    unpaired: list[str] = []
    room = PICTURES
    for position, (name, entry) in enumerate(_shuffled(captions)):
        new = room > 0 and (name, entry.span) not in chosen
        if new:
            chosen.add((name, entry.span))
            room -= _PICTURES_PER_VIDEO if suffix_of(name) in VIDEO_SUFFIXES else 1
        if new or (position < CAPTIONS and (name, entry.span) in chosen):
            kept.setdefault(name, set()).add(entry)
        elif position < CAPTIONS:
            unpaired.append(entry.text)
        elif room <= 0:
            break
    paired = {
        name: [each for each in captions[name] if each in kept[name]] for name in captions if name in kept
    }
    used, total = (sum(map(len, some.values())) for some in (paired, captions))
    videos = sum(suffix_of(name) in VIDEO_SUFFIXES for name, _ in chosen)
    counts = Drawn(len(chosen) - videos, videos, used + len(unpaired), len(captions), total)
    return Draw(paired, unpaired, counts) if used < total else None


def _shuffled(captions: dict[str, list[Entry]]) -> list[tuple[str, Entry]]:
    """In order of hash, but every text comes once before any comes twice, as class labels would."""
    pairs = [(name, entry) for name, entries in captions.items() for entry in entries]
    seen: Counter[str] = Counter()
    ranks = []
    for _, entry in pairs:
        seen[entry.text] += 1
        ranks.append((seen[entry.text], digest(entry.text)))
    return [pairs[row] for row in sorted(range(len(pairs)), key=ranks.__getitem__)]


class Pairs(NamedTuple):
    texts: list[str]
    owners: np.ndarray  # (C,) each text's row of `items`, or -1 for one that has none
    items: list[Item]


def draw_items(items: list[Item], limit: int) -> list[Item]:
    # Keys are spread evenly, so a bound spares sorting most of a large domain.
    bound = f"{min(0xFFFF, 0x14000 * limit // max(len(items), 1) + 1):04x}"
    by_key = _by_key([item for item in items if item.key < bound])
    if len(by_key) < limit:
        by_key = _by_key(items)
    return [by_key[key] for key in sorted(by_key)[:limit]]


def draw_pairs(source: Domain, limit: int) -> Pairs:
    """Their items are those of `draw_items`."""
    keys = [item.key for item in source.items]
    pairs = sorted({(keys[row], digest(text), text) for row, text in source.captions})
    if len(pairs) > limit:
        pairs = _spread_over_items(pairs, limit)
    rows = {key: row for row, key in enumerate(dict.fromkeys(pair[0] for pair in pairs))}
    by_key = _by_key(source.items)
    unpaired = source.unpaired[: limit - len(pairs)]
    owners = np.array([rows[pair[0]] for pair in pairs] + [-1] * len(unpaired), np.int64)
    return Pairs([text for *_, text in pairs] + unpaired, owners, [by_key[key] for key in rows])


def _by_key(items: list[Item]) -> dict[str, Item]:
    return {item.key: item for item in reversed(items)}


def _spread_over_items(pairs: list[tuple[str, str, str]], limit: int) -> list[tuple[str, str, str]]:
    """Take every item's first caption before any item's second."""
    turns = [turn for _, own in groupby(pairs, lambda pair: pair[0]) for turn, _ in enumerate(own)]
    return [pairs[row] for row in np.sort(np.argsort(turns, kind="stable")[:limit])]
