"""An index on disk, with what the teach stage leaves beside it. docs/storage.md has the format."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import quote, unquote_to_bytes

import numpy as np

from acp_retrieval.errors import UserError
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.registry import find_expert, find_text_encoder
from acp_retrieval.features.store import first_format_origin
from acp_retrieval.models.teaching.adapter import QueryAdapter
from acp_retrieval.models.teaching.storage import load_adapter
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.engine.cache import Output
from acp_retrieval.pipeline.engine.stage import InputHashes, changed
from acp_retrieval.pipeline.inputs import EXPERTS, TEXT_ENCODER, setting_hashes
from acp_retrieval.pipeline.plan import Collections, Plan
from acp_retrieval.pipeline.search import segments
from acp_retrieval.pipeline.search.rank import Ranking
from acp_retrieval.pipeline.search.repeats import Copies

ADAPTER, VERDICT, CAPTIONED = "lesson.safetensors", "verdict.json", "captioned.json"


class Origin(TypedDict):
    """A backbone as the store's shards record it."""

    spec: dict[str, Any]
    provenance: dict[str, str] | None


@dataclass(frozen=True)
class Card:
    method: str
    baseline: str  # what the unadapted model is
    query_encoder: str
    encoder_experts: list[tuple[str, int]]  # (name, width), in the order that they are joined
    keel_experts: list[tuple[str, int]]
    backbones: dict[str, Origin]  # all of those but supplied features

    def backbone(self, name: str, local: dict[str, Path]) -> Expert:
        """An expert or the query encoder, with the very weights that the model was trained on."""
        origin = self.backbones[name]
        for expert in self._candidates(name, local):
            if expert.spec()["weights"] == origin["spec"]["weights"]:
                return expert if origin["provenance"] is None else expert.pinned(origin["provenance"])
        raise UserError(
            f"The index was made with other weights for {name}. "
            "Set `weights` back to them, or run `acp run` to make a new index."
        )

    def unlike(self, plan: Plan, names: Iterable[str]) -> list[str]:
        """Those of the model's backbones and supplied features that the plan would not give as they were."""
        experts = plan.backbones.by_name()

        def same(name: str) -> bool:
            if name not in self.backbones or name not in experts:
                return name not in self.backbones and name in plan.target.features
            then, now = self.backbones[name], origin_of(experts[name])
            # Of a backbone that left no shard, format 1 knows only the address of its weights.
            same_spec = then["spec"].items() <= now["spec"].items()
            return same_spec and then["provenance"] in (None, now["provenance"])

        return [name for name in names if not same(name)]

    def _candidates(self, name: str, local: dict[str, Path]) -> Iterator[Expert]:
        spec = self.backbones[name]["spec"]
        weights = local.get(name) if spec["weights"].startswith("xxh3:") else None
        if name != self.query_encoder:
            in_folder = weights and spec["name"] != name
            yield replace(find_expert(str(weights)), name=name) if in_folder else find_expert(name, weights)
            return
        first = self.encoder_experts[0][0]
        for expert in self._candidates(first, local) if first in self.backbones else ():
            if expert.text_tower and expert.text_tower.spec()["name"] == spec["name"]:
                yield expert.text_tower
        if spec["name"] == name:
            yield find_text_encoder(name, weights)


def origin_of(expert: Expert) -> Origin:
    return {"spec": expert.spec(), "provenance": expert.provenance()}


def parse_card(saved: dict[str, Any], store: Path) -> Card:
    """Format 1 named each backbone's weights by their address alone. The shards of its time say the rest."""
    if "backbones" in saved:
        return Card(**saved)
    backbones: dict[str, Origin] = {}
    for name, weights in saved.pop("weights").items():
        known = {"name": name, "weights": weights, "version": 1}
        spec, provenance = first_format_origin(store, known) or (known, None)
        backbones[name] = {"spec": spec, "provenance": provenance}
    return Card(**saved, backbones=backbones)


@dataclass(frozen=True)
class Teaching:
    output: Output

    @cached_property
    def adapter(self) -> QueryAdapter:
        return load_adapter(self.output.verified(ADAPTER))

    @cached_property
    def verdict(self) -> dict[str, Any]:
        return self.output.json(VERDICT)

    @property
    def captions(self) -> str:
        """The fingerprint of the captions that it was taught."""
        return self.output.json(CAPTIONED)["fingerprint"]

    @property
    def rows(self) -> list[int]:
        """The captioned items."""
        return self.output.json(CAPTIONED)["rows"]


CARD = "model.json"
HISTORY = "history.json"
MODEL = "model.safetensors"
UNADAPTED = "unadapted.safetensors"
TRAINED_ON = "source-contents.json"
KEELS = "keels.safetensors"
ITEMS = "items.json"

# An index holds its own copy of these, so it outlives the train stage's output and can stand in for it.
MODEL_FILES = (CARD, HISTORY, MODEL, UNADAPTED, KEELS, TRAINED_ON)


