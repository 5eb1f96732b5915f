"""Search uncaptioned images and videos by text.

    import acp_retrieval as acp

    acp.run("acp.yaml")
    hits = acp.load("acp.yaml").search("a dog on a beach", top=5)

The subpackages are the four folders at the top of the repository. In a checkout, links here lead to them.
"""

from __future__ import annotations  # or `inspect.signature` would fail on the names that only mypy imports

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from acp_retrieval.flows.prefect.names import as_list
from acp_retrieval.pipeline.config.presets import DEFAULT_CONFIG

if TYPE_CHECKING:
    from acp_retrieval.pipeline.engine.host import StageResult
    from acp_retrieval.pipeline.search.searcher import Searcher


def run(
    config: Path | str = DEFAULT_CONFIG, overrides: Sequence[str] = (), force: Sequence[str] = ()
) -> list[StageResult]:
    """Run both flows. `overrides` are like `train.seed=1`, and `force` names stages to redo."""
    return _operate("run", config, overrides, force)


def extract(
    config: Path | str = DEFAULT_CONFIG, overrides: Sequence[str] = (), force: Sequence[str] = ()
) -> list[StageResult]:
    """Run the flow `extract-features`."""
    return _operate("extract", config, overrides, force)


def train(
    config: Path | str = DEFAULT_CONFIG, overrides: Sequence[str] = (), force: Sequence[str] = ()
) -> list[StageResult]:
    """Run the flow `train-adapt`, which first does any extraction that is missing."""
    return _operate("train", config, overrides, force)


def index(
    config: Path | str = DEFAULT_CONFIG, overrides: Sequence[str] = (), force: Sequence[str] = ()
) -> list[StageResult]:
    """Index the target as it is now with the model that is already trained."""
    return _operate("index", config, overrides, force)


def check(config: Path | str = DEFAULT_CONFIG, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """What the config's folders and caption files hold. Loads no model and writes nothing."""
    return _operate("check", config, overrides)


def evaluate(
    config: Path | str = DEFAULT_CONFIG, overrides: Sequence[str] = (), *, ranks: bool = False
) -> dict[str, Any]:
    """Recall and ranks, in both directions, on the `evaluation` captions. `ranks` adds each query's own."""
    return _operate("evaluate", config, overrides, ranks)


def compare(
    config: Path | str = DEFAULT_CONFIG,
    overrides: Sequence[str] = (),
    seeds: int = 3,
    grid: Sequence[str] = (),
    rows: Sequence[str] = (),
) -> dict[str, Any]:
    """Baselines and ablations, or a `grid` of settings such as `train.hubness=0,0.5`."""
    return _operate("compare", config, overrides, seeds, grid, rows)


def suggest(
    config: Path | str = DEFAULT_CONFIG,
    overrides: Sequence[str] = (),
    *,
    count: int = 20,
    output: Path | str | None = None,
) -> list[dict[str, str | None]]:
    """The `id` and `path` of the items whose captions would help most. `output` gets a CSV to fill in."""
    return _operate("suggest", config, overrides, count, Path(output) if output else None)


def tag(config: Path | str = DEFAULT_CONFIG, overrides: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Every item's `id`, `path`, `tag`, `confidence` and `runners_up`. The index is updated first."""
    return _operate("tag", config, overrides)


def runs(config: Path | str = DEFAULT_CONFIG, overrides: Sequence[str] = ()) -> list[dict[str, Any]]:
    """The workdir's results, with the settings that differ between them."""
    return _operate("runs", config, overrides)


def status(config: Path | str = DEFAULT_CONFIG, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Each stage's state with its reason, and the files that could not be read."""
    return _operate("status", config, overrides)


def export(config: Path | str, out: Path | str, overrides: Sequence[str] = ()) -> None:
    """Write features and embeddings to one plain HDF5 file, or the model to a `.safetensors` file."""
    _operate("export", config, overrides, Path(out))


def load(config: Path | str = DEFAULT_CONFIG, overrides: Sequence[str] = ()) -> Searcher:
    """A finished run, with `search`, `search_many`, `embed_texts` and `embed_files`."""
    return _operate("load", config, overrides)


def _operate(name: str, config: Path | str, overrides: Sequence[str], *arguments: Any) -> Any:
    from acp_retrieval.flows import operations
    from acp_retrieval.pipeline.plan import load_plan

    return getattr(operations, name)(load_plan(config, as_list(overrides)), *arguments)


_EXPORTS = {  # imported on first use, since Prefect and torch take seconds to load
    "UserError": "errors",
    "DataError": "errors",
    "Batch": "models.training.methods",
    "acp_losses": "models.training.methods",
    "extract_features": "flows.prefect.flows",
    "train_adapt": "flows.prefect.flows",
    "index_new_files": "flows.prefect.flows",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_EXPORTS[name]}"), name)
