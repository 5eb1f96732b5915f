"""Writes an index. It links the segments of an earlier index, and embeds only the items that those lack."""

import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from operator import attrgetter
from pathlib import Path
from typing import cast
from urllib.parse import quote

import numpy as np
import orjson
from safetensors.numpy import load
from threadpoolctl import threadpool_limits
from xxhash import xxh3_64_intdigest

from acp_retrieval.features.decoding.pool import usable_cores
from acp_retrieval.features.files import digest
from acp_retrieval.models.keels import Keels, keel_cosines
from acp_retrieval.models.retriever import load_retriever
from acp_retrieval.models.scoring import Gallery, offsets_of, runs
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.engine.cache import OpenFile, Output, link_files, newest_first, open_output
from acp_retrieval.pipeline.extraction.vectors import BLOCK_ITEMS, Vectors
from acp_retrieval.pipeline.search import codes
from acp_retrieval.pipeline.search.index import COLUMNS, ITEMS, KEELS, MODEL, UNADAPTED, Card
from acp_retrieval.pipeline.search.segments import (
    FRAME_COUNTS,
    FRAME_TIMES,
    KEEL,
    KEEL_COSINE,
    KEYS,
    POSITIONS,
    ArrayFile,
    Arrays,
    Segments,
    gallery_files,
    segment_file,
    write_arrays,
)

VERSION = 4  # raise it when a change to the code moves an index's arrays
MAX_SEGMENTS = 4  # a searcher holds each one's files open, and some systems allow a process only 256

_ROWS_PER_TASK = 256


@dataclass(frozen=True)
class IndexBuilder:
    """The inputs of one index: a trained `model` with its `card`, and `items` with their features."""

    model: Output
    card: Card
    vectors: Vectors
    items: list[Item]

    @property
    def fingerprint(self) -> list[int]:
        """Hashes of the items and of their features, for the stage's key."""
        return [xxh3_64_intdigest(self._table), xxh3_64_intdigest(self._keys.data)]

    def write(self, folder: Path, earlier_in: Path | None, progress: Callable[[float, float], None]) -> None:
        """Fill the empty `folder`. The indexes in `earlier_in` save work, and change no result."""
        for file in self.model.checksums:
            shutil.copyfile(self.model.verified(file), folder / file)
        (folder / ITEMS).write_bytes(self._table)
        embedder = _Embedder(self.model, self.card, self.vectors)
        sizes = 1 + self.vectors.frame_counts(self._experts, self.items)
        coded = sizes.sum() * embedder.width >= codes.WORTHWHILE_VALUES
        files = embedder.files + list(codes.code_files(MODEL).values()) * bool(coded)

        distinct, firsts, copy_of = np.unique(self._keys, return_index=True, return_inverse=True)
        earlier = _earlier_index(earlier_in, self.model) if earlier_in else None
        kept = _kept_segments(earlier, files, distinct) if earlier else {}
        positions, used = np.full(len(distinct), -1), 0
        for places in kept.values():
            positions[places[places >= 0]] = used + np.flatnonzero(places >= 0)
            used += len(places)
        if earlier:
            names = {
                segment_file(old, f): segment_file(new, f) for new, old in enumerate(kept) for f in files
            }
            link_files(earlier.output, names, folder)

        new = np.sort(firsts[positions < 0])  # in order of name, as the store's shards are
        positions[copy_of[new]] = used + np.arange(len(new))
        write_arrays(folder, 0, [{POSITIONS: positions[copy_of]}])

        def blocks() -> Iterator[Arrays]:
            yield {KEYS: self._keys[new]}
            for block in runs(sizes[new], BLOCK_ITEMS):
                progress(int(block[0]), len(new))
                yield from embedder.embed([self.items[row] for row in new[block]], sizes[new[block]])

        if len(new):
            write_arrays(folder, len(kept), blocks())
            if coded:
                _write_codes(folder, len(kept))
        progress(len(self.items), len(self.items))

    @property
    def _experts(self) -> list[str]:
        return list(dict(self.card.encoder_experts + self.card.keel_experts))

    @cached_property
    def _keys(self) -> np.ndarray:
        """A hash (N,) of each item's content and features, and of the model. A name plays no part."""
        seed = int(digest(VERSION, self.model.fingerprint)[:16], 16)
        identities = self.vectors.identities(self._experts, self.items)
        return np.fromiter(map(xxh3_64_intdigest, identities.tolist(), repeat(seed)), np.uint64)

    @cached_property
    def _table(self) -> bytes:
        """items.json, with each field as one list, which loads much faster than a million records."""
        columns = {name: list(map(attrgetter(name), self.items)) for name in COLUMNS}
        pairs = zip(columns["id"], columns["file"], strict=True)
        columns["file"] = [None if file == name else _quoted(file) for name, file in pairs]
        return orjson.dumps(columns)


