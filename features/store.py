"""The feature store: folders of immutable HDF5 shards, each named by its own checksum.

docs/storage.md describes the format.
"""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import orjson
import xxhash

from acp_retrieval.errors import UserError
from acp_retrieval.features.files import digest, file_digest, write_atomically
from acp_retrieval.features.frames import Frames, frame_rows

FORMAT_VERSION = 2
KEY = np.dtype("S32")
SHARDS = "*/*/*.h5"  # extractor / precision / checksum

Provenance = Mapping[str, str]  # exactly which weights were loaded


def table_name(spec: Mapping[str, Any]) -> str:
    """The folder that holds the rows of one extractor."""
    return re.sub(r"[^\w.-]", "_", spec["name"]) + "-" + digest(spec)[:16]


def write_shard(
    store: Path,
    spec: Mapping[str, Any],
    precision: str,
    keys: Sequence[str] | np.ndarray,
    vectors: np.ndarray,
    provenance: Provenance,
    frames: Frames | None = None,
) -> Path:
    """Add `vectors` (n, D) and their `frames` under `keys` (n,). Writing the same again changes nothing."""
    # Built in memory, because HDF5 cannot close a file cleanly on a full disk.
    image = io.BytesIO()
    with h5py.File(image, "w") as shard:
        shard["keys"] = np.asarray(keys, KEY)
        shard["vectors"] = np.asarray(vectors, np.float32)
        if frames is not None and frames.counts.any():
            shard["frame_counts"] = np.asarray(frames.counts, np.int64)
            shard["frames"] = np.asarray(frames.vectors, np.float32)
            shard["frame_times"] = np.asarray(frames.times, np.float64)
        shard.attrs["format_version"] = FORMAT_VERSION
        shard.attrs["precision"] = precision
        shard.attrs["spec"] = orjson.dumps(spec, option=orjson.OPT_SORT_KEYS).decode()
        shard.attrs["provenance"] = orjson.dumps(provenance, option=orjson.OPT_SORT_KEYS).decode()
    content = image.getvalue()
    path = store / table_name(spec) / precision / f"{xxhash.xxh3_128_hexdigest(content)}.h5"
    write_atomically(path, content)
    return path


@dataclass(frozen=True)
class ShardContents:
    keys: np.ndarray
    width: int
    frame_counts: np.ndarray
    provenance: Provenance
    format_version: int


def inspect_shard(path: Path) -> ShardContents | None:
    """What a shard holds, or None if its bytes no longer match its name."""
    if file_digest(path) != path.stem:
        return None
    with h5py.File(path, locking=False) as shard:
        if shard.attrs["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer acp-retrieval. Upgrade, or set another `store`.")
        rows, width = shard["vectors"].shape
        counts = shard["frame_counts"][:] if "frame_counts" in shard else np.zeros(rows, np.int64)
        provenance = orjson.loads(shard.attrs["provenance"])
        provenance.pop("file", None)  # format 1 named a local checkpoint, whose hash is in the spec
        return ShardContents(shard["keys"][:], width, counts, provenance, int(shard.attrs["format_version"]))


def first_format_origin(
    store: Path, known: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, str]] | None:
    """The spec and provenance of the newest shard of format 1 whose spec has what is `known`."""
    tables = table_name(known).rpartition("-")[0] + "-" + "?" * 16
    for path in _newest_first(store.glob(f"{tables}/*/*.h5")):
        with suppress(OSError, KeyError, ValueError), h5py.File(path, locking=False) as shard:
            spec, provenance = (orjson.loads(shard.attrs[name]) for name in ("spec", "provenance"))
            if shard.attrs["format_version"] == 1 and known.items() <= spec.items():
                provenance.pop("file", None)  # a local checkpoint's name
                return spec, provenance
    return None


def is_shard(path: Path) -> bool:
    """Whether the store named this file. Others that users leave in its folders are never touched."""
    return re.fullmatch(r"[0-9a-f]{32}\.h5", path.name) is not None


def _newest_first(paths: Iterator[Path]) -> list[Path]:
    return sorted(filter(is_shard, paths), key=lambda path: (-path.stat().st_mtime_ns, path.name))


