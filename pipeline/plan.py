"""The config resolved once, and frozen. Everything after this reads the plan, never the config."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from acp_retrieval.features.decoding.pieces import Sampling
from acp_retrieval.features.errors import UserError
from acp_retrieval.models.settings import TrainSettings
from acp_retrieval.pipeline.config.backbones import Backbones, resolve_backbones
from acp_retrieval.pipeline.config.presets import DEFAULT_PRESET
from acp_retrieval.pipeline.config.schema import Config, load_config
from acp_retrieval.pipeline.config.sections import CaptionFile, Split, TeachingFiles

Collections = dict[str, Path]  # folders of media by name; a domain's only folder has the name ""


@dataclass(frozen=True)
class Dataset:
    """One section of the config: collections, which of their files count, and what describes those."""

    key: str  # the section's name, for messages
    collections: Collections  # none where supplied features stand in for media
    split: Split | None
    captions: CaptionFile | None
    features: dict[str, Path]  # supplied by the user, by name

    def paths(self) -> Iterator[Path]:
        yield from (*self.collections.values(), *self.features.values())
        yield from [self.captions.captions] if self.captions else []
        yield from [self.split.file] if self.split and self.split.file else []


@dataclass(frozen=True)
class Plan:
    path: Path  # of the config file
    overrides: tuple[str, ...]
    settings: dict[str, Any]  # the config with its defaults filled in, only to be shown or saved
    workdir: Path
    store: Path
    source: Dataset | None
    target: Dataset
    teaching: TeachingFiles  # `target.captions`; apart from `target`, since no features depend on it
    evaluation: Dataset | None
    whole_source: bool  # or else only a draw from it is extracted
    window_seconds: float | None
    backbones: Backbones
    sampling: Sampling
    precision: str
    device: str
    scheduler: str | None
    max_failed: float
    train: TrainSettings

    @property
    def typed_captions(self) -> Path:
        """The file that the search page keeps. It teaches whenever it is there."""
        return self.path.with_suffix(".captions.csv")

    def teaches(self) -> bool:
        return bool(self.teaching.captions) or self.typed_captions.exists()

    def inputs(self) -> list[Path]:
        """The files and folders that a run reads, and that no command may overwrite."""
        datasets = filter(None, (self.source, self.target, self.evaluation))
        weights = self.backbones.local_weights().values()
        captions = [self.typed_captions, *self.teaching.captions]
        return [self.path, *weights, *captions, *(path for dataset in datasets for path in dataset.paths())]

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
    backbones = resolve_backbones(config)
    if not backbones.aligned:
        _require_pairs_to_train_on(config)
    source, target, evaluation = config.source, config.target, config.evaluation

    def dataset(key: str, media: Path | None, split: Split | None, captions: CaptionFile | None) -> Dataset:
        supplied = {} if key == "evaluation" else config.features
        features = {name: getattr(paths, key) for name, paths in supplied.items()}
        return Dataset(key, {"": media} if media else {}, split, captions, features)

    return Plan(
        path=config.path,
        overrides=config.overrides,
        settings=config.model_dump(),
        workdir=config.workdir,
        store=config.store,
        source=dataset("source", source.media, source.split, source) if source else None,
        target=dataset("target", target.media, target.split, None),
        teaching=TeachingFiles(**target.model_dump(include=set(TeachingFiles.model_fields))),
        evaluation=dataset("evaluation", target.media, evaluation.split, evaluation) if evaluation else None,
        whole_source=config.whole_source or not backbones.aligned,
        window_seconds=target.window_seconds,
        backbones=backbones,
        sampling=Sampling(**config.sampling.model_dump()),
        precision=config.precision,
        device=config.device,
        scheduler=config.scheduler,
        max_failed=config.max_failed,
        train=config.train,
    )


def _require_pairs_to_train_on(config: Config) -> None:
    needs = f"an image-text model with its own text encoder, as in `preset: {DEFAULT_PRESET}`"
    if config.source is None:
        raise UserError(
            f"{config.path}: `source` is missing. Give a captioned collection as `source.media` and "
            f"`source.captions`, or use {needs}, which needs no captions."
        )
    if config.train.method == "zero-shot":
        raise UserError(f"{config.path}: `train.method: zero-shot` needs {needs}.")