@dataclass(frozen=True)
class Partial:
    """How much of the target a zero-shot index holds that was published before its run had finished."""

    items: int
    total: int | None  # None while the target is still being listed

    def notice(self) -> str:
        of_all = "the first" if self.total is None else f"{self.items:,} of"
        return (
            f"This index is partial: it holds {of_all} {self.total or self.items:,} items, and nothing is "
            "adapted yet. It is replaced when `acp run` finishes."
        )


@dataclass(frozen=True)
class Index:
    """Each file is verified when it is first used."""

    output: Output
    collections: Collections
    local_weights: dict[str, Path]
    hashes: InputHashes  # what it was made from
    store: Path
    partial: Partial | None = None
    teaching: Teaching | None = None  # from the target's own captions

    @property
    def fingerprint(self) -> str:
        return self.output.fingerprint + (self.teaching.output.fingerprint if self.teaching else "")

    @property
    def model(self) -> Output:
        """Its copy of the train stage's output."""
        return Output(self.output.folder, {file: self.output.checksums[file] for file in MODEL_FILES})

    @cached_property
    def card(self) -> Card:
        return parse_card(self.output.json(CARD), self.store)

    @cached_property
    def _columns(self) -> dict[str, list]:
        """In the order of `Item`'s fields. Those that format 1 lacks have their defaults."""
        stored = self.output.json(ITEMS)
        return {
            name: stored.get(name) or [Item._field_defaults[name]] * len(stored["id"])
            for name in Item._fields
        }

    def __len__(self) -> int:
        return len(self._columns["id"])

    def column(self, name: str) -> list:
        """One field of every item, other than `file`."""
        return self._columns[name]

    def item(self, row: int) -> Item:
        return _item(*(column[row] for column in self._columns.values()))

    @cached_property
    def items(self) -> list[Item]:
        return list(map(_item, *self._columns.values()))

    def path(self, item: Item) -> Path | None:
        return item.path(self.collections)

    @cached_property
    def adapted(self) -> Ranking:
        return Ranking(self.output, MODEL)

    @cached_property
    def unadapted(self) -> Ranking:
        checksums = self.output.checksums
        return self.adapted if checksums[UNADAPTED] == checksums[MODEL] else Ranking(self.output, UNADAPTED)

    @property
    def has_frames(self) -> bool:
        """False for format 1, in which every item is one row and a hit of its own."""
        return segments.FRAME_COUNTS in self.output.checksums

    @cached_property
    def times(self) -> np.ndarray:
        """Each frame's time (F,) in seconds from the start of its file. A picture's crops have NaN."""
        return self._array(segments.FRAME_TIMES) if self.has_frames else np.empty(0)

    @cached_property
    def copies(self) -> Copies:
        return Copies(
            *(self._array(segments.COPIES) if self.has_frames else np.empty((0, 2), np.int64)).T.copy()
        )

    @cached_property
    def keels(self) -> np.ndarray:
        """Each item's nearest visual keel (N,)."""
        return self._array(segments.KEEL)

    @cached_property
    def keel_cosines(self) -> np.ndarray:
        """Each item's cosine (N,) to its nearest visual keel."""
        return self._array(segments.KEEL_COSINE)

    def taught(self, texts: Sequence[str], queries: np.ndarray) -> np.ndarray:
        """The adapted model's embeddings (Q, M) of `texts`, as the target's own captions move them."""
        return self.teaching.adapter.apply(texts, queries) if self.teaching else queries

    def backbone(self, name: str) -> Expert:
        return self.card.backbone(name, self.local_weights)

    def other_settings(self, plan: Plan) -> list[str]:
        """The plan's settings that differ from those which this was made with."""
        card = self.card
        differing = [EXPERTS] if card.unlike(plan, dict(card.keel_experts)) else []
        if card.unlike(plan, [card.query_encoder]) or card.query_encoder != plan.backbones.query_encoder.name:
            differing.append(TEXT_ENCODER)
        return list(dict.fromkeys(differing + changed(self.hashes, setting_hashes(plan))))

    def notices(self, plan: Plan, hashes: InputHashes | None = None) -> list[str]:
        """What a user should know about answers from this index. Only with `facts` are files compared too."""
        if self.partial:
            return [self.partial.notice()]
        notices = []
        if self.card.method == "zero-shot" and not self.teaching:
            notices.append("This is zero-shot search: nothing was trained or adapted.")
        changes = dict.fromkeys(self.other_settings(plan) + changed(self.hashes, hashes or {}))
        if len(self.collections) != len(plan.target.collections):
            changes["`target.media`"] = None
        if changes:
            notices.append(f"Changed since this index was made: {', '.join(changes)}. `acp run` updates it.")
        return notices

    def _array(self, file: str) -> np.ndarray:
        return segments.mapped(self.output.verified(file))


def item_columns(items: list[Item]) -> dict[str, list]:
    """Each field as one list, which loads much faster than a million records."""
    columns = {name: [item[n] for item in items] for n, name in enumerate(Item._fields)}
    # JSON cannot hold a file name that is not UTF-8.
    columns["file"] = [None if item.file == item.id else quote(os.fsencode(item.file)) for item in items]
    return columns


def _item(name: str, file: str | None, *rest: Any) -> Item:
    return Item(name, name if file is None else os.fsdecode(unquote_to_bytes(file)), *rest)