def _quoted(file: str) -> str:
    """Percent-encode a file's name where need be, because JSON cannot hold one that is not UTF-8."""
    return file if file.isascii() and "%" not in file else quote(os.fsencode(file))


def _earlier_index(parent: Path, model: Output) -> Segments | None:
    """The newest index in `parent` that was made with the same model."""
    for output in filter(None, map(open_output, newest_first(parent))):
        if KEYS in output.checksums and output.checksums[MODEL] == model.checksums[MODEL]:
            return Segments(output)
    return None


def _kept_segments(earlier: Segments, files: list[str], keys: np.ndarray) -> dict[int, np.ndarray]:
    """Choose the segments to link. Each maps to its rows' places in the sorted `keys`, or −1 if unused.

    The items of the others are embedded again, which merges them into the new segment. That happens to a
    segment that is damaged or mostly unused, and to the smallest ones when there would be too many.
    """
    kept, live = {}, {}
    for segment in earlier.numbers:
        names = [segment_file(segment, file) for file in files]
        if all(earlier.has(name) and earlier.output.presumed_intact(name) for name in names):
            places = _places(earlier.array(segment, KEYS), keys)
            if 2 * (used := np.count_nonzero(places >= 0)) >= len(places):
                kept[segment], live[segment] = places, used
    new = len(keys) - sum(live.values())
    if new and len(kept) >= MAX_SEGMENTS:
        for segment in sorted(kept, key=live.__getitem__):
            if len(kept) >= MAX_SEGMENTS or live[segment] <= new:
                new += live[segment]
                del kept[segment]
    return kept


def _places(wanted: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Where each of `wanted` (n,) is in the sorted `keys`, or −1."""
    order, places = np.argsort(wanted), np.empty(len(wanted), np.int64)
    places[order] = np.searchsorted(keys, wanted[order]).clip(max=len(keys) - 1)  # far quicker in order
    return np.where(keys[places] == wanted, places, -1)


def _write_codes(folder: Path, segment: int) -> None:
    def opened(file: str) -> ArrayFile:
        return ArrayFile(OpenFile(folder / segment_file(segment, file)))

    files, names = gallery_files(MODEL), codes.code_files(MODEL)
    rows, frames = (cast(np.ndarray, opened(files[field])) for field in ("rows", "frames"))
    bias, frame_bias, counts = (
        opened(f).mapped() for f in (files["bias"], files["frame_bias"], FRAME_COUNTS)
    )
    blocks = codes.coded_blocks(Gallery(rows, bias, frames, frame_bias, offsets_of(counts)))
    write_arrays(folder, segment, ({names[key]: array for key, array in block.items()} for block in blocks))


class _Embedder:
    """Computes a segment's arrays, which are `files`, from the items' features."""

    def __init__(self, model: Output, card: Card, vectors: Vectors) -> None:
        self._card, self._vectors = card, vectors
        self._keels = Keels(**load(model.read(KEELS)))
        self._models = {file: load_retriever(model.verified(file)) for file in (MODEL, UNADAPTED)}
        if self._models[MODEL].shares_gallery(self._models[UNADAPTED]):
            del self._models[UNADAPTED]
        self.width = self._models[MODEL].width
        self.files = [file for name in self._models for file in gallery_files(name).values()]
        self.files += [KEYS, FRAME_COUNTS, FRAME_TIMES, KEEL, KEEL_COSINE]

    def embed(self, items: list[Item], sizes: np.ndarray) -> list[Arrays]:
        """The arrays of `items`, in several parts. The items have `sizes` (n,) vectors each."""
        card, widths = self._card, dict(self._card.encoder_experts)
        visual, frames = self._vectors.joined(widths, items), self._vectors.frames(widths, items)
        same = card.keel_experts == card.encoder_experts
        for_keels = visual if same else self._vectors.joined(dict(card.keel_experts), items)
        offsets = offsets_of(frames.counts)

        def embed_part(part: np.ndarray) -> Arrays:
            own, counts = slice(offsets[part[0]], offsets[part[-1] + 1]), frames.counts[part]
            cosines = keel_cosines(self._keels, for_keels[part])
            found = {KEEL: cosines.argmax(axis=1), KEEL_COSINE: cosines.max(axis=1)}
            for name, model in self._models.items():
                gallery = model.embed_gallery(visual[part], frames.vectors[own], counts)
                found |= {file: getattr(gallery, field) for field, file in gallery_files(name).items()}
            return found | {FRAME_COUNTS: counts, FRAME_TIMES: frames.times[own]}

        # With a part to a core, all stay busy between products, and their number moves no bit.
        with threadpool_limits(1, user_api="blas"), ThreadPoolExecutor(usable_cores()) as threads:
            return list(threads.map(embed_part, runs(sizes, _ROWS_PER_TASK)))
