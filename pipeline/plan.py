"""The config resolved once, and frozen. Everything after this reads the plan, never the config."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import orjson

from acp_retrieval.errors import UserError
from acp_retrieval.features.decoding.pieces import Sampling
from acp_retrieval.models.settings import TrainSettings, is_import_path
from acp_retrieval.pipeline.collections.folder import Folder
from acp_retrieval.pipeline.collections.ignore import reaches
from acp_retrieval.pipeline.config.backbones import Backbones, backbones_of_model, resolve_backbones
from acp_retrieval.pipeline.config.own_method import OwnMethod, find_own_method
from acp_retrieval.pipeline.config.presets import DEFAULT_PRESET
from acp_retrieval.pipeline.config.schema import CaptionFile, Config, Split, TeachingFiles, load_config
from acp_retrieval.pipeline.portable import PortableModel, read_model

WITHOUT_EFFECT = ("workdir", "store", "scheduler", "device", "max_failed")  # keys that move no result

Collections = dict[str, Folder]  # by name; a domain's only collection has the name ""


@dataclass(frozen=True)
class Dataset:
    """One section of the config: collections, which of their files count, and what describes those."""

    key: str  # the section's name, for messages
    collections: Collections  # none where supplied features stand in for media
    split: Split | None
    captions: CaptionFile | None
    features: dict[str, Path]  # supplied by the user, by name
    parts: tuple[Dataset, ...] = ()  # of a source that is a list; the splits and captions are then theirs

    @property
    def sections(self) -> tuple[Dataset, ...]:
        return self.parts or (self,)

    def paths(self) -> Iterator[Path]:
        yield from (*(each.root for each in self.collections.values()), *self.features.values())
        for section in self.sections:
            yield from [section.captions.captions] if section.captions else []
            yield from [section.split.file] if section.split and section.split.file else []


@dataclass(frozen=True)
class Plan:
    path: Path  # of the config file
    overrides: tuple[str, ...]
    settings: dict[str, Any]  # the config with its defaults filled in, only to be shown or saved
    workdir: Path
    store: Path
    model: PortableModel | None  # one that is trained already, in place of a source
    source: Dataset | None
    target: Dataset
    teaching: TeachingFiles  # `target.captions`; apart from `target`, since no features depend on it
    vocabulary: tuple[str, ...] | Path  # `target.vocabulary`, or else that of `model`
    validation: Dataset | None
    evaluation: Dataset | None
    whole_source: bool  # or else only a draw from it is extracted
    window_seconds: float | None
    backbones: Backbones
    sampling: Sampling
    precision: str
    device: str
    scheduler: str | None
    keep_offline: bool  # the items of a drive that is not there
    max_failed: float
    train: TrainSettings

    @property
    def outputs(self) -> tuple[Path, Path]:
        """The folders that a run writes to, and that are never listed as input."""
        return self.workdir, self.store

    @property
    def typed_captions(self) -> Path:
        """The file that the search page keeps. It teaches whenever it is there."""
        return self.path.with_suffix(".captions.csv")

    @property
    def typed_log(self) -> Path:
        """The page's changes to that file, which may not all have reached it."""
        return self.path.with_name(f".{self.typed_captions.name}.log")

    @property
    def anchors(self) -> Path:
        """The file that ties each of the user's captions to its picture's content."""
        return self.typed_log.with_suffix(".anchors")

    @property
    def typed_vocabulary(self) -> Path:
        """The file of the terms that were typed on the search page. They count whenever it is there."""
        return self.path.with_suffix(".vocabulary.txt")

    @property
    def vocabulary_files(self) -> list[Path]:
        return [self.typed_vocabulary, *([self.vocabulary] if isinstance(self.vocabulary, Path) else [])]

    def has_captions(self) -> bool:
        return bool(self.teaching.captions) or self.typed_captions.exists()

    def teaches(self) -> bool:
        """Whether the user has given captions of the target, a vocabulary, or a model that was taught."""
        taught = self.vocabulary or (self.model and self.model.taught)
        return bool(taught) or self.has_captions() or self.typed_vocabulary.exists()

    def own_method(self) -> OwnMethod | None:
        """The user's own `train.method`, as its files are now."""
        return find_own_method(self.train.method, self.path.parent)

    def inputs(self) -> list[Path]:
        """The files and folders that a run reads, and that no command may overwrite."""
        datasets = filter(None, (self.source, self.target, self.validation, self.evaluation))
        weights = [*self.backbones.local_weights().values(), *([self.model.path] if self.model else [])]
        taught = [self.typed_captions, *self.teaching.captions, *self.vocabulary_files]
        return [self.path, *weights, *taught, *(path for dataset in datasets for path in dataset.paths())]

    def with_values_used(self, train: dict[str, Any]) -> Plan:
        """The plan with the backbones, and the `train` values of a model's card, filled into its settings."""
        named = self.settings["experts"]  # may hold folders, which are known by less than their paths
        used = {
            "experts": named or [expert.name for expert in self.backbones.visual],
            "text_encoder": self.backbones.query_encoder.name,
            "train": self.settings["train"] | train,
        }
        return replace(self, settings=self.settings | used)

    def model_settings(self) -> dict[str, Any]:
        """The settings to save in a trained model, without those that must not change its file.

        Paths start at the config's folder, so that a copied project agrees.
        """
        unsaved = ("evaluation", *WITHOUT_EFFECT)
        target = {key: value for key, value in self.settings["target"].items() if key != "vocabulary"}
        saved = {key: value for key, value in self.settings.items() if key not in unsaved} | {
            "target": target
        }
        return json.loads(json.dumps(saved, default=lambda path: os.path.relpath(path, self.path.parent)))

    def flat_settings(self) -> dict[str, Any]:
        """Each setting that can move a result, under its key for `--set`. Paths start at the config."""

        def leaves(values: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
            for key, value in values.items():
                if isinstance(value, dict):
                    yield from leaves(value, f"{prefix}{key}.")
                elif value not in (None, []) and prefix + key not in WITHOUT_EFFECT:
                    yield prefix + key, value

        def as_written(path: Path) -> str:
            inside = path.is_relative_to(self.path.parent)
            return os.fsencode(path.relative_to(self.path.parent) if inside else path).decode(
                errors="replace"
            )

        return dict(leaves(orjson.loads(orjson.dumps(self.settings, default=as_written)), ""))

    def require_evaluation(self) -> Dataset:
        if self.evaluation is None:
            raise UserError(
                f"Recall needs captions for some of the target. Add `evaluation.captions` to {self.path}; "
                "they are used for nothing else."
            )
        return self.evaluation


def load_plan(path: Path | str, overrides: Sequence[str] = ()) -> Plan:
    """Read a config file, with overrides such as `train.seed=1`. Opens no media and downloads nothing."""
    return make_plan(load_config(path, overrides))


def make_plan(config: Config) -> Plan:
    model = read_model(config.model) if config.model else None
    backbones = backbones_of_model(model, config) if model else resolve_backbones(config)
    if not model:
        _require_pairs_to_train_on(config, backbones.aligned)
    target, validation, evaluation = config.target, config.train.validation, config.evaluation
    folders = collections_of(name_folders(outermost(target.media)))
    features = {name: paths.target for name, paths in config.features.items()}
    return Plan(
        path=config.path,
        overrides=config.overrides,
        settings=config.model_dump(),
        workdir=config.workdir,
        store=config.store,
        model=model,
        source=_source(config) if config.source else None,
        target=Dataset("target", folders, target.split, None, features),
        teaching=TeachingFiles(**target.model_dump(include=set(TeachingFiles.model_fields))),
        vocabulary=target.vocabulary or tuple(model.vocabulary if model else ()),
        validation=Dataset("train.validation", folders, validation.split, validation, {})
        if validation
        else None,
        evaluation=Dataset("evaluation", folders, evaluation.split, evaluation, {}) if evaluation else None,
        whole_source=config.whole_source or not backbones.aligned,
        window_seconds=target.window_seconds,
        backbones=backbones,
        sampling=Sampling(**config.sampling.model_dump()),
        precision=config.precision,
        device=config.device,
        scheduler=config.scheduler,
        keep_offline=config.offline == "keep",
        max_failed=config.max_failed,
        train=TrainSettings(**config.train.model_dump(exclude={"validation"})),
    )


def _source(config: Config) -> Dataset:
    names = name_folders([section.media for section in config.source if section.media])
    folders = collections_of(names)
    features = {name: paths.source for name, paths in config.features.items() if paths.source}
    parts = []
    for section in config.source:
        own = {names[section.media]: folders[names[section.media]]} if section.media else {}
        parts.append(Dataset("source", own, section.split, section, features))
    return parts[0] if len(parts) == 1 else Dataset("source", folders, None, None, features, tuple(parts))


def _require_pairs_to_train_on(config: Config, aligned: bool) -> None:
    if not config.source and (config.train.validation or is_import_path(config.train.method)):
        key = "validation" if config.train.validation else "method"
        raise UserError(
            f"{config.path}: `train.{key}` has nothing to train without a `source`. Give a captioned "
            "collection as `source.media` and `source.captions`, or remove the key."
        )
    if aligned:
        return
    needs = f"an image-text model with its own text encoder, as in `preset: {DEFAULT_PRESET}`"
    if not config.source:
        raise UserError(
            f"{config.path}: `source` is missing. Give a captioned collection as `source.media` and "
            f"`source.captions`, or use {needs}, which needs no captions."
        )
    if config.train.method == "zero-shot":
        raise UserError(f"{config.path}: `train.method: zero-shot` needs {needs}.")


def outermost(folders: Sequence[Path]) -> list[Path]:
    """Without those whose files another of them holds."""
    real = {folder: _real(folder) for folder in folders}
    return [
        folder
        for folder, inner in real.items()
        if not any(outer != inner and reaches(outer, inner) for outer in real.values())
    ]


def name_folders(folders: Sequence[Path]) -> dict[Path, str]:
    """Each by its own name, and equal names with the folders above: `2023-photos` and `2024-photos`."""
    first: dict[Path, Path] = {}
    for folder in folders:
        first.setdefault(_real(folder), folder)
    depths = dict.fromkeys(first.values(), 1)
    while True:
        names = {folder: "-".join(folder.parts[1:][-depth:]) or "root" for folder, depth in depths.items()}
        counts = Counter(name.casefold() for name in names.values())
        alike = [folder for folder, name in names.items() if counts[name.casefold()] > 1]
        if not (deeper := [folder for folder in alike if depths[folder] < len(folder.parts)]):
            break
        depths |= {folder: depths[folder] + 1 for folder in deeper}
    names |= {folder: f"{names[folder]}-{number}" for number, folder in enumerate(alike, start=1)}
    return {folder: names[first[_real(folder)]] if len(names) > 1 else "" for folder in folders}


def collections_of(names: dict[Path, str]) -> Collections:
    """In order of name, and a folder that is given twice as it was first."""
    return dict(sorted({name: Folder(folder) for folder, name in reversed(names.items())}.items()))


def _real(folder: Path) -> Path:
    return Path(os.path.realpath(folder))
