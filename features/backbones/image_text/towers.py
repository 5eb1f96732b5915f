"""The loaders of every image-text model. Its own files decide what runs it."""

import importlib
from pathlib import Path
from types import ModuleType

from acp_retrieval.features.backbones.image_text import siglip
from acp_retrieval.features.backbones.network import VisualNetwork
from acp_retrieval.features.backbones.text import TextEncoder
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.kernels.runtime import Runtime
from acp_retrieval.features.weights.checkpoints import read_checkpoint
from acp_retrieval.features.weights.folders import is_open_clip


def load_vision(expert: Expert, path: Path, runtime: Runtime) -> VisualNetwork:
    return _implementation(expert, path).load_vision(expert, path, runtime)


def load_text(expert: Expert, path: Path, runtime: Runtime) -> TextEncoder:
    return _implementation(expert, path).load_text(expert, path, runtime)


def read_logit_scale(path: Path) -> float | None:
    state = read_checkpoint(path)
    state = {key.removeprefix("module."): value for key, value in state.get("state_dict", state).items()}
    if "logit_scale" in state:
        return state["logit_scale"].float().exp().item()
    return 1 / state["temperature"].item() if "temperature" in state else None


def _implementation(expert: Expert, path: Path) -> ModuleType:
    """A library is imported only when it is chosen, as that takes seconds."""
    if is_open_clip(path):
        return importlib.import_module(".open_clip_models", __package__)
    if siglip.computes(expert, path):
        return siglip
    return importlib.import_module(".transformers_models", __package__)
