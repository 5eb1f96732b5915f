"""Any image-text model: a vision tower and a text tower that share one space.

The model's own files decide what runs it. A library is imported only when chosen, which takes seconds.
"""

from pathlib import Path
from types import ModuleType

from acp_retrieval.features.backbones import siglip
from acp_retrieval.features.backbones.network import VisualNetwork
from acp_retrieval.features.backbones.text import TextEncoder
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.kernels.hardware import Runtime
from acp_retrieval.features.weights.checkpoints import read_checkpoint


def load_vision(expert: Expert, path: Path, runtime: Runtime) -> VisualNetwork:
    return _implementation(expert, path).load_vision(expert, path, runtime)


def load_text(expert: Expert, path: Path, runtime: Runtime) -> TextEncoder:
    return _implementation(expert, path).load_text(expert, path, runtime)


def read_logit_scale(path: Path) -> float | None:
    state = read_checkpoint(path)
    if "logit_scale" in state:
        return state["logit_scale"].float().exp().item()
    return 1 / state["temperature"].item() if "temperature" in state else None


def _implementation(expert: Expert, path: Path) -> ModuleType:
    return siglip
