"""Features that the user already has, standing in for an expert."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import xxhash

from acp_retrieval.features.errors import UserError
from acp_retrieval.features.files import digest
from acp_retrieval.pipeline.catalogue.captions.entries import Span
from acp_retrieval.pipeline.catalogue.files.fingerprints import Fingerprints
from acp_retrieval.pipeline.catalogue.items import Domain, FeatureFile, Item, Supplied, split_id
from acp_retrieval.pipeline.catalogue.pairing.matching import Names
from acp_retrieval.pipeline.config.messages import listed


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


def supply(held: Holdings, items: Sequence[Item], fingerprints: Fingerprints) -> Supplied:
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

    values, width, blank = fingerprints.summary(held.file.origin, digest(used), held.file.stamps, verified)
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
