"""The unit of extraction. One function runs a shard, in this process or on a Dask worker."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from acp_retrieval.features import encode
from acp_retrieval.features.decoding.pieces import Failure, Piece, Sampling
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.frames import Frames, PieceVectors
from acp_retrieval.features.kernels.machine import Machine
from acp_retrieval.features.store import write_shard
from acp_retrieval.pipeline.collections.stamps import CHANGED, Stamp, Watch

# A shard closes at either size: about ten seconds' work for two recent cores.
SHARD_GFLOPS = 8000
SHARD_PIECES = 512
SHARD_TEXTS = 8192
# Slow machines and heavy files still lose little to a crash, because rows are written this often.
SAVE_SECONDS = 30

Tick = Callable[[float], None]  # told the cost of each piece of work that is done


class MediaJob(NamedTuple):
    piece: Piece
    content: str
    stamp: Stamp | None  # while the file has it, it has that content
    keys: tuple[str, ...]  # one row key for each of the shard's experts
    cost: float


class TextJob(NamedTuple):
    text: str
    key: str
    cost: float


@dataclass(frozen=True)
class Shard:
    """Pieces of media, or else texts, that need the same experts."""

    index: int
    store: Path
    experts: tuple[Expert, ...]
    precision: str
    device: str
    sampling: Sampling
    media: tuple[MediaJob, ...] = ()
    texts: tuple[TextJob, ...] = ()

    @property
    def cost(self) -> float:
        return sum(job.cost for job in self.media) + sum(job.cost for job in self.texts)


@dataclass(frozen=True)
class ShardResult:
    """The rows are in the store, so only the failures come back, by position in `Shard.media`."""

    index: int
    failures: dict[int, Failure]
    machine: Machine  # as it was at the end of the shard


def cut[Work: (MediaJob, TextJob)](jobs: Iterable[Work], most: int) -> Iterator[tuple[Work, ...]]:
    """Group jobs in order. The first groups are small, so that something can soon be searched."""
    group: list[Work] = []
    cost, enough = 0.0, SHARD_GFLOPS / 16
    for job in jobs:
        group.append(job)
        cost += job.cost
        if cost >= enough or len(group) == most:
            yield tuple(group)
            group, cost, enough = [], 0.0, min(2 * enough, SHARD_GFLOPS)
    if group:
        yield tuple(group)


def extract_shard(shard: Shard, tick: Tick | None = None) -> ShardResult:
    """Encode a shard and write its rows to the store. Safe to repeat."""
    from acp_retrieval.features.kernels.onednn import retrying

    encode.fetch(shard.experts)
    extract = _extract_media if shard.media else _extract_texts
    failures = retrying(lambda: extract(shard, tick or (lambda cost: None)))
    return ShardResult(shard.index, failures, encode.machine(shard.device))


def _extract_texts(shard: Shard, tick: Tick) -> dict[int, Failure]:
    (encoder,) = shard.experts
    vectors = encode.encode_texts([job.text for job in shard.texts], encoder, shard.precision, shard.device)
    _write(shard, encoder, [job.key for job in shard.texts], vectors)
    tick(shard.cost)
    return {}


def _extract_media(shard: Shard, tick: Tick) -> dict[int, Failure]:
    failures: dict[int, Failure] = {}
    unsaved: list[tuple[MediaJob, PieceVectors]] = []
    saved_at = time.monotonic()
    watches = {file: Watch(file) for file in {job.piece.file for job in shard.media}}
    pieces = [replace(job.piece, file=watches[job.piece.file].file) for job in shard.media]
    results = encode.encode_media(pieces, shard.experts, shard.sampling, shard.precision, shard.device)
    for position, (job, result) in enumerate(zip(shard.media, results, strict=True)):
        if not watches[job.piece.file].held(job.content, job.stamp):
            failures[position] = CHANGED
        elif isinstance(result, Failure):
            failures[position] = result
        elif not all(np.isfinite(vector).all() for vector in result.values()):
            failures[position] = Failure("its features hold NaN; try `precision: float32`", transient=True)
        else:
            unsaved.append((job, result))
        if unsaved and (position == len(pieces) - 1 or time.monotonic() - saved_at > SAVE_SECONDS):
            for column, expert in enumerate(shard.experts):
                vectors = np.stack([rows[expert.name] for _, rows in unsaved])
                frames = Frames.concatenate([rows.frames[expert.name] for _, rows in unsaved])
                _write(shard, expert, [done.keys[column] for done, _ in unsaved], vectors, frames)
            unsaved, saved_at = [], time.monotonic()
        tick(job.cost)
    return failures


def _write(
    shard: Shard, expert: Expert, keys: list[str], vectors: np.ndarray, frames: Frames | None = None
) -> None:
    precision = encode.resolve_precision(expert, shard.precision, shard.device)
    write_shard(shard.store, expert.spec(), precision, keys, vectors, encode.provenance(expert), frames)
