"""What each stage depends on, in terms that `acp status` can check without reading any file's content."""

from typing import NamedTuple

from acp_retrieval.features.experts import Expert
from acp_retrieval.features.files import digest
from acp_retrieval.models.settings import TrainSettings
from acp_retrieval.pipeline.catalogue.files.listing import input_stamps
from acp_retrieval.pipeline.config.schema import Config

SAMPLING = "`sampling`"
_FILES = {
    "source_media": "the source files",
    "source_captions": "the source captions",
    "target_media": "the target files",
    "evaluation": "the evaluation captions",
}
_SOURCE = ("`source`", _FILES["source_media"], _FILES["source_captions"])
_TARGET = ("`target`", _FILES["target_media"])
_VISUAL = ("`experts`", SAMPLING, "`precision`")
_CLUSTERING = ("`train.seed`", "`train.max_items`")


class Needs(NamedTuple):
    facts: tuple[str, ...]
    stages: tuple[str, ...] = ()


NEEDS = {
    "catalogue": Needs(_SOURCE + _TARGET),
    "source-features": Needs(_SOURCE + _VISUAL),
    "target-features": Needs(_TARGET + _VISUAL),
    "caption-features": Needs((*_SOURCE, "`text_encoder`", "`precision`")),
    "text-keels": Needs(("`train.text_keels`", *_CLUSTERING), ("caption-features",)),
    "visual-keels": Needs(("`train.visual_keels`", *_CLUSTERING), ("target-features",)),
    "train": Needs(
        ("`source`", "`text_encoder`", *(f"`train.{key}`" for key in TrainSettings.model_fields)),
        ("source-features", "text-keels", "visual-keels"),
    ),
    "index": Needs((), ("train", "target-features")),
    "evaluate": Needs(("`evaluation`", _FILES["evaluation"]), ("index",)),
    "report": Needs(("`evaluation`",), ("index", "evaluate")),
}


def stages_of(config: Config) -> list[str]:
    """The stages that a whole run of `config` has, in order."""
    absent = [] if config.source else ["source-features", "caption-features", "text-keels"]
    absent += [] if config.evaluation else ["evaluate"]
    return [name for name in NEEDS if name not in absent]


def file_facts(config: Config) -> dict[str, str]:
    """A hash of the names, sizes and times of each group of input files."""
    stamps = input_stamps(config)
    return {label: stamps[part] for part, label in _FILES.items()}


def setting_facts(config: Config) -> dict[str, str]:
    """A hash of each setting. Folders are left out, so that moving a project changes nothing."""
    values: dict[str, object] = {
        name: section and section.model_dump(exclude={"media": True, "captions": True, "split": {"file"}})
        for name, section in (
            ("source", config.source),
            ("target", config.target),
            ("evaluation", config.evaluation),
        )
    }
    values |= {
        "experts": ([*map(_identity, config.visual_experts())], list(config.features)),
        "text_encoder": (_identity(config.query_encoder()), _identity(config.keel_encoder())),
        "sampling": config.sampling.model_dump(),
        "precision": config.precision,
    }
    values |= {f"train.{key}": value for key, value in config.train.model_dump().items()}
    return {f"`{key}`": digest(value) for key, value in values.items()}


def changed(then: dict[str, str], now: dict[str, str]) -> list[str]:
    """The facts that both know and that differ."""
    return [fact for fact, value in then.items() if now.get(fact, value) != value]


def _identity(expert: Expert) -> object:
    local = expert.weights and expert.weights.stat()
    return expert.name, local and (local.st_size, local.st_mtime_ns)
