"""The config file's keys, with their types, defaults and checks."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidationInfo,
    WrapSerializer,
    field_validator,
    model_validator,
)

from acp_retrieval.errors import UserError
from acp_retrieval.features.experts import PRECISIONS
from acp_retrieval.features.kernels.machine import DEVICES
from acp_retrieval.models.settings import TrainSettings
from acp_retrieval.pipeline.config.file import read_document
from acp_retrieval.pipeline.config.messages import explain, suggest
from acp_retrieval.pipeline.config.presets import DEFAULT_PRESET, PRESETS

MIN_WINDOW_SECONDS = 0.1

_CHOICES = {"preset": tuple(PRESETS), "precision": PRECISIONS, "device": DEVICES, "offline": ("keep", "drop")}


def _absolute(value: Any, info: ValidationInfo) -> Path:
    if not isinstance(value, str | Path) or not str(value).strip() or "\0" in str(value):
        raise ValueError("give one path.")
    return absolute(value, info.context["folder"] if info.context else Path.cwd())


def absolute(value: str | Path, folder: Path) -> Path:
    path = folder / os.path.expanduser(value)  # noqa: PTH111 - Path.expanduser raises on a name like ~old
    # The last part is not followed: model caches link `model.safetensors` to a blob with no suffix.
    if path.name == "..":
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(path.parent), path.name)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _terms_or_file(value: Any, info: ValidationInfo) -> tuple[str, ...] | Path:
    if isinstance(value, str | Path):
        return _absolute(value, info)
    if not isinstance(value, list | tuple) or not all(isinstance(term, str | None) for term in value):
        raise ValueError("give a file, or a list such as [river, forest]. Put a term with a colon in quotes.")
    return tuple(filter(None, value))


def _as_written(values: Any, serialise: SerializerFunctionWrapHandler) -> Any:
    """A list of one is saved as its value."""
    saved = serialise(values)
    return saved if len(saved) > 1 else next(iter(saved), None)


Location = Annotated[Path, BeforeValidator(_absolute)]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
type OneOrMore[Value] = Annotated[tuple[Value, ...], BeforeValidator(_listed), WrapSerializer(_as_written)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _prepare(cls, values: Any, info: ValidationInfo) -> Any:
        values = cls.expand(values, info)
        if not isinstance(values, dict):
            return values
        # A key left blank means its default, so that the lines under it can be commented out.
        return {
            key: value for key, value in values.items() if value is not None or key not in cls.model_fields
        }

    @classmethod
    def expand(cls, values: Any, info: ValidationInfo) -> Any:
        """Spell out short forms, and defaults that depend on other keys."""
        return values


class Split(Section):
    """Some of a domain's files: `ids`, the ids in `file`, or those that `file` puts in the split `name`.

    With `name` and no `file`, the domain's caption file is meant.
    """

    ids: Names | None = None
    file: Location | None = None
    name: Names = ()
    id_column: str | None = None
    split_column: str | None = None

    @classmethod
    def expand(cls, values: Any, info: ValidationInfo) -> Any:
        if isinstance(values, list | tuple):
            return {"ids": values}
        if isinstance(values, str):
            is_word = re.fullmatch(r"[\w-]+", values) and not _absolute(values, info).is_file()
            return {"name" if is_word else "file": values}
        return values

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.ids) == bool(self.file or self.name):
            raise ValueError("give a list of ids, a file of ids, or a split's `name` with its `file`.")
        return self


class CaptionColumns(Section):
    """The columns to read when they cannot be recognised."""

    id_column: str | None = None
    caption_column: Names = ()
    start_column: str | None = None
    end_column: str | None = None
    timed: bool = True

    @model_validator(mode="after")
    def _both_times(self) -> Self:
        if (self.start_column is None) != (self.end_column is None):
            raise ValueError("give `start_column` and `end_column` together.")
        return self


class CaptionFile(CaptionColumns):
    captions: Location
    split: Split | None = None


class TeachingFiles(CaptionColumns):
    """Captions of some of the target."""

    captions: Annotated[tuple[Location, ...], BeforeValidator(_listed)] = ()


class Source(CaptionFile):
    media: Location | None = None

    @classmethod
    def expand(cls, values: Any, info: ValidationInfo) -> Any:
        if isinstance(values, dict) and isinstance(values.get("media"), list):
            raise ValueError("give each folder a section of its own: `- {media: FOLDER, captions: FILE}`.")
        if isinstance(values, dict) and values.get("captions") is None:
            return values | {"captions": values.get("media")}
        return values


class Target(TeachingFiles):
    """`window_seconds` is None for the default rule, and 0 to keep every video whole."""

    media: OneOrMore[Location] = ()
    vocabulary: Annotated[tuple[str, ...] | Path, BeforeValidator(_terms_or_file)] = ()
    window_seconds: float | None = None
    split: Split | None = None

    @field_validator("window_seconds", mode="before")
    @classmethod
    def _off(cls, value: Any) -> Any:
        return 0 if str(value).lower() in ("off", "false", "no", "none") else value

    @field_validator("window_seconds")
    @classmethod
    def _long_enough(cls, value: float) -> float:
        if value != 0 and value < MIN_WINDOW_SECONDS:
            raise ValueError(f"give at least {MIN_WINDOW_SECONDS} seconds, or `off` to keep videos whole.")
        return value

    @field_validator("split")
    @classmethod
    def _names_its_file(cls, split: Split) -> Split:
        if split.name and split.file is None:
            raise ValueError(f"say which file defines it: `{{file: FILE, name: {split.name[0]}}}`.")
        return split


class FrameSampling(Section):
    fps: float = Field(default=1.0, gt=0)
    max_frames: int | None = Field(default=None, ge=1)
    crops: bool = False


class Precomputed(Section):
    """Features that the user already has. A path may go on inside an HDF5 file: `all.h5/source/resnet50`."""

    source: Location | None = None
    target: Location

    @classmethod
    def expand(cls, values: Any, info: ValidationInfo) -> Any:
        return {"source": values, "target": values} if isinstance(values, str) else values


class Validation(CaptionFile):
    """Captions of some of the target, which choose the training step to keep."""

    @classmethod
    def expand(cls, values: Any, info: ValidationInfo) -> Any:
        return {"captions": values} if isinstance(values, str) else values


class Train(TrainSettings):
    validation: Validation | None = None


class Config(Section):
    path: Path = Field(exclude=True)
    overrides: tuple[str, ...] = Field(default=(), exclude=True)
    preset: str = DEFAULT_PRESET
    workdir: Location
    store: Location
    model: Location | None = None
    source: OneOrMore[Source] = ()
    target: Target = Target()
    evaluation: CaptionFile | None = None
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
    train: Train = Train.model_validate({})

    @classmethod
    def expand(cls, values: Any, info: ValidationInfo) -> Any:
        if values.get("model"):  # it is trained already, and its source may be on another machine
            values = values | {"source": None, "train": None}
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
            if re.fullmatch(r"(caption_)?(ids|embeddings)|captions|caption_features|bias|keel", name):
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
