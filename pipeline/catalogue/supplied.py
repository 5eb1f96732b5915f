"""Features that the user already has, in .npy files or an HDF5 file, standing in for an expert."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np
import xxhash

from acp_retrieval.errors import UserError
from acp_retrieval.features.files import digest
from acp_retrieval.pipeline.captions.entries import Span
from acp_retrieval.pipeline.catalogue.items import Domain, FeatureFile, Item, Supplied, readable, split_id
from acp_retrieval.pipeline.catalogue.matching import Names
from acp_retrieval.pipeline.catalogue.scanner import Scanner
from acp_retrieval.pipeline.catalogue.selection import require
from acp_retrieval.pipeline.collections.folder import FEATURE_SUFFIXES, Folder, outer_file
from acp_retrieval.pipeline.collections.stamps import Stamp, stamp
from acp_retrieval.pipeline.config.messages import listed
from acp_retrieval.pipeline.plan import Dataset, Plan

_BLOCK_BYTES = 32 << 20
_EXPONENTS = range(-16, 48)  # of two, in a row's largest number
_FORMS = "Give an HDF5 file, or a folder with a .npy for each id."


def open_features(plan: Plan, dataset: Dataset, name: str) -> FeatureFile:
    location, domain = dataset.features[name], dataset.key
    key, path = f"features.{name}.{domain}", outer_file(location)
    require(path, key)
    origin = f"`{key}` ({location})"
    if path.is_dir():
        found = _npy_folder(path, origin, plan)
    else:
        found = _hdf5(path, location.relative_to(path).as_posix(), origin, name, domain)
    if not found.ids:
        raise UserError(f"{origin} holds no features. {_FORMS}")
    return found


def _npy_folder(folder: Path, origin: str, plan: Plan) -> FeatureFile:
    files = dict(sorted(Folder(folder).list(FEATURE_SUFFIXES, plan.outputs).files.items()))
    names = list(files)

    def read(rows: Sequence[int]) -> Iterator[np.ndarray]:
        for row in rows:
            try:
                array = np.lib.format.open_memmap(folder / names[row], mode="r")
            except (OSError, ValueError, EOFError) as error:
                raise UserError(
                    f"{origin}: {names[row]} is not an array of numbers ({error}). Save it again."
                ) from None
            yield _averaged(array[None], f"{origin}: {names[row]}")

    return FeatureFile(origin, [readable(name)[: -len(".npy")] for name in names], list(files.values()), read)


def _hdf5(path: Path, inner: str, origin: str, name: str, domain: str) -> FeatureFile:
    stamps = [stamp(path.stat())]
    with _opened(path, origin) as file:
        if inner not in file:
            raise UserError(f"{origin}: the file has no `{inner}`. At its top are {listed(file, 10)}.")
        node = file[inner]
        for step in (domain, name):  # so that the file of `acp export` can be given as it is
            if (
                isinstance(node, h5py.Group)
                and step in node
                and (step == name or isinstance(node[step], h5py.Group))
            ):
                node = node[step]
        if isinstance(node, h5py.Group) and "ids" in node:
            node = _only_matrix(node, origin)
        if isinstance(node, h5py.Group):
            return _dataset_per_id(path, node, origin, stamps)
        return _matrix(path, node, origin, stamps)


def _only_matrix(group: h5py.Group, origin: str) -> h5py.Dataset:
    nodes: list[Any] = []
    group.visititems(lambda _, node: nodes.append(node))
    matrices = [node for node in nodes if isinstance(node, h5py.Dataset) and node.ndim > 1]
    if len(matrices) != 1:
        raise UserError(
            f"{origin}: cannot tell which dataset holds the features. Go on with the path inside the file: "
            f"{listed((node.name for node in matrices or nodes), 10)}."
        )
    return matrices[0]


def _matrix(path: Path, dataset: h5py.Dataset, origin: str, stamps: list[Stamp]) -> FeatureFile:
    inner = dataset.name
    # An expert's name can hold a slash, which puts its rows in a group below their ids.
    beside = (dataset.file.get(str(group / "ids")) for group in PurePosixPath(inner).parents)
    labels = next((found for found in beside if found is not None), None)
    if not isinstance(labels, h5py.Dataset) or labels.ndim != 1 or labels.dtype.kind not in "OSiu":
        raise UserError(f"{origin}: `{inner}` needs a dataset `ids` beside it, with the id of each row.")
    if dataset.ndim < 2 or len(labels) != len(dataset):
        raise UserError(
            f"{origin}: there are {len(labels):,} ids, but `{inner}` has the shape {dataset.shape}."
        )
    ids = [
        each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in labels[:].tolist()
    ]
    step = max(1, _BLOCK_BYTES * len(dataset) // max(1, dataset.nbytes))

    def read(rows: Sequence[int]) -> Iterator[np.ndarray]:
        wanted = np.asarray(rows)
        with _opened(path, origin) as file:
            for block in np.split(wanted, np.flatnonzero(np.diff(wanted // step)) + 1):
                # HDF5 reads one slice far faster than a list of rows.
                stretch = file[inner][block[0] : block[-1] + 1]
                yield _averaged(stretch if len(stretch) == len(block) else stretch[block - block[0]], origin)

    return FeatureFile(origin, ids, stamps, read)


def _dataset_per_id(path: Path, group: h5py.Group, origin: str, stamps: list[Stamp]) -> FeatureFile:
    inner, ids = group.name, []

    def note(name: bytes, info: Any) -> None:
        if info.type == h5py.h5o.TYPE_DATASET:
            ids.append(name.decode(errors="replace"))

    h5py.h5o.visit(group.id, note, info=True)  # ten times as fast as visititems, which opens each dataset

    def read(rows: Sequence[int]) -> Iterator[np.ndarray]:
        with _opened(path, origin) as file:
            datasets = file[inner]
            for row in rows:
                yield _averaged(np.asarray(datasets[ids[row]][()])[None], f"{origin}: {ids[row]}")

    return FeatureFile(origin, ids, stamps, read)


@contextmanager
def _opened(path: Path, origin: str) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError, RuntimeError) as error:
        raise UserError(f"{origin} cannot be read as HDF5 ({error}). {_FORMS}") from None


def _averaged(array: np.ndarray, origin: str) -> np.ndarray:
    """Float32 (n, D) from (n, D) or (n, frames, D). Further axes of length one are dropped."""
    shape = [length for length in array.shape[1:] if length != 1] or [1]
    if array.dtype.kind not in "fiu" or array.ndim < 2 or len(shape) > 2 or 0 in shape:
        raise UserError(
            f"{origin} holds {array.dtype} of shape {array.shape[1:]}. "
            "Give each id numbers of shape (size,) or (frames, size)."
        )
    frames = array.reshape(len(array), -1, shape[-1])
    with np.errstate(all="ignore"):  # a sum that overflows is reported with the NaNs
        mean = frames[:, 0] if len(shape) == 1 else frames.mean(axis=1, dtype=np.float64)
        return np.asarray(_in_range(mean), dtype=np.float32)


def _in_range(rows: np.ndarray) -> np.ndarray:
    """Only a row's direction counts, and float32 cannot square the largest or smallest numbers to find it."""
    if rows.dtype.kind != "f":
        return rows
    exponents = np.frexp(np.abs(rows).max(axis=1, keepdims=True))[1]
    extreme = (exponents < _EXPONENTS.start) | (exponents >= _EXPONENTS.stop)
    return np.ldexp(rows, -exponents * extreme) if extreme.any() else rows


