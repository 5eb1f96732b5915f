"""An index on disk: its model card, its items, and its query adapter. docs/storage.md has the format."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import unquote_to_bytes

import numpy as np
from safetensors.numpy import load

from acp_retrieval.errors import UserError
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.registry import find_expert, find_text_encoder, find_timm_model
from acp_retrieval.models.teaching.adapter import QueryAdapter, load_adapter
from acp_retrieval.models.teaching.tags import Tags
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.collections.folder import Availability
from acp_retrieval.pipeline.engine.cache import Output
from acp_retrieval.pipeline.inputs import EXPERTS, TEXT_ENCODER, InputHashes, changed, setting_hashes
from acp_retrieval.pipeline.migrations import upgraded_captioned, upgraded_card, upgraded_columns
from acp_retrieval.pipeline.plan import Collections, Plan
from acp_retrieval.pipeline.search.rank import Ranking
from acp_retrieval.pipeline.search.segments import KEEL, KEEL_COSINE, Segments, gallery_files

CARD = "model.json"
HISTORY = "history.json"
MODEL = "model.safetensors"
UNADAPTED = "unadapted.safetensors"
TRAINED_ON = "source-contents.json"
KEELS = "keels.safetensors"
PROTOTYPES = "prototypes.safetensors"  # with the text keels; only where a source was trained on
ITEMS = "items.json"

# An index holds its own copy of these, so it outlives the train stage's output and can stand in for it.
MODEL_FILES = (CARD, HISTORY, MODEL, UNADAPTED, KEELS, PROTOTYPES, TRAINED_ON)

# The fields of `Item` that items.json holds, in their order there.
COLUMNS = (
    "id",
    "file",
    "content",
    "video",
    "start",
    "end",
    "collection",
    "date",
    "companions",
    "companion_contents",
)

# The files of the teach stage.
ADAPTER, TAGGER, TAGS = "lesson.safetensors", "tagger.safetensors", "tags.safetensors"
VERDICT, CAPTIONED = "verdict.json", "captioned.json"


class Origin(TypedDict):
    """A backbone as the store's shards record it."""

    spec: dict[str, Any]
    provenance: dict[str, str] | None


@dataclass(frozen=True)
class Card:
    """What a model was trained with, and so what new items and queries must be encoded with."""

    method: str
    baseline: str  # what the unadapted model is
    query_encoder: str
    encoder_experts: list[tuple[str, int]]  # (name, width), in the order that they are joined
    keel_experts: list[tuple[str, int]]
    backbones: dict[str, Origin]  # the experts and the query encoder, without supplied features
    train: dict[str, Any] = field(default_factory=dict)  # the value that each `train` key had
    kept_step: int = 0
    chosen_by: str | None = None  # the measure in the history that was best at that step

    def backbone(self, name: str, local: dict[str, Path]) -> Expert:
        """Find an expert or the query encoder, with the very weights that the model was trained on."""
        origin = self.backbones[name]
        for expert in self._candidates(name, local):
            if expert.spec()["weights"] == origin["spec"]["weights"]:
                return expert if origin["provenance"] is None else expert.pinned(origin["provenance"])
        raise UserError(
            f"The index was made with other weights for {name}. "
            "Set `weights` back to them, or run `acp run` to make a new index."
        )

    def unlike(self, plan: Plan, names: Iterable[str]) -> list[str]:
        """The `names` of backbones and supplied features that the plan would now give differently."""
        experts = plan.backbones.by_name()

        def same(name: str) -> bool:
            if name not in self.backbones or name not in experts:
                return name not in self.backbones and name in plan.target.features
            then, now = self.backbones[name], origin_of(experts[name])
            # A card may know only part of a spec, and no provenance.
            same_spec = then["spec"].items() <= now["spec"].items()
            return same_spec and then["provenance"] in (None, now["provenance"])

        return [name for name in names if not same(name)]

    def _candidates(self, name: str, local: dict[str, Path]) -> Iterator[Expert]:
        spec = self.backbones[name]["spec"]
        weights = local.get(name) if spec["weights"].startswith("xxh3:") else None
        if name.startswith("timm/") and spec.get("preprocessing", "timm's").startswith("timm's"):
            yield find_timm_model(name, weights)  # as it was then, even if the name now gives both towers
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
    return Card(**upgraded_card(saved, store))


@dataclass(frozen=True)
class Teaching:
    """The output of the teach stage."""

    output: Output

    @cached_property
    def adapter(self) -> QueryAdapter:
        return load_adapter(self.output.verified(ADAPTER))

    @cached_property
    def tags(self) -> Tags | None:
        """The model's tags for every row of the index, if there are any terms."""
        if TAGS not in self.output.checksums:
            return None
        return Tags(self.output.json(CAPTIONED)["terms"], **load(self.output.read(TAGS)))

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

    @cached_property
    def subjects(self) -> dict[int, list[int]]:
        """For each captioned row, the numbers of the items or parts of a video that include it."""
        numbers = defaultdict(list)
        for number, rows in enumerate(upgraded_captioned(self.output.json(CAPTIONED))["subjects"]):
            for row in rows:
                numbers[row].append(number)
        return dict(numbers)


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


