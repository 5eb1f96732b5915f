"""Reading the features of items and texts, from the store or from the user's own files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from xxhash import xxh3_128_hexdigest

from acp_retrieval.errors import UserError
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.files import digest
from acp_retrieval.features.frames import Frames
from acp_retrieval.features.store import KEY, Table
from acp_retrieval.models.arrays import unit
from acp_retrieval.pipeline.catalogue.items import Item, Supplied
from acp_retrieval.pipeline.catalogue.supplied import read_precomputed
from acp_retrieval.pipeline.engine.store import Store

Widths = dict[str, int]  # the experts that are joined into one vector, in order
BLOCK_ITEMS = 20_000  # how many items to read at once when all are wanted


def seen_by(expert: Expert, items: Sequence[Item]) -> np.ndarray:
    """Which `items` (n,) get a row from `expert`."""
    if expert.video_only:
        return np.array([item.video for item in items], bool)
    return np.ones(len(items), bool)


class Vectors:
    """`side` is "source" or "target"."""

    def __init__(self, store: Store, side: str, supplied: dict[str, Supplied]) -> None:
        self._store, self._supplied, self._sampling = store, supplied, store.plan.sampling
        self._last: tuple[Sequence[Item], bool, np.ndarray] | None = None  # what `keys` was asked, and gave
        self.side = side
        self.experts = {expert.name: expert for expert in store.plan.backbones.visual}

    def table(self, expert: Expert) -> Table:
        return self._store.table(expert)

    def key(self, item: Item, sampled: bool = True) -> str:
        """An item's row key. Experts that take clips choose their own frames, so are not `sampled`."""
        if item.video:
            rate = self._sampling.identity() if sampled else None
            return digest(item.key, "frames", rate)
        return digest(item.key, "crops") if self._sampling.crops else item.key

    def keys(self, expert: Expert, items: Sequence[Item]) -> np.ndarray:
        if self._last is None or self._last[0] is not items or self._last[1] != expert.video_only:
            sampled, crops = not expert.video_only, self._sampling.crops
            keys = [self.key(item, sampled) if item.video or crops else item.content for item in items]
            self._last = items, expert.video_only, np.array(keys, KEY)
        return self._last[2]

    def names(self, items: Sequence[Item]) -> list[str]:
        """The experts that have a row for any of `items`."""
        backbones = [name for name, expert in self.experts.items() if seen_by(expert, items).any()]
        return backbones + list(self._supplied)

    def widths(self, items: Sequence[Item]) -> Widths:
        """Those of all the experts in `names`."""
        return {name: self.rows(name, items[:1]).shape[1] for name in self.names(items)}

    def rows(self, name: str, items: Sequence[Item]) -> np.ndarray:
        """One expert's features (n, D), with zeros for the items that it does not see."""
        if name not in self.experts:
            return read_precomputed(self._supplied[name], items)
        expert = self.experts[name]
        table, seen = self.table(expert), seen_by(expert, items)
        rows = np.zeros((len(items), table.width), np.float32)
        rows[seen] = table.read(self.keys(expert, items)[seen])
        return rows

    def joined(self, widths: Widths, items: Sequence[Item]) -> np.ndarray:
        """Each expert's features scaled to length 1, side by side: (n, sum of `widths`)."""
        joined = np.zeros((len(items), sum(widths.values())), np.float32)
        present, column = self.names(items), 0
        for name, width in widths.items():
            if name in present:
                rows = self.rows(name, items)
                if rows.shape[1] != width:
                    raise UserError(
                        f"The {self.side}'s `{name}` features have {rows.shape[1]} dimensions, "
                        f"but the model takes {width}. Use the same features throughout, and run `acp run`."
                    )
                joined[:, column : column + width] = unit(rows)
            column += width
        return joined

    def frames(self, widths: Widths, items: Sequence[Item]) -> Frames:
        """The items' frames or crops, each joined as `joined` joins a whole item.

        They are those of the first image expert, or else the clips of the first video-only one. Any other
        expert adds its vector that is nearest in time, and supplied features that of the whole item.
        """
        own = {name: self._frames(expert, items) for name, expert in self._framed(widths, items).items()}
        if not own:
            return Frames.none(len(items), sum(widths.values()))
        lead = next(iter(own.values()))
        joined, column = np.zeros((len(lead.times), sum(widths.values())), np.float32), 0
        for name, width in widths.items():
            part = joined[:, column : column + width]
            if name in own:
                nearest = own[name].nearest_to(lead)
                part[nearest >= 0] = unit(own[name].vectors[nearest[nearest >= 0]])
            elif name in self._supplied:
                part[:] = unit(self.rows(name, items)).repeat(lead.counts, axis=0)
            column += width
        return replace(lead, vectors=joined)

    def frame_counts(self, names: Iterable[str], items: Sequence[Item]) -> np.ndarray:
        """The counts (n,) that `frames` would give, without reading any."""
        counts = np.zeros(len(items), np.int64)
        for expert in islice(self._framed(names, items).values(), 1):
            seen = seen_by(expert, items)
            counts[seen] = self.table(expert).frame_counts(self.keys(expert, items)[seen])
        return counts

    def identities(self, names: Iterable[str], items: Sequence[Item]) -> np.ndarray:
        """Bytes (n,) that are equal for two items only if their content and all their features are."""
        columns = []
        for name in names:
            if expert := self.experts.get(name):
                seen, keys = seen_by(expert, items), self.keys(expert, items)
                origins = np.zeros(len(items), "S16")
                origins[seen] = self.table(expert).origins(keys[seen])
                columns += [keys, origins]
            else:
                blocks = (items[start : start + BLOCK_ITEMS] for start in range(0, len(items), BLOCK_ITEMS))
                rows = (row for block in blocks for row in self.rows(name, block))
                columns.append(np.array([item.key for item in items], KEY))
                columns.append(np.array([xxh3_128_hexdigest(row.tobytes()) for row in rows], KEY))
        joined = np.hstack([column[:, None].view(np.uint8) for column in columns])
        return joined.view(f"S{joined.shape[1]}")[:, 0]

    def fingerprint(self, names: Iterable[str], items: Sequence[Item]) -> str:
        """A hash that changes whenever `joined` would."""
        parts: list[object] = []
        for name in names:
            if name in self.experts:
                expert = self.experts[name]
                seen = seen_by(expert, items)
                keys = self.keys(expert, items)[seen]
                parts += [self.table(expert).fingerprint(keys), np.packbits(seen).tobytes().hex()]
            else:
                supplied = self._supplied[name]
                parts += [name, supplied.digest, [supplied.rows[item.id] for item in items]]
        return digest(parts)

    def _framed(self, names: Iterable[str], items: Sequence[Item]) -> dict[str, Expert]:
        """Those of the experts that have frames of any of the items, image experts first."""
        videos = any(item.video for item in items)
        experts = sorted(
            (self.experts[name] for name in names if name in self.experts), key=lambda e: e.video_only
        )
        return {e.name: e for e in experts if videos or (self._sampling.crops and not e.video_only)}

    def _frames(self, expert: Expert, items: Sequence[Item]) -> Frames:
        seen, counts = seen_by(expert, items), np.zeros(len(items), np.int64)
        found = self.table(expert).read_frames(self.keys(expert, items)[seen])
        counts[seen] = found.counts
        return replace(found, counts=counts)


@dataclass(frozen=True)
class TextVectors:
    """One encoder's stored features."""

    table: Table

    def raw(self, texts: Iterable[str]) -> np.ndarray:
        return self.table.read(text_keys(texts))

    def read(self, texts: Iterable[str]) -> np.ndarray:
        """Features (n, L), scaled to length 1."""
        return unit(self.raw(texts))

    def fingerprint(self, texts: Iterable[str]) -> str:
        return self.table.fingerprint(text_keys(texts))


def text_keys(texts: Iterable[str]) -> np.ndarray:
    return np.array([digest(text) for text in texts], KEY)
