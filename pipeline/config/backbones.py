"""The networks that a config's `preset`, `experts`, `text_encoder` and `weights` stand for."""

from dataclasses import dataclass, replace
from pathlib import Path

from acp_retrieval.errors import UserError
from acp_retrieval.features import encode
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.registry import (
    TEXT_ENCODERS,
    VISUAL_EXPERTS,
    configured_expert,
    find_expert,
    find_text_encoder,
)
from acp_retrieval.pipeline.config.messages import suggest
from acp_retrieval.pipeline.config.presets import PRESETS
from acp_retrieval.pipeline.config.schema import Config


@dataclass(frozen=True)
class Backbones:
    visual: tuple[Expert, ...]  # an image-text model comes first
    keel_encoder: Expert  # the Sentence-Transformer whose space the text keels are in
    aligned: bool  # whether queries go through the first visual expert's own text tower

    @property
    def query_encoder(self) -> Expert:
        tower = self.visual[0].text_tower if self.aligned else None
        return tower or self.keel_encoder

    def by_name(self) -> dict[str, Expert]:
        return {expert.name: expert for expert in (*self.visual, self.query_encoder, self.keel_encoder)}

    def local_weights(self) -> dict[str, Path]:
        return {name: expert.weights for name, expert in self.by_name().items() if expert.weights}

    def pinned(self) -> "Backbones":
        """The backbones fixed to their present weights. One with no revision in the table is downloaded."""
        return replace(self, visual=tuple(map(_pinned, self.visual)), keel_encoder=_pinned(self.keel_encoder))


def resolve_backbones(config: Config) -> Backbones:
    experts = [_expert(name, config) for name in config.expert_names()]
    towers = {expert.text_tower.name: expert for expert in experts if expert.text_tower}
    chosen = config.text_encoder
    paired = towers.get(chosen) if chosen else next(iter(towers.values()), None)
    for expert in VISUAL_EXPERTS.values():
        if not paired and expert.text_tower and expert.text_tower.name == chosen:
            raise UserError(f"{config.path}: `text_encoder: {chosen}` needs `{expert.name}` in `experts`.")
    sentences = chosen if chosen and not paired else PRESETS[config.preset].sentence_transformer
    backbones = Backbones(
        visual=tuple(sorted(dict.fromkeys(experts), key=lambda expert: expert != paired)),
        keel_encoder=find_text_encoder(sentences, config.weights.get(sentences)),
        aligned=paired is not None,
    )
    known = dict.fromkeys([*backbones.by_name(), *config.expert_names(), *VISUAL_EXPERTS, *TEXT_ENCODERS])
    for name in config.weights.keys() - known.keys():
        raise UserError(f"{config.path}: `weights.{name}` names no expert. {suggest(name, known)}")
    return backbones


def _expert(name: str, config: Config) -> Expert:
    """The expert that `name` means: a built-in one, or else a folder, which is named without its path."""
    folder = config.locate(name)
    if not (name.startswith(("/", ".", "~")) or (name not in VISUAL_EXPERTS and folder.is_dir())):
        return configured_expert(name, config.weights)
    expert = find_expert(str(folder))
    tower = expert.text_tower and replace(expert.text_tower, name=f"{folder.name}-text")
    return replace(expert, name=folder.name, text_tower=tower)


def _pinned(expert: Expert) -> Expert:
    provenance = expert.provenance()
    return encode.pin(expert) if provenance is None else expert.pinned(provenance)
