"""The networks that a config's `preset`, `experts`, `text_encoder`, `weights` and `model` stand for."""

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
from acp_retrieval.pipeline.portable import PortableModel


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

    def pinned(self) -> Backbones:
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


def backbones_of_model(model: PortableModel, config: Config) -> Backbones:
    """Those that `model` was trained on, at the same revisions. A config that names others is refused."""
    origins, encoder = model.card["backbones"], model.card["query_encoder"]
    needed = [name for name, _ in model.card["keel_experts"]]

    def refusal(fault: str) -> UserError:
        return UserError(
            f"{config.path}: {model.path.name} works only with the backbones that it was trained on: "
            f"{', '.join([*needed, encoder])}. {fault}"
        )

    supplied = [name for name in needed if name not in origins]
    if set(supplied) != config.features.keys():
        raise refusal(f"`features` must name {' and '.join(supplied) or 'nothing'}.")
    if not config.model_fields_set & {"preset", "experts", "text_encoder"}:
        for name in origins.keys() & needed:
            if origins[name]["spec"]["name"] != name:
                raise refusal(f"Name your copy of the folder {name} under `experts`.")
        config = config.model_copy(update={"experts": tuple(needed), "text_encoder": encoder})
    backbones = resolve_backbones(config)
    # An action expert is missing from a model that saw no video.
    visual = [expert for expert in backbones.visual if expert.name in origins or not expert.video_only]
    given = {expert.name: expert for expert in (*visual, backbones.query_encoder)}
    if given.keys() != origins.keys():
        raise refusal(
            f"The config gives {', '.join(given)}. Remove its `preset`, `experts` and `text_encoder`."
        )
    for name, expert in given.items():
        spec, provenance = origins[name]["spec"], origins[name]["provenance"]
        same_settings = not expert.weights or provenance in (None, expert.provenance())
        if not (spec.items() <= expert.spec().items() and same_settings):
            local = spec["weights"].startswith("xxh3:")
            fix = (
                f"Give the very same as `weights.{name}`" if local else f"It needs those of {spec['weights']}"
            )
            raise refusal(f"Here {name} has other weights or settings. {fix}.")

    def as_trained(expert: Expert) -> Expert:
        provenance = origins.get(expert.name, {}).get("provenance")
        return expert if provenance is None else expert.pinned(provenance)

    return Backbones(tuple(map(as_trained, visual)), as_trained(backbones.keel_encoder), backbones.aligned)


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
