"""Which rows each workdir needs, so that cleaning a shared store spares every run's features."""

import io
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from acp_retrieval.features.errors import UserError
from acp_retrieval.features.files import digest, write_atomically
from acp_retrieval.features.store import Table
from acp_retrieval.pipeline.config.schema import Config


def claim(config: Config, stage: str, wanted: dict[Table, np.ndarray]) -> None:
    """Record the keys that a stage reads. It comes before extraction, so half-done work is kept too."""
    way_back = os.path.relpath(config.workdir.resolve(), config.store.resolve())
    _write_if_new(config.store / "workdirs" / digest(way_back), os.fsencode(way_back))
    arrays = {f"{table.folder.name}/{'+'.join(table.precisions)}": keys for table, keys in wanted.items()}
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **arrays)
    _write_if_new(config.workdir / "claims" / f"{stage}.npz", archive.getvalue())


def claimed_keys(config: Config) -> dict[Path, np.ndarray]:
    """The keys that any workdir of this store needs, by the folder of shards that may hold them."""
    claimed = defaultdict(list)
    for path in (path for workdir in set(_workdirs(config)) for path in workdir.glob("claims/*.npz")):
        try:
            with np.load(path) as archive:
                arrays = dict(archive)
        except Exception:
            raise UserError(f"{path} is damaged. Run that workdir's config again, then clean.") from None
        for name, keys in arrays.items():
            table, precisions = name.split("/")
            for precision in precisions.split("+"):
                claimed[config.store / table / precision].append(keys)
    return {folder: np.unique(np.concatenate(keys)) for folder, keys in claimed.items()}


def _workdirs(config: Config) -> Iterator[Path]:
    yield config.workdir.resolve()
    for entry in config.store.glob("workdirs/[!.]*"):
        yield (config.store.resolve() / os.fsdecode(entry.read_bytes())).resolve()


def _write_if_new(path: Path, content: bytes) -> None:
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, content)
