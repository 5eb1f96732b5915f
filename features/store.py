"""The feature store: folders of immutable HDF5 shards, each named by its own checksum.

docs/storage.md describes the format.
"""

import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import orjson
import xxhash

from acp_retrieval.features.errors import UserError
from acp_retrieval.features.files import digest, file_digest, write_atomically

FORMAT_VERSION = 1
KEY = np.dtype("S32")
SHARDS = "*/*/*.h5"  # extractor / precision / checksum


def table_name(spec: Mapping[str, Any]) -> str:
    """The folder that holds the rows of one extractor."""
    return re.sub(r"[^\w.-]", "_", spec["name"]) + "-" + digest(spec)[:16]


def write_shard(
    store: Path,
    spec: Mapping[str, Any],
    precision: str,
    keys: Sequence[str] | np.ndarray,
    vectors: np.ndarray,
    provenance: Mapping[str, str],
) -> Path:
    """Add `vectors` (n, D) under `keys` (n,). Writing the same rows again changes nothing."""
    # Built in memory, because HDF5 cannot close a file cleanly on a full disk.
    image = io.BytesIO()
    with h5py.File(image, "w") as shard:
        shard["keys"] = np.asarray(keys, KEY)
        shard["vectors"] = np.asarray(vectors, np.float32)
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


def inspect_shard(path: Path) -> ShardContents | None:
    """What a shard holds, or None if its bytes no longer match its name."""
    if file_digest(path) != path.stem:
        return None
    with h5py.File(path, locking=False) as shard:
        if shard.attrs["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer acp-retrieval. Upgrade, or set another `store`.")
        return ShardContents(shard["keys"][:], shard["vectors"].shape[1])


def is_shard(path: Path) -> bool:
    """Whether the store named this file. Others that users leave in its folders are never touched."""
    return re.fullmatch(r"[0-9a-f]{32}\.h5", path.name) is not None


def among(keys: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Whether each of `keys` is in the sorted array `ordered`."""
    return np.searchsorted(ordered, keys, side="left") < np.searchsorted(ordered, keys, side="right")


class Table:
    """One extractor's rows in the accepted `precisions`. Of equal keys, the most exact and newest wins."""

    def __init__(self, store: Path, spec: Mapping[str, Any], precisions: Sequence[str]) -> None:
        self.folder = store / table_name(spec)
        self.precisions = tuple(precisions)
        self._contents: dict[Path, ShardContents] = {}
        self.damaged: list[Path] = []
        self.refresh()

    def refresh(self) -> None:
        """Take in shards written since the last look. Each is verified once; failures go to `damaged`."""
        known, self._contents, self.damaged = self._contents, {}, []
        for precision in self.precisions:
            paths = filter(is_shard, (self.folder / precision).glob("*.h5"))
            for path in sorted(paths, key=lambda path: (-path.stat().st_mtime_ns, path.name)):
                if contents := known.get(path) or inspect_shard(path):
                    self._contents[path] = contents
                else:
                    self.damaged.append(path)
        self._paths = list(self._contents)
        listed = [contents.keys for contents in self._contents.values()]
        self._starts = np.cumsum([0, *map(len, listed)])
        self._keys, self._positions = np.unique(
            np.concatenate([np.empty(0, KEY), *listed]), return_index=True
        )

    @property
    def width(self) -> int:
        return next((contents.width for contents in self._contents.values()), 0)

    def has(self, keys: np.ndarray) -> np.ndarray:
        """Whether each of `keys` (n,) has a row."""
        return among(keys, self._keys)

    def read(self, keys: np.ndarray) -> np.ndarray:
        """The rows (n, D) of `keys` (n,). Each shard is opened once."""
        shards, rows = self._locate(keys)
        vectors = np.empty((len(keys), self.width), np.float32)
        order = np.argsort(shards, kind="stable")
        for wanted in np.split(order, np.flatnonzero(np.diff(shards[order])) + 1) if len(keys) else ():
            first, last = rows[wanted].min(), rows[wanted].max()
            with h5py.File(self._paths[shards[wanted[0]]], locking=False) as shard:
                vectors[wanted] = shard["vectors"][first : last + 1][rows[wanted] - first]
        return vectors

    def shards(self, keys: np.ndarray) -> list[Path]:
        """The files that `read` would open."""
        return [self._paths[shard] for shard in np.unique(self._locate(keys)[0])]

    def fingerprint(self, keys: np.ndarray) -> str:
        """A hash that changes when `read` would give other rows, however they are spread over shards."""
        precisions = np.array([path.parent.name for path in self._paths], "S8")[self._locate(keys)[0]]
        return xxhash.xxh3_128_hexdigest(self.folder.name.encode() + keys.tobytes() + precisions.tobytes())

    def _locate(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self.has(keys).all():
            raise UserError(f"Some features are missing from {self.folder}. Run `acp extract` to add them.")
        positions = self._positions[np.searchsorted(self._keys, keys)]
        shards = np.searchsorted(self._starts, positions, side="right") - 1
        return shards, positions - self._starts[shards]