class Copies:
    """The items that have the same content and features as another, and so share its position."""

    def __init__(self, positions: np.ndarray) -> None:
        self.rows = np.flatnonzero(np.bincount(positions)[positions] > 1)
        self.positions = positions[self.rows]

    def of(self, row: int) -> list[int]:
        """The other rows that are identical to `row`."""
        place = np.searchsorted(self.rows, row)
        if place == len(self.rows) or self.rows[place] != row:
            return []
        return [
            other for other in self.rows[self.positions == self.positions[place]].tolist() if other != row
        ]


@dataclass(frozen=True)
class Index:
    """The output of the index stage, whose items are numbered by row. Files are verified at first use."""

    output: Output
    collections: Collections
    local_weights: dict[str, Path]
    hashes: InputHashes  # what it was made from
    store: Path
    partial: Partial | None = None
    teaching: Teaching | None = None  # from the user's vocabulary and captions
    resident: bool = False  # as in `Segments`
    # A run that has the items in memory passes them, which saves reading a second copy.
    known_items: list[Item] | None = field(default=None, compare=False, repr=False)

    @property
    def fingerprint(self) -> str:
        return self.output.fingerprint + (self.teaching.output.fingerprint if self.teaching else "")

    @cached_property
    def vocabulary(self) -> list[str]:
        """The vocabulary that it was taught. Short captions are terms too, but are not listed here."""
        return self.teaching.output.json(CAPTIONED).get("vocabulary", []) if self.teaching else []

    @property
    def model(self) -> Output:
        """The index's copy of the train stage's output."""
        own = {file: checksum for file, checksum in self.output.checksums.items() if file in MODEL_FILES}
        return replace(self.output, checksums=own)

    @cached_property
    def card(self) -> Card:
        return parse_card(self.output.json(CARD), self.store)

    @cached_property
    def segments(self) -> Segments:
        return Segments(self.output, self.resident)

    @cached_property
    def _columns(self) -> dict[str, list]:
        stored = upgraded_columns(self.output.json(ITEMS))
        return {name: stored[name] for name in COLUMNS}

    def __len__(self) -> int:
        return len(self.segments.positions)

    def column(self, name: str) -> list:
        """One field of every item, other than `file`."""
        return self._columns[name]

    def item(self, row: int) -> Item:
        if self.known_items:
            return self.known_items[row]
        return _item(*(column[row] for column in self._columns.values()))

    @cached_property
    def items(self) -> list[Item]:
        return self.known_items or list(map(_item, *self._columns.values(), strict=True))

    def path(self, item: Item) -> Path | None:
        return item.path(self.collections)

    def availability(self, row: int) -> Availability:
        """Whether an item's file is there at this moment. An item without a file counts as present."""
        item = self.item(row)
        return item.availability(self.collections) if self.path(item) else Availability.PRESENT

    @cached_property
    def adapted(self) -> Ranking:
        """The trained model, with the query adapter if there is one."""
        return Ranking(self.segments, MODEL, MODEL, self.teaching.adapter if self.teaching else None)

    @cached_property
    def untaught(self) -> Ranking:
        """The trained model without the user's vocabulary and captions. It is `adapted` if there are none."""
        return Ranking(self.segments, MODEL, MODEL) if self.teaching else self.adapted

    @cached_property
    def unadapted(self) -> Ranking:
        """The zero-shot or source-only model. It is `untaught` itself where nothing was trained."""
        if self.output.checksums[UNADAPTED] == self.output.checksums[MODEL]:
            return self.untaught
        has_own = self.segments.has(gallery_files(UNADAPTED)["rows"])
        return Ranking(self.segments, UNADAPTED, UNADAPTED if has_own else MODEL)

    @cached_property
    def copies(self) -> Copies:
        return Copies(self.segments.positions)

    @cached_property
    def keels(self) -> np.ndarray:
        """Each item's nearest visual keel (N,)."""
        return self.segments.joined(KEEL)[self.segments.positions]

    @cached_property
    def keel_cosines(self) -> np.ndarray:
        """Each item's cosine (N,) to its nearest visual keel."""
        return self.segments.joined(KEEL_COSINE)[self.segments.positions]

    def backbone(self, name: str) -> Expert:
        return self.card.backbone(name, self.local_weights)

    def other_settings(self, plan: Plan) -> list[str]:
        """The plan's settings that differ from those that this index was made with."""
        card = self.card
        differing = [EXPERTS] if card.unlike(plan, dict(card.keel_experts)) else []
        if card.unlike(plan, [card.query_encoder]) or card.query_encoder != plan.backbones.query_encoder.name:
            differing.append(TEXT_ENCODER)
        return list(dict.fromkeys(differing + changed(self.hashes, setting_hashes(plan))))

    def notices(self, plan: Plan, hashes: InputHashes | None = None) -> list[str]:
        """What a user should know about this index's answers. Files are compared only given `hashes`."""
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


def _item(name: str, file: str | None, *rest: Any) -> Item:
    return Item(name, name if file is None else os.fsdecode(unquote_to_bytes(file)), *rest)
