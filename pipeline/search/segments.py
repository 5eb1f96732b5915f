"""The arrays of an index, which are cut into immutable segments so that a later index can link to them.

Every array has one .npy file in each segment. An item's *position* is its row in the segments laid end to
end. Identical files share a position, and the position of a deleted file is left unused.
"""

import io
import mmap
import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import count, pairwise, takewhile
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO, cast

import numpy as np

from acp_retrieval.models.scoring import Gallery, as_slice, offsets_of
from acp_retrieval.pipeline.engine.cache import OpenFile, Output
from acp_retrieval.pipeline.migrations import absent_array

POSITIONS = "positions.npy"  # of the whole index; the other files are of each segment
KEYS = "keys.npy"
FRAME_COUNTS, FRAME_TIMES = "frame-counts.npy", "frame-times.npy"
KEEL, KEEL_COSINE = "keel.npy", "keel-cosine.npy"

_GALLERY = {"rows": "embeddings", "bias": "bias", "frames": "frames", "frame_bias": "frame-bias"}
_HEADER_BYTES = 4096
_MAPPED_ROWS = 1024  # a longer run of rows is mapped, and not copied

Arrays = dict[str, np.ndarray]  # by file


def gallery_files(model: str) -> dict[str, str]:
    """The files that belong to a model's file, by the field of `Gallery` that each holds."""
    return {field: f"{Path(model).stem}-{name}.npy" for field, name in _GALLERY.items()}


def segment_file(segment: int, file: str) -> str:
    return f"{segment}-{file}" if segment else file


def write_arrays(folder: Path, segment: int, blocks: Iterable[Arrays]) -> None:
    """Append each block's arrays to their files. Writing through a memory map would crash on a full disk."""
    with ExitStack() as stack:
        files: dict[str, BinaryIO] = {}
        headers: dict[str, dict[str, Any]] = {}
        for block in blocks:
            for name, array in block.items():
                if name not in files:
                    files[name] = stack.enter_context((folder / segment_file(segment, name)).open("xb"))
                    shape = (0, *array.shape[1:])
                    headers[name] = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(files[name], headers[name])
                files[name].write(np.ascontiguousarray(array).reshape(-1).data)
                headers[name]["shape"] = (headers[name]["shape"][0] + len(array), *array.shape[1:])
        for name, file in files.items():
            file.seek(0)  # NumPy leaves room in a header for the first dimension to grow
            np.lib.format.write_array_header_1_0(file, headers[name])


class ArrayFile:
    """A .npy file whose rows are read on demand. They take memory only while the caller holds them."""

    def __init__(self, file: OpenFile) -> None:
        header = io.BytesIO(os.pread(file.descriptor, _HEADER_BYTES, 0))
        np.lib.format.read_magic(header)
        self.shape, _, self.dtype = np.lib.format.read_array_header_1_0(header)
        self._file, self._start = file, header.tell()
        self._row_bytes = int(np.prod(self.shape[1:])) * self.dtype.itemsize
        if os.fstat(file.descriptor).st_size != self._start + len(self) * self._row_bytes:
            raise ValueError("The file's size does not match its header.")

    def __len__(self) -> int:
        return self.shape[0]

    def mapped(self) -> np.ndarray:
        """A new memory map of the whole array. Its pages are given back when its last view is dropped."""
        pages = mmap.mmap(self._file.descriptor, 0, access=mmap.ACCESS_READ)
        return np.ndarray(self.shape, self.dtype, pages, self._start)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        """Map a long slice, and read other `rows` (n,), as a map would make their neighbours resident too."""
        if isinstance(rows, slice) and rows.stop - rows.start > _MAPPED_ROWS:
            return self.mapped()[rows]
        rows = np.r_[rows]
        edges = np.flatnonzero(np.diff(rows, prepend=-2, append=-2) != 1).tolist() if len(rows) else []
        found = np.zeros((len(rows), *self.shape[1:]), self.dtype)
        offsets = (self._start + rows * self._row_bytes).tolist()
        for start, stop in pairwise(edges):
            os.preadv(self._file.descriptor, [found[start:stop].data], offsets[start])
        return found


class Stacked:
    """Several arrays (n, M), indexed as if they were concatenated."""

    def __init__(self, parts: list[np.ndarray]) -> None:
        self._parts, self._starts = parts, offsets_of(np.array([len(part) for part in parts]))
        self.shape = (int(self._starts[-1]), parts[0].shape[1])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        rows = np.r_[rows]
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        if len(parts := np.flatnonzero(np.bincount(owners))) == 1:
            return self._parts[parts[0]][as_slice(rows - self._starts[parts[0]])]
        found = np.empty((len(rows), self.shape[1]), np.float32)
        for part in parts:
            found[owners == part] = self._parts[part][rows[owners == part] - self._starts[part]]
        return found


def joined_gallery(parts: list[Gallery]) -> Gallery:
    """Lay segments end to end, without reading their rows or frames."""
    if len(parts) == 1:
        return parts[0]
    return Gallery(
        cast(np.ndarray, Stacked([part.rows for part in parts])),
        np.concatenate([part.bias for part in parts]),
        cast(np.ndarray, Stacked([part.frames for part in parts])),
        np.concatenate([part.frame_bias for part in parts]),
        offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
    )


class Segments:
    """Reads the arrays of one index. Each file is verified once, when it is first used.

    With `resident`, embeddings stay in memory once they have been read, which suits a searcher.
    """

    def __init__(self, output: Output, resident: bool = False) -> None:
        self.output, self.resident = output, resident
        self.numbers = list(takewhile(lambda n: segment_file(n, KEEL) in output.checksums, count()))
        self._mapped: dict[str, np.ndarray] = {}

    @cached_property
    def positions(self) -> np.ndarray:
        """Each item's position (N,)."""
        return self.array(0, POSITIONS)

    def has(self, file: str) -> bool:
        return file in self.output.checksums

    def array(self, segment: int, file: str) -> np.ndarray:
        """One segment's array, verified and mapped. Pages that are used stay resident."""
        name = segment_file(segment, file)
        if not self.has(name):
            return absent_array(name, self.output.checksums, lambda other: self.array(0, other))
        if name not in self._mapped:
            self.output.verified(name)
            self._mapped[name] = ArrayFile(self.output.open(name)).mapped()
        return self._mapped[name]

    def joined(self, file: str) -> np.ndarray:
        """A small array of all the segments, verified."""
        parts = [self.array(segment, file) for segment in self.numbers]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def gallery(self, segment: int, files: dict[str, str], *, verify: bool) -> Gallery:
        """One segment's `gallery_files`. Its rows and frames are read only where they are indexed."""
        rows, frames = (self._on_demand(segment, files[field], verify) for field in ("rows", "frames"))
        bias, frame_bias = (self.array(segment, files[field]) for field in ("bias", "frame_bias"))
        return Gallery(rows, bias, frames, frame_bias, offsets_of(self.array(segment, FRAME_COUNTS)))

    def _on_demand(self, segment: int, file: str, verify: bool) -> np.ndarray:
        name = segment_file(segment, file)
        if verify:
            self.array(segment, file)
        with suppress(OSError, ValueError, SyntaxError, TokenError):
            part = ArrayFile(self.output.open(name))
            return part.mapped() if self.resident else cast(np.ndarray, part)
        return self.array(segment, file)  # which says what is wrong with the file
