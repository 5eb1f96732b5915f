"""Search uncaptioned images and videos by text.

    import acp_retrieval as acp

    acp.run("acp.yaml")
    hits = acp.load("acp.yaml").search("a dog on a beach", top=5)

Python callers, the `acp` command, Prefect and Dask all come in through this module, because `features`,
`flows`, `models` and `pipeline` are also common names in users' own folders. `own_packages` keeps them apart.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.host import StageResult
    from pipeline.search import Searcher

DEFAULT_CONFIG = "acp.yaml"

_HOME = Path(__file__).resolve().parent
_PACKAGES = ("features", "flows", "models", "pipeline")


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


def evaluate(config: Path | str = DEFAULT_CONFIG, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Recall and ranks, in both directions, against the captions under `evaluation`."""
    return _operate("evaluate", config, overrides)


def compare(
    config: Path | str = DEFAULT_CONFIG, overrides: Sequence[str] = (), seeds: int = 3
) -> dict[str, Any]:
    """Baselines and ablations, trained from the cached features."""
    return _operate("compare", config, overrides, seeds)


def status(config: Path | str = DEFAULT_CONFIG, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Each stage's state with its reason, and the files that could not be read."""
    return _operate("status", config, overrides)


def export(config: Path | str, out: Path | str, overrides: Sequence[str] = ()) -> None:
    """Write ids, captions, features and embeddings to one plain HDF5 file."""
    _operate("export", config, overrides, Path(out))


def load(config: Path | str = DEFAULT_CONFIG, overrides: Sequence[str] = ()) -> Searcher:
    """A finished run, with `search`, `search_many`, `embed_texts` and `embed_files`."""
    searcher = _operate("load", config, overrides)
    for method in ("search", "search_many", "embed_texts", "embed_files"):  # they import as they go
        setattr(searcher, method, own_packages()(getattr(searcher, method)))
    return searcher


def _operate(name: str, config: Path | str, overrides: Sequence[str], *arguments: Any) -> Any:
    with own_packages():
        from flows import operations
        from pipeline.config import load_config

        return getattr(operations, name)(load_config(config, operations.as_list(overrides)), *arguments)


# Entry points of other programs


def main() -> None:
    """The `acp` command."""
    with own_packages():
        importlib.import_module("flows.cli").main()


def _extract_on_worker(request: bytes) -> bytes:
    """The task that Dask runs. It takes and gives bytes so that Dask never imports our packages itself."""
    with own_packages():
        return importlib.import_module("flows.cluster").answer(request)


_EXPORTS = {
    "UserError": "pipeline.errors",
    "DataError": "pipeline.errors",
    "extract_features": "flows.definitions",
    "train_adapt": "flows.definitions",
    "prefect_plugin": "flows.prefect_plugin",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with own_packages():
        module = importlib.import_module(_EXPORTS[name])
    return module if name == "prefect_plugin" else getattr(module, name)


# Keeping our packages and the user's apart

_lock = threading.RLock()
_depth = 0
_contested: set[str] = set()
_set_aside: dict[str, ModuleType] = {}


@contextmanager
def own_packages() -> Iterator[None]:
    """Within the block our four package names mean our packages. Outside it, a user's keep their names."""
    global _depth
    with _lock:
        if _depth == 0:
            _swap_in()
        _depth += 1
    try:
        yield
    finally:
        with _lock:
            _depth -= 1
            if _depth == 0:
                _exchange(_contested)


def _swap_in() -> None:
    _exchange(_contested)
    for name in set(_PACKAGES) - _contested:
        if not _is_ours(name):
            _contested.add(name)
            _exchange({name})
            spec = PathFinder.find_spec(name, [str(_HOME)])
            assert spec and spec.loader, f"{name} is not installed beside {__file__}"
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])


def _is_ours(name: str) -> bool:
    if name in sys.modules:
        spec = sys.modules[name].__spec__
    else:  # the current folder counts even when it is not on the path, because Prefect adds it later
        spec = PathFinder.find_spec(name, [""]) or importlib.util.find_spec(name)
    return bool(spec and spec.origin and Path(spec.origin).resolve().parent == _HOME / name)


def _exchange(packages: set[str]) -> None:
    """Swap the loaded modules of these packages with the ones set aside."""
    if not packages:
        return
    loaded, waiting = (
        {name: modules.pop(name) for name in list(modules) if name.partition(".")[0] in packages}
        for modules in (sys.modules, _set_aside)
    )
    sys.modules.update(waiting)
    _set_aside.update(loaded)
