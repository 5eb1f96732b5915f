"""The feature store: folders of immutable HDF5 shards, each named by its own checksum.

docs/storage.md describes the format.
"""

import binascii
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import orjson
import xxhash

from acp_retrieval.errors import UserError
from acp_retrieval.features.files import digest, file_digest, sealed, unsealed, write_atomically
from acp_retrieval.features.frames import Frames, frame_rows

FORMAT_VERSION = 2
KEY = np.dtype("S32")
SHARDS = "*/*/*.h5"  # extractor / precision / checksum
MANIFEST_SUFFIX = f".manifest-{FORMAT_VERSION}"
_UNLISTED_SHARDS = 64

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


class ShardContents(NamedTuple):
    """A shard without its vectors, in a form that JSON holds."""

    keys: str  # joined
    width: int
    frame_counts: list[int]  # empty if no row has frames
    provenance: Provenance
    format_version: int

    @property
    def rows(self) -> int:
        return len(self.keys) // KEY.itemsize

    def counts(self) -> np.ndarray:
        """How many frames each row has."""
        return np.array(self.frame_counts) if self.frame_counts else np.zeros(self.rows, np.int64)


def _read_contents(path: Path) -> ShardContents:
    with h5py.File(path, locking=False) as shard:
        version = int(shard.attrs["format_version"])
        if version > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer acp-retrieval. Upgrade, or set another `store`.")
        keys, width = shard["keys"][:].tobytes().decode(), shard["vectors"].shape[1]
        counts = shard["frame_counts"][:].tolist() if "frame_counts" in shard else []
        provenance = orjson.loads(shard.attrs["provenance"])
        provenance.pop("file", None)  # format 1 named a local checkpoint, whose hash is in the spec
        return ShardContents(keys, width, counts, provenance, version)


def is_shard(path: Path) -> bool:
    """Whether the store named this file. Others that users leave in its folders are never touched."""
    return re.fullmatch(r"[0-9a-f]{32}\.h5", path.name) is not None


def newest_first(paths: Iterator[Path]) -> list[Path]:
    return sorted(filter(is_shard, paths), key=lambda path: (-path.stat().st_mtime_ns, path.name))


def among(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each of `keys` is one of the `others`."""
    return _KeyIndex(others).find(keys) >= 0


class _KeyIndex:
    """Finds keys by their first 64 bits, which sort many times faster than their text."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys = keys
        self._numbers, self._positions = np.unique(_numbers(keys), return_index=True)
        self._last = np.empty(0, KEY), np.empty(0, np.int64)  # a run asks for a whole domain's several times

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The first position of each of `keys` (n,), or -1."""
        if not len(self._keys):
            return np.full(len(keys), -1)
        if self._last[0].tobytes() != keys.tobytes():
            positions = self._positions[np.searchsorted(self._numbers[:-1], _numbers(keys))]
            self._last = keys.copy(), np.where(self._keys[positions] == keys, positions, -1)
        return self._last[1]


def _numbers(keys: np.ndarray) -> np.ndarray:
    return np.frombuffer(binascii.unhexlify(np.asarray(keys, "S16").tobytes()), np.uint64)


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
        self._unlisted = 0  # shards that the manifest lacks
        self.damaged: list[Path] = []
        self.refresh()

    def refresh(self) -> None:
        """Take in shards written since the last look. Each is verified once; failures go to `damaged`."""
        listed = [
            path for each in self.precisions for path in newest_first((self.folder / each).glob("*.h5"))
        ]
        if self._contents and listed == list(self._contents):
            self.damaged = []
            return
        intact = [path for path in listed if path in self._contents or file_digest(path) == path.stem]
        self._contents = self._contents_of(intact)
        self.damaged = [path for path in listed if path not in self._contents]
        self._paths = [
            path for path, held in self._contents.items() if self.provenance in (None, held.provenance)
        ]
        self._paths.sort(key=lambda path: -self._contents[path].format_version)
        shards = [self._contents[path] for path in self._paths]
        self._starts = np.cumsum([0, *(held.rows for held in shards)])
        self._frame_counts = np.concatenate([np.empty(0, np.int64), *(held.counts() for held in shards)])
        self._index = _KeyIndex(np.frombuffer("".join(held.keys for held in shards).encode(), KEY))

    @property
    def width(self) -> int:
        return self._contents[self._paths[0]].width if self._paths else 0

    def has(self, keys: np.ndarray) -> np.ndarray:
        """Whether each of `keys` (n,) has a row."""
        return self._index.find(keys) >= 0

    def from_first_format(self, keys: np.ndarray) -> np.ndarray:
        """Whether each of `keys` (n,) has a row only in a shard of format 1."""
        first = np.array([self._contents[path].format_version == 1 for path in self._paths], bool)
        held = self.has(keys) if first.any() else np.zeros(len(keys), bool)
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
                stored = frame_rows(self._contents[path].counts(), rows[wanted])
                placed = frame_rows(counts, wanted)
                with h5py.File(path, locking=False) as shard:
                    vectors[placed] = _take(shard["frames"], stored)
                    times[placed] = _take(shard["frame_times"], stored)
        return Frames(vectors, times, counts)

    def shards(self, keys: np.ndarray) -> list[Path]:
        """The files that hold the rows of those `keys` (n,) that have one."""
        positions = self._index.find(keys)
        return [self._paths[shard] for shard in np.unique(self._shard_at(positions[positions >= 0]))]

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

    def _contents_of(self, paths: list[Path]) -> dict[Path, ShardContents]:
        """Opening thousands of shards takes seconds, so a large table lists their contents in a manifest."""
        manifest = self.folder / f"{'+'.join(self.precisions)}{MANIFEST_SUFFIX}"
        known = {path.stem: contents for path, contents in self._contents.items()}
        if not known and manifest.is_file() and (body := unsealed(manifest.read_bytes())):
            known = {checksum: ShardContents(*each) for checksum, each in orjson.loads(body).items()}
        found = {path: known.get(path.stem) or _read_contents(path) for path in paths}
        self._unlisted += sum(path.stem not in known for path in paths)
        if self._unlisted >= _UNLISTED_SHARDS:
            self._unlisted = 0
            with suppress(OSError):  # a read-only store does without
                listing = {path.stem: tuple(contents) for path, contents in found.items()}
                write_atomically(manifest, sealed(orjson.dumps(listing)))
        return found

    def _by_shard(self, shards: np.ndarray) -> Iterator[tuple[Path, np.ndarray]]:
        """Each file among `shards` (n,), with the positions at which it occurs."""
        order = np.argsort(shards, kind="stable")
        for wanted in np.split(order, np.flatnonzero(np.diff(shards[order])) + 1) if len(shards) else ():
            yield self._paths[shards[wanted[0]]], wanted

    def _locate(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if ((positions := self._index.find(keys)) < 0).any():
            raise UserError(f"Some features are missing from {self.folder}. Run `acp extract` to add them.")
        shards = self._shard_at(positions)
        return shards, positions - self._starts[shards]

    def _shard_at(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._starts, positions, side="right") - 1


def _take(dataset: h5py.Dataset, rows: np.ndarray) -> np.ndarray:
    """One read of the whole range is far quicker than HDF5's own selection of rows."""
    return dataset[rows.min() : rows.max() + 1][rows - rows.min()]
