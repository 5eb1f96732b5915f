"""The features of items and texts, whether they come from the store or from the user's own files."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from acp_retrieval.features.decoding.pieces import Piece, Sampling
from acp_retrieval.features.errors import UserError
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.files import digest
from acp_retrieval.features.store import KEY, Table, table_name
from acp_retrieval.models.arrays import unit
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.catalogue.supplied.rows import Supplied, read_precomputed
from acp_retrieval.pipeline.config.schema import Config

Side = Literal["source", "target"]
Widths = dict[str, int]  # the experts that are joined into one vector, in order

BLOCK_ITEMS = 20_000  # how many items to read at once when all are wanted


def item_key(item: Item) -> str:
    """What an item is, whatever its name."""
    return item.content if item.start is None else digest(item.content, item.start, item.end)


def text_keys(texts: Iterable[str]) -> np.ndarray:
    return np.array([digest(text) for text in texts], KEY)


def piece_of(item: Item, root: Path) -> Piece:
    return Piece(str(root / item.file), item.video, item.start, item.end)


def sampling_of(config: Config) -> Sampling:
    return Sampling(config.sampling.fps, config.sampling.max_frames, config.sampling.crops)


def seen_by(expert: Expert, items: Sequence[Item]) -> np.ndarray:
    """Which `items` (n,) get a row from `expert`."""
    if expert.video_only:
        return np.array([item.video for item in items], bool)
    return np.ones(len(items), bool)


class Vectors:
    """Opens each table of the store once, and reads rows from it."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._sampling = sampling_of(config)
        self._tables: dict[str, Table] = {}
        self.supplied: dict[Side, dict[str, Supplied]] = {}  # filled in once the catalogue is known
        self.experts = {expert.name: expert for expert in config.visual_experts()}

    def table(self, expert: Expert) -> Table:
        spec = expert.spec()
        name = table_name(spec)
        if name not in self._tables:
            precisions = expert.accepted_precisions(self._config.precision)
            self._tables[name] = Table(self._config.store, spec, precisions)
        return self._tables[name]

    def key(self, item: Item, sampled: bool = True) -> str:
        """An item's row key. Experts that take clips choose their own frames, so are not `sampled`."""
        if item.video:
            rate = (self._sampling.fps, self._sampling.max_frames) if sampled else None
            return digest(item_key(item), "frames", rate)
        return digest(item_key(item), "crops") if self._sampling.crops else item_key(item)

    def keys(self, expert: Expert, items: Sequence[Item]) -> np.ndarray:
        return np.array([self.key(item, not expert.video_only) for item in items], KEY)

    def names(self, items: Sequence[Item]) -> list[str]:
        """The experts that have a row for any of `items`."""
        backbones = [name for name, expert in self.experts.items() if seen_by(expert, items).any()]
        return backbones + list(self._config.features)

    def widths(self, names: Iterable[str], side: Side, items: Sequence[Item]) -> Widths:
        return {name: self.rows(name, side, items[:1]).shape[1] for name in names}

    def rows(self, name: str, side: Side, items: Sequence[Item]) -> np.ndarray:
        """One expert's features (n, D), with zeros for the items that it does not see."""
        if name not in self.experts:
            return read_precomputed(self.supplied[side][name], items)
        expert = self.experts[name]
        table, seen = self.table(expert), seen_by(expert, items)
        rows = np.zeros((len(items), table.width), np.float32)
        rows[seen] = table.read(self.keys(expert, items)[seen])
        return rows

    def joined(self, widths: Widths, side: Side, items: Sequence[Item]) -> np.ndarray:
        """Each expert's features scaled to length 1, side by side: (n, sum of `widths`)."""
        joined = np.zeros((len(items), sum(widths.values())), np.float32)
        present, column = self.names(items), 0
        for name, width in widths.items():
            if name in present:
                rows = self.rows(name, side, items)
                if rows.shape[1] != width:
                    raise UserError(
                        f"The {side}'s `{name}` features have {rows.shape[1]} dimensions, "
                        f"but the model takes {width}. Use the same features throughout, and run `acp run`."
                    )
                joined[:, column : column + width] = unit(rows)
            column += width
        return joined

    def fingerprint(self, names: Iterable[str], side: Side, items: Sequence[Item]) -> str:
        """A hash that changes whenever `joined` would."""
        parts: list[object] = []
        for name in names:
            if name in self.experts:
                expert = self.experts[name]
                seen = seen_by(expert, items)
                keys = self.keys(expert, items)[seen]
                parts += [self.table(expert).fingerprint(keys), np.packbits(seen).tobytes().hex()]
            else:
                supplied = self.supplied[side][name]
                parts += [name, supplied.digest, [supplied.rows[item.id] for item in items]]
        return digest(parts)

    def texts(self, encoder: Expert, texts: Sequence[str]) -> np.ndarray:
        """Text features (n, L), scaled to length 1."""
        return unit(self.table(encoder).read(text_keys(texts)))

    def text_fingerprint(self, encoder: Expert, texts: Sequence[str]) -> str:
        return self.table(encoder).fingerprint(text_keys(texts))
