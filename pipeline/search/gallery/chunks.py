"""Runs of items that are embedded together, so that a new index can copy those that an earlier one holds.

A matrix product's last bit depends on the rows around it. Only a whole unchanged chunk is therefore sure to
come out as it did, and where a chunk ends depends on its last item alone, so a new file changes one chunk.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from acp_retrieval.models.scoring import offsets_of
from acp_retrieval.pipeline.engine.cache import Output, open_output
from acp_retrieval.pipeline.search.gallery.arrays import FRAME_COUNTS, Arrays, is_by_frame, mapped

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
