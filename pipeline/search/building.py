"""Writing an index: every item and frame is embedded, unless an earlier index holds it already."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from threadpoolctl import threadpool_limits

from acp_retrieval.features.decoding.pool import usable_cores
from acp_retrieval.features.files import digest
from acp_retrieval.models.keels import Keels, keel_cosines
from acp_retrieval.models.retriever import load_retriever
from acp_retrieval.models.scoring import offsets_of
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.engine.cache import Output, write_json
from acp_retrieval.pipeline.extraction.vectors import BLOCK_ITEMS, Vectors
from acp_retrieval.pipeline.search.card import Card
from acp_retrieval.pipeline.search.gallery import arrays
from acp_retrieval.pipeline.search.gallery.arrays import Arrays
from acp_retrieval.pipeline.search.gallery.chunks import CHUNKS, NO_EARLIER, Chunk, cut_chunks, find_earlier
from acp_retrieval.pipeline.search.gallery.codes import coded_blocks, worth_coding
from acp_retrieval.pipeline.search.index import ITEMS, KEELS, MODEL, MODEL_FILES, UNADAPTED, item_columns
from acp_retrieval.pipeline.search.repeats import find_copies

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
        yield {arrays.COPIES: find_copies(identities)}
        rows_before = offsets_of(rows)
        for _, grouped in groupby(chunks, lambda chunk: rows_before[chunk.start] // BLOCK_ITEMS):
            group = list(grouped)
            progress(group[0].start, len(items))
            fresh = iter(embedder.embed([chunk for chunk in group if chunk not in earlier]))
            yield from (earlier.read(chunk) if chunk in earlier else next(fresh) for chunk in group)

    arrays.write_arrays(folder, blocks())
    _write_codes(folder)
    progress(len(items), len(items))


def _write_codes(folder: Path) -> None:
    gallery = arrays.read_gallery(MODEL, lambda file: arrays.mapped(folder / file))
    if worth_coding(gallery):
        named = (
            {arrays.code_file(MODEL, field): array for field, array in block.items()}
            for block in coded_blocks(gallery)
        )
        arrays.write_arrays(folder, named)


class _Embedder:
    def __init__(self, model: Output, card: Card, vectors: Vectors, items: list[Item]) -> None:
        self._card, self._vectors, self._items = card, vectors, items
        self._keels = Keels(**load_file(model.verified(KEELS)))
        adapted = model.checksums[MODEL] != model.checksums[UNADAPTED]
        self._models = {
            file: load_retriever(model.verified(file)) for file in (MODEL, UNADAPTED)[: 1 + adapted]
        }
        self.files = [file for name in self._models for file in arrays.gallery_files(name).values()]
        self.files += [arrays.FRAME_COUNTS, arrays.FRAME_TIMES, arrays.KEEL, arrays.KEEL_COSINE]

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
            found = {arrays.KEEL: cosines.argmax(axis=1), arrays.KEEL_COSINE: cosines.max(axis=1)}
            for name, model in self._models.items():
                gallery = model.embed_gallery(visual[start:stop], frames.vectors[own], counts)
                found |= {file: getattr(gallery, field) for field, file in arrays.gallery_files(name).items()}
            return found | {arrays.FRAME_COUNTS: counts, arrays.FRAME_TIMES: frames.times[own]}

        edges = offsets_of(np.array([chunk.stop - chunk.start for chunk in chunks]))
        # With a chunk to a core, all stay busy between products, and their number moves no bit.
        with threadpool_limits(1, user_api="blas"), ThreadPoolExecutor(usable_cores()) as threads:
            return list(threads.map(embed_chunk, edges[:-1], edges[1:]))