@dataclass(frozen=True)
class Holdings:
    """The rows that a feature file has for each name, as a whole and in parts."""

    file: FeatureFile
    whole: dict[str, int]
    parts: dict[str, dict[Span, int]]

    def has(self, name: str, span: Span | None) -> bool:
        return name in self.whole if span is None else span in self.parts.get(name, ())

    def row(self, item: Item) -> int:
        if item.start is None or item.end is None:
            return self.whole[item.name or item.id]
        return self.parts[item.name or item.whole][item.start, item.end]


def holdings(file: FeatureFile) -> Holdings:
    """What the file holds, under its own ids."""
    whole = {name: row for row, name in enumerate(file.ids)}
    if len(whole) < len(file.ids):
        repeated = (name for name, count in Counter(file.ids).items() if count > 1)
        raise UserError(f"{file.origin} has several rows for {listed(repeated)}. Keep one for each id.")
    parts: dict[str, dict[Span, int]] = defaultdict(dict)
    for name in [name for name in whole if "#t=" in name]:
        video, span = split_id(name)
        if span:
            parts[video][span] = whole.pop(name)
    return Holdings(file, whole, dict(parts))


def renamed(held: Holdings, names: Names, chosen: set[int]) -> Holdings:
    """The same rows, under the names of the files that they belong to."""
    found = names.match([*held.whole, *held.parts], held.file.origin, "select one with a `split`", chosen)
    owners: dict[int, str] = {}
    for name, row in found.items():
        if owners.setdefault(row, name) != name:
            raise UserError(
                f"{held.file.origin}: {owners[row]} and {name} both fit {names.names[row]}. Keep one."
            )
    if chosen.isdisjoint(owners):
        raise UserError(
            f"{held.file.origin} fits none of the items. Its ids are like {listed(held.file.ids)} "
            f"and the items are like {listed(names.names[row] for row in sorted(chosen))}."
        )
    return Holdings(
        held.file,
        {names.names[found[name]]: row for name, row in held.whole.items() if name in found},
        {names.names[found[name]]: parts for name, parts in held.parts.items() if name in found},
    )


