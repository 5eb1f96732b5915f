"""What a model was trained with, and so what new items and queries must be encoded with."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

from acp_retrieval.errors import UserError
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.registry import find_expert, find_text_encoder
from acp_retrieval.features.store import first_format_origin
from acp_retrieval.pipeline.plan import Plan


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
