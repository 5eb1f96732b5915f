"""A large gallery at one byte a value, for a first pass that bounds every item's score from above.

A row is v = centre + scale·code + e, and a query is q = step·digits + f, where the code and the digits are
8-bit. So q·v = q·centre + step·scale·(digits·code) + q·e + f·(scale·code), and by Cauchy–Schwarz the last
two terms are at most |q||e| + |f||scale·code|. The bound is never too low, so no hit can be missed.
Both are rotated first, which keeps their product and evens out the few huge values that a text has.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from pathlib import Path

import numkong
import numpy as np

from acp_retrieval.features.decoding.pool import usable_cores
from acp_retrieval.models.arrays import spaced
from acp_retrieval.models.scoring import Gallery, offsets_of, runs

WORTHWHILE_VALUES = 1 << 27  # half a gigabyte of float32, below which an exact scan is quick

_ROWS_PER_BLOCK = 1 << 10  # while coding
_ROWS_PER_TASK = 1 << 16  # while searching
_CENTRE_SAMPLE = 4096
_ROUNDING = 1e-5  # of float32 sums, relative to the query's length
_HADAMARD = reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * 6) / 8  # 64 by 64, orthogonal


@dataclass(frozen=True)
class Codes:
    """One segment's codes: one for each frame, and one for each item that has no frames."""

    frame_counts: np.ndarray  # (N,)
    centre: np.ndarray  # (M,)
    values: np.ndarray  # (R, M rounded up to a multiple of 64) int8
    terms: np.ndarray  # (R, 4): scale, |e|, |scale·code| and the row's bias

    @cached_property
    def starts(self) -> np.ndarray:
        """Each item's first code (N,)."""
        return offsets_of(self.frame_counts.clip(min=1))[:-1]


def code_files(model: str) -> dict[str, str]:
    """The files of a model's codes, by the name that `coded_blocks` gives each array."""
    return {field: f"{Path(model).stem}-code-{field}.npy" for field in ("centre", "values", "terms", "sums")}


def upper_bounds(segments: list[Codes], query: np.ndarray, gate: float) -> np.ndarray:
    """The most that each position can score for `query` (M,), which takes `gate` times the bias."""
    rotated = _rotate(query[None])
    digits, (step,) = _quantise(rotated)
    length, rest = np.linalg.norm(query), np.linalg.norm(rotated - step * digits)
    weights = np.array([0, length, rest, -gate], np.float32)

    def bound(codes: Codes, start: int) -> np.ndarray:
        values, terms = (array[start : start + _ROWS_PER_TASK] for array in (codes.values, codes.terms))
        dots = np.asarray(numkong.cdist(digits, values, metric="dot", out_dtype="float32"))[0]
        return dots * terms[:, 0] * step + terms @ weights + (query @ codes.centre + _ROUNDING * length)

    def of_items(codes: Codes, tasks: Iterator[np.ndarray]) -> np.ndarray:
        rows = np.concatenate(list(tasks))
        return rows if len(rows) == len(codes.frame_counts) else np.maximum.reduceat(rows, codes.starts)

    with ThreadPoolExecutor(usable_cores()) as threads:
        tasks = [threads.map(partial(bound, c), range(0, len(c.values), _ROWS_PER_TASK)) for c in segments]
        return np.concatenate(list(map(of_items, segments, tasks, strict=True)))


def _scored_rows(gallery: Gallery) -> tuple[np.ndarray, np.ndarray]:
    """The rows (R, M) that items are scored from, with their biases (R,): frames, or else the item's own."""
    if not len(gallery.frames):
        return gallery.rows, gallery.bias
    plain = np.flatnonzero(np.diff(gallery.offsets) == 0)
    places = gallery.offsets[plain]
    return (
        np.insert(gallery.frames, places, gallery.rows[plain], axis=0),
        np.insert(gallery.frame_bias, places, gallery.bias[plain]),
    )


def coded_blocks(gallery: Gallery) -> Iterator[dict[str, np.ndarray]]:
    """Yield the arrays of the gallery's codes, by name, a block of items at a time."""
    centre = gallery.rows[spaced(len(gallery), _CENTRE_SAMPLE)].mean(axis=0)
    yield {"centre": centre}
    for items in runs(np.diff(gallery.offsets).clip(min=1), _ROWS_PER_BLOCK):
        taken = gallery.take(items)
        rows, bias = _scored_rows(taken)
        centred = _rotate(rows - centre)
        values, scales = _quantise(centred)
        coded = values * scales[:, None]
        terms = np.column_stack([scales, _lengths(centred - coded), _lengths(coded), bias])
        yield {"values": values, "terms": terms.astype(np.float32), "sums": row_sums(taken)}


def _rotate(rows: np.ndarray) -> np.ndarray:
    """Rotate each run of 64 columns by itself, for a fraction of the cost of rotating all together."""
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % len(_HADAMARD))))
    return (padded.reshape(-1, len(_HADAMARD)) @ _HADAMARD).reshape(padded.shape)


def _quantise(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """8-bit values (n, M), and the scale (n,) of each row."""
    scales = np.abs(rows).max(axis=1).clip(min=1e-12) / 127
    return np.rint(rows / scales[:, None]).astype(np.int8), scales


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def row_sums(gallery: Gallery) -> np.ndarray:
    """A checksum (N,) of each item's row and frames, so that a search can verify the few that it reads."""
    own, frames = (
        rows.view(np.uint32).sum(axis=1, dtype=np.uint32) for rows in (gallery.rows, gallery.frames)
    )
    return own + np.diff(offsets_of(frames)[gallery.offsets]).astype(np.uint32)