def supply(held: Holdings, items: Sequence[Item], scanner: Scanner) -> Supplied:
    """Read every row that is used, unless the file is unchanged, to find mistakes before any work."""
    rows = {item.id: held.row(item) for item in items}
    used = list(rows.values())

    def verified() -> list[Any]:
        values, first, varied = xxhash.xxh3_128(), None, False
        blank: list[bool] = []
        for block in _blocks(held.file, ordered := sorted(used)):
            values.update(np.ascontiguousarray(block).data)
            first = block[0] if first is None else first
            varied = varied or bool((block != first).any())
            blank += np.all(block == 0, axis=1).tolist()
        assert first is not None
        if all(blank) or (not varied and len({item.key for item in items}) > 1):
            raise UserError(
                f"{held.file.origin}: every item's features are {'zero' if all(blank) else 'the same'}, so "
                "all would get one score. Extract them again."
            )
        return [
            digest(values.hexdigest(), np.argsort(used).tolist()),
            len(first),
            list(compress(ordered, blank)),
        ]

    values, width, blank = scanner.summary(held.file.origin, digest(used), held.file.stamps, verified)
    return Supplied(held.file, rows, width, values, blank)


def featureless(domain: Domain) -> dict[int, str]:
    """The rows of the items that have only zeros in every supplied file, each with that reason."""
    files = [(supplied.rows, set(supplied.blank)) for supplied in domain.features.values()]
    if not all(blank for _, blank in files):
        return {}
    return {
        row: "its features are all zero"
        for row, item in enumerate(domain.items)
        if all(rows[item.id] in blank for rows, blank in files)
    }


def read_precomputed(supplied: Supplied, items: Sequence[Item]) -> np.ndarray:
    """Float32 (n, D) for any of the domain's items, averaged over frames."""
    if not items:
        return np.empty((0, supplied.width), np.float32)
    rows, positions = np.unique([supplied.rows[item.id] for item in items], return_inverse=True)
    return np.concatenate(list(_blocks(supplied.file, rows.tolist())))[positions]


def _blocks(file: FeatureFile, rows: list[int]) -> Iterator[np.ndarray]:
    done = width = 0
    for block in file.read(rows):
        if done and block.shape[1] != width:
            raise UserError(
                f"{file.origin}: {file.ids[rows[done]]} has {block.shape[1]} numbers a row, but "
                f"{file.ids[rows[0]]} has {width}. Use one model for all, and save arrays as (frames, size)."
            )
        if not (finite := np.isfinite(block).all(axis=1)).all():
            raise UserError(
                f"{file.origin}: the features of {file.ids[rows[done + int(finite.argmin())]]} hold NaN or "
                "infinity. Extract them again, or leave that id out with a `split`."
            )
        done, width = done + len(block), block.shape[1]
        yield block
