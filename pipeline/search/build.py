"""Writing an index: every item and frame is embedded, unless an earlier index holds it already."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash
from safetensors.numpy import load_file
from threadpoolctl import threadpool_limits

from acp_retrieval.features.decoding.pool import usable_cores
from acp_retrieval.features.files import digest
from acp_retrieval.models.keels import Keels, keel_cosines
from acp_retrieval.models.retriever import load_retriever
from acp_retrieval.models.scoring import offsets_of
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.engine.cache import Output, open_output, write_json
from acp_retrieval.pipeline.extraction.vectors import BLOCK_ITEMS, Vectors
from acp_retrieval.pipeline.search import segments
from acp_retrieval.pipeline.search.codes import coded_blocks, worth_coding
from acp_retrieval.pipeline.search.index import (
    ITEMS,
    KEELS,
    MODEL,
    MODEL_FILES,
    UNADAPTED,
    Card,
    item_columns,
)
from acp_retrieval.pipeline.search.repeats import find_copies
from acp_retrieval.pipeline.search.segments import FRAME_COUNTS, Arrays, is_by_frame, mapped

CHUNKS = "chunks.json"

_MEAN_ROWS = 96  # fewer would slow the products, and more would be embedded again for each new file


class Chunk(NamedTuple):
    key: str  # a hash of the model and of the items' features
    start: int
    stop: int


def cut_chunks(ids: Sequence[str], rows: np.ndarray, identities: np.ndarray, model: str) -> list[Chunk]:
    """The items have `rows` (N,) vectors each, and `identities` (N,) that stand for their features."""
    draws = np.fromiter(map(xxhash.xxh3_64_intdigest, map(str.encode, ids)), np.uint64) % _MEAN_ROWS
    edges = np.unique([0, *np.flatnonzero(draws < rows) + 1, len(ids)]).tolist()
    return [
        Chunk(xxhash.xxh3_128_hexdigest(model.encode() + identities[start:stop].tobytes()), start, stop)
        for start, stop in pairwise(edges)
    ]


@dataclass(frozen=True)
class Earlier:
    """The chunks of an earlier index."""

    chunks: dict[str, Chunk]
    arrays: Arrays
    offsets: np.ndarray

    def __contains__(self, chunk: Chunk) -> bool:
        return chunk.key in self.chunks

    def read(self, chunk: Chunk) -> Arrays:
        _, start, stop = self.chunks[chunk.key]
        items, frames = slice(start, stop), slice(self.offsets[start], self.offsets[stop])
        return {file: array[frames if is_by_frame(file) else items] for file, array in self.arrays.items()}


NO_EARLIER = Earlier({}, {}, np.empty(0))


def find_earlier(parent: Path, chunks: Sequence[Chunk], files: Sequence[str]) -> Earlier:
    """The newest index in `parent` that has any of the `chunks`, and whose `files` are intact."""
    keys = {chunk.key for chunk in chunks}
    folders = sorted(parent.glob("*-*"), key=lambda folder: -folder.stat().st_mtime_ns)
    for output in filter(None, map(open_output, folders)):
        held = _listed(output)
        if not keys.isdisjoint(held) and all(map(output.intact, files)):
            arrays = {file: mapped(output.folder / file) for file in files}
            return Earlier(held, arrays, offsets_of(arrays[FRAME_COUNTS]))
    return NO_EARLIER


def _listed(output: Output) -> dict[str, Chunk]:
    if CHUNKS not in output.checksums or not output.intact(CHUNKS):
        return {}
    return {key: Chunk(key, *span) for key, *span in output.json(CHUNKS)}


VERSION = 3  # raise it when a change to the code moves an index's arrays


def write_index(
    folder: Path,
    model: Output,
    card: Card,
    vectors: Vectors,
    items: list[Item],
    earlier_in: Path | None,
    progress: Callable[[float, float], None],
) -> None:
    """Fill the empty `folder`. The indexes in `earlier_in` only save time: the files are the same without."""
    for file in MODEL_FILES:
        shutil.copyfile(model.verified(file), folder / file)
    write_json(folder / ITEMS, item_columns(items))
    names = list(dict(card.encoder_experts + card.keel_experts))
    identities, rows = vectors.identities(names, items), 1 + vectors.frame_counts(names, items)
    chunks = cut_chunks([item.id for item in items], rows, identities, digest(VERSION, model.fingerprint))
    write_json(folder / CHUNKS, list(map(tuple, chunks)))
    embedder = _Embedder(model, card, vectors, items)
    earlier = find_earlier(earlier_in, chunks, embedder.files) if earlier_in else NO_EARLIER

    def blocks() -> Iterator[Arrays]:
        yield {segments.COPIES: find_copies(identities)}
        rows_before = offsets_of(rows)
        for _, grouped in groupby(chunks, lambda chunk: rows_before[chunk.start] // BLOCK_ITEMS):
            group = list(grouped)
            progress(group[0].start, len(items))
            fresh = iter(embedder.embed([chunk for chunk in group if chunk not in earlier]))
            yield from (earlier.read(chunk) if chunk in earlier else next(fresh) for chunk in group)

    segments.write_arrays(folder, blocks())
    _write_codes(folder)
    progress(len(items), len(items))


def _write_codes(folder: Path) -> None:
    gallery = segments.read_gallery(MODEL, lambda file: segments.mapped(folder / file))
    if worth_coding(gallery):
        named = (
            {segments.code_file(MODEL, field): array for field, array in block.items()}
            for block in coded_blocks(gallery)
        )
        segments.write_arrays(folder, named)


class _Embedder:
    def __init__(self, model: Output, card: Card, vectors: Vectors, items: list[Item]) -> None:
        self._card, self._vectors, self._items = card, vectors, items
        self._keels = Keels(**load_file(model.verified(KEELS)))
        adapted = model.checksums[MODEL] != model.checksums[UNADAPTED]
        self._models = {
            file: load_retriever(model.verified(file)) for file in (MODEL, UNADAPTED)[: 1 + adapted]
        }
        self.files = [file for name in self._models for file in segments.gallery_files(name).values()]
        self.files += [segments.FRAME_COUNTS, segments.FRAME_TIMES, segments.KEEL, segments.KEEL_COSINE]

    def embed(self, chunks: Sequence[Chunk]) -> list[Arrays]:
        """The arrays of each chunk. Their features are read together."""
        items = [item for chunk in chunks for item in self._items[chunk.start : chunk.stop]]
        if not items:
            return []
        card, widths = self._card, dict(self._card.encoder_experts)
        visual, frames = self._vectors.joined(widths, items), self._vectors.frames(widths, items)
        same = card.keel_experts == card.encoder_experts
        for_keels = visual if same else self._vectors.joined(dict(card.keel_experts), items)
        offsets = offsets_of(frames.counts)

        def embed_chunk(start: int, stop: int) -> Arrays:
            own, counts = slice(offsets[start], offsets[stop]), frames.counts[start:stop]
            cosines = keel_cosines(self._keels, for_keels[start:stop])
            found = {segments.KEEL: cosines.argmax(axis=1), segments.KEEL_COSINE: cosines.max(axis=1)}
            for name, model in self._models.items():
                gallery = model.embed_gallery(visual[start:stop], frames.vectors[own], counts)
                found |= {
                    file: getattr(gallery, field) for field, file in segments.gallery_files(name).items()
                }
            return found | {segments.FRAME_COUNTS: counts, segments.FRAME_TIMES: frames.times[own]}

        edges = offsets_of(np.array([chunk.stop - chunk.start for chunk in chunks]))
        # With a chunk to a core, all stay busy between products, and their number moves no bit.
        with threadpool_limits(1, user_api="blas"), ThreadPoolExecutor(usable_cores()) as threads:
            return list(threads.map(embed_chunk, edges[:-1], edges[1:]))
