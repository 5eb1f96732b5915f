"""The config file's top-level keys. Imports nothing heavy."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import (
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from acp_retrieval.features.errors import UserError
from acp_retrieval.features.experts import PRECISIONS
from acp_retrieval.features.kernels.machine import DEVICES
from acp_retrieval.models.settings import TrainSettings
from acp_retrieval.pipeline.config.file import read_document
from acp_retrieval.pipeline.config.messages import explain, suggest
from acp_retrieval.pipeline.config.presets import DEFAULT_PRESET, PRESETS
from acp_retrieval.pipeline.config.sections import (
    Evaluation,
    FrameSampling,
    Location,
    Names,
    OneOrMore,
    Precomputed,
    Section,
    Source,
    Target,
    absolute,
)

_CHOICES = {"preset": tuple(PRESETS), "precision": PRECISIONS, "device": DEVICES, "offline": ("keep", "drop")}


class Config(Section):
    path: Path = Field(exclude=True)
    overrides: tuple[str, ...] = Field(default=(), exclude=True)
    preset: str = DEFAULT_PRESET
    workdir: Location
    store: Location
    source: OneOrMore[Source] = ()
    target: Target = Target()
    evaluation: Evaluation | None = None
    experts: Names | None = None
    text_encoder: str | None = None
    weights: dict[str, Location] = Field(default_factory=dict)
    features: dict[str, Precomputed] = Field(default_factory=dict)
    sampling: FrameSampling = FrameSampling()
    precision: str = "auto"
    device: str = "auto"
    scheduler: str | None = None
    whole_source: bool = False
    offline: str = "keep"
    max_failed: float = Field(0.1, ge=0, le=1)
    train: TrainSettings = TrainSettings.model_validate({})

    @classmethod
    def expand(cls, values: Any, info: ValidationInfo) -> Any:
        workdir = values.get("workdir") or f"runs/{Path(values['path']).stem}"
        return values | {"workdir": workdir, "store": values.get("store") or f"{workdir}/store"}

    @field_validator("preset", "precision", "device", "offline")
    @classmethod
    def _known(cls, value: str, info: ValidationInfo) -> str:
        choices = _CHOICES[str(info.field_name)]
        if value.lower() not in choices:
            raise ValueError(f"`{value}` is not known. {suggest(value, choices)}")
        return value.lower()

    @field_validator("features")
    @classmethod
    def _usable_names(cls, features: dict[str, Precomputed]) -> dict[str, Precomputed]:
        for name in features:
            if not re.fullmatch(r"\w[\w.-]*", name):
                raise ValueError(f"name features with letters, digits, `_`, `-` and `.`, not `{name}`.")
            if re.fullmatch(r"(caption_)?(ids|embeddings)|captions|caption_features|bias", name):
                raise ValueError(f"`acp export` uses the name `{name}`. Choose another, such as the model's.")
        return features

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        backbones = self.expert_names()
        if not backbones and not self.features:
            raise ValueError("`experts` is empty. Name an expert, or remove the key to use the preset's.")
        folders = [bool(section.media) for section in self.source]
        for name, given in (("source", folders), ("target", [bool(self.target.media)])):
            if not all(given) and (backbones or any(given)):
                raise ValueError(f"`{name}.media` is missing. Give the folder of images or videos.")
        for name, paths in self.features.items():
            if self.source and paths.source is None:
                raise ValueError(f"`features.{name}.source` is missing. Both domains need the same features.")
        return self

    def expert_names(self) -> tuple[str, ...]:
        """The visual experts to run. The preset's do not apply where `features` stand in for media."""
        names = self.experts
        if names is None:
            has_media = self.target.media and all(section.media for section in self.source)
            names = PRESETS[self.preset].experts if has_media or not self.features else ()
        return tuple(name for name in dict.fromkeys(names) if name not in self.features)

    def locate(self, path: str) -> Path:
        return absolute(path, self.path.parent)


def load_config(path: Path | str, overrides: Sequence[str] = ()) -> Config:
    """Read a config file, with overrides such as `train.seed=1`. Looks at none of the inputs."""
    file = absolute(path, Path.cwd())
    document = read_document(file, overrides)
    origin = {"path": file, "overrides": tuple(overrides)}
    for key in origin.keys() & document.values.keys():
        raise UserError(
            f"{document.place((key,))}: unknown key `{key}`. docs/configuration.md lists the keys."
        )
    try:
        return Config.model_validate(document.values | origin, context={"folder": file.parent})
    except ValidationError as error:
        raise UserError(explain(error, Config, document)) from None
