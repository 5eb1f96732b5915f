"""The part of a source that an image-text model adapts from, drawn before any file is opened.

Such a model needs few pairs, and its hubness bank needs captions but no pictures. The draw goes by the
captions' text, so it is the same whatever the files are called, and mostly stays as a source grows.
"""

from collections import Counter
from typing import NamedTuple

from acp_retrieval.features.decoding.formats import VIDEO_SUFFIXES
from acp_retrieval.features.files import digest
from acp_retrieval.pipeline.catalogue.captions.entries import Entry, Span
from acp_retrieval.pipeline.catalogue.files.listing import suffix
from acp_retrieval.pipeline.catalogue.items import Drawn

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
            room -= _PICTURES_PER_VIDEO if suffix(name) in VIDEO_SUFFIXES else 1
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
    videos = sum(suffix(name) in VIDEO_SUFFIXES for name, _ in chosen)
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