def among(keys: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Whether each of `keys` is in the sorted array `ordered`."""
    return _places(keys, ordered) >= 0


def _places(keys: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Where each of `keys` is in the sorted array `ordered`, or -1."""
    if not len(ordered):
        return np.full(len(keys), -1)
    places = np.minimum(np.searchsorted(ordered, keys), len(ordered) - 1)
    return np.where(ordered[places] == keys, places, -1)


class Table:
    """One extractor's rows in the accepted `precisions`.

    Of equal keys the latest format wins, as it may correct a misread file, then the most exact and newest.
    Given a `provenance`, it sees only the shards that were made with those weights.
    """

    def __init__(
        self,
        store: Path,
        spec: Mapping[str, Any],
        precisions: Sequence[str],
        provenance: Provenance | None = None,
    ) -> None:
        self.folder = store / table_name(spec)
        self.precisions = tuple(precisions)
        self.provenance = provenance
        self._contents: dict[Path, ShardContents] = {}
        self.damaged: list[Path] = []
        self.refresh()

    def refresh(self) -> None:
        """Take in shards written since the last look. Each is verified once; failures go to `damaged`."""
        known, self._contents, self.damaged = self._contents, {}, []
        for precision in self.precisions:
            for path in _newest_first((self.folder / precision).glob("*.h5")):
                if contents := known.get(path) or inspect_shard(path):
                    self._contents[path] = contents
                else:
                    self.damaged.append(path)
        self._paths = [
            path for path, held in self._contents.items() if self.provenance in (None, held.provenance)
        ]
        self._paths.sort(key=lambda path: -self._contents[path].format_version)
        listed = [self._contents[path] for path in self._paths]
        self._starts = np.cumsum([0, *(len(held.keys) for held in listed)])
        self._frame_counts = np.concatenate([np.empty(0, np.int64), *(held.frame_counts for held in listed)])
        self._keys, self._positions = np.unique(
            np.concatenate([np.empty(0, KEY), *(held.keys for held in listed)]), return_index=True
        )

    @property
    def width(self) -> int:
        return self._contents[self._paths[0]].width if self._paths else 0

    def has(self, keys: np.ndarray) -> np.ndarray:
        """Whether each of `keys` (n,) has a row."""
        return among(keys, self._keys)

    def from_first_format(self, keys: np.ndarray) -> np.ndarray:
        """Whether each of `keys` (n,) has a row only in a shard of format 1."""
        first = np.array([self._contents[path].format_version == 1 for path in self._paths], bool)
        held = self.has(keys)
        held[held] = first[self._locate(keys[held])[0]]
        return held

    def read(self, keys: np.ndarray) -> np.ndarray:
        """The rows (n, D) of `keys` (n,). Each shard is opened once."""
        shards, rows = self._locate(keys)
        vectors = np.empty((len(keys), self.width), np.float32)
        for path, wanted in self._by_shard(shards):
            with h5py.File(path, locking=False) as shard:
                vectors[wanted] = _take(shard["vectors"], rows[wanted])
        return vectors

    def frame_counts(self, keys: np.ndarray) -> np.ndarray:
        """How many frames each of `keys` (n,) has. No shard is opened."""
        shards, rows = self._locate(keys)
        return self._frame_counts[self._starts[shards] + rows]

    def read_frames(self, keys: np.ndarray) -> Frames:
        """The frames of `keys` (n,), in that order. Texts and pictures without crops have none."""
        shards, rows = self._locate(keys)
        counts = self._frame_counts[self._starts[shards] + rows]
        vectors, times = np.empty((counts.sum(), self.width), np.float32), np.empty(counts.sum())
        for path, wanted in self._by_shard(shards):
            if counts[wanted].any():
                stored = frame_rows(self._contents[path].frame_counts, rows[wanted])
                placed = frame_rows(counts, wanted)
                with h5py.File(path, locking=False) as shard:
                    vectors[placed] = _take(shard["frames"], stored)
                    times[placed] = _take(shard["frame_times"], stored)
        return Frames(vectors, times, counts)

    def shards(self, keys: np.ndarray) -> list[Path]:
        """The files that `read` would open."""
        return [self._paths[shard] for shard in np.unique(self._locate(keys)[0])]

    def origins(self, keys: np.ndarray) -> np.ndarray:
        """A hash (n,) of the extractor, precision, weights and format of the row of each of `keys` (n,)."""
        shards = ((path.parent.name, self._contents[path]) for path in self._paths)
        origins = [
            digest(self.folder.name, name, held.provenance, held.format_version) for name, held in shards
        ]
        return np.array(origins, "S16")[self._locate(keys)[0]]

    def fingerprint(self, keys: np.ndarray) -> str:
        """A hash that changes when `read` would give other rows, however they are spread over shards."""
        return xxhash.xxh3_128_hexdigest(keys.tobytes() + self.origins(keys).tobytes())

    def _by_shard(self, shards: np.ndarray) -> Iterator[tuple[Path, np.ndarray]]:
        """Each file among `shards` (n,), with the positions at which it occurs."""
        order = np.argsort(shards, kind="stable")
        for wanted in np.split(order, np.flatnonzero(np.diff(shards[order])) + 1) if len(shards) else ():
            yield self._paths[shards[wanted[0]]], wanted

    def _locate(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if ((places := _places(keys, self._keys)) < 0).any():
            raise UserError(f"Some features are missing from {self.folder}. Run `acp extract` to add them.")
        positions = self._positions[places]
        shards = np.searchsorted(self._starts, positions, side="right") - 1
        return shards, positions - self._starts[shards]


def _take(dataset: h5py.Dataset, rows: np.ndarray) -> np.ndarray:
    """One read of the whole range is far quicker than HDF5's own selection of rows."""
    return dataset[rows.min() : rows.max() + 1][rows - rows.min()]
