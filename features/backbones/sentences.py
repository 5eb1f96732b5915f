"""Any Sentence-Transformer, through its own library."""

import threading
from pathlib import Path
from typing import Any

import numpy as np
from sentence_transformers import SentenceTransformer

from acp_retrieval.features.backbones.network import TextEncoder, require_vocabulary
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.kernels.runtime import Runtime
from acp_retrieval.features.weights.checkpoints import BadCheckpoint, reading, require_match
from acp_retrieval.features.weights.download import quiet_transformers
from acp_retrieval.features.weights.folders import read_settings


def load(expert: Expert, path: Path, runtime: Runtime) -> TextEncoder:
    if not path.is_dir():
        raise BadCheckpoint("a Sentence-Transformer is a folder, not a single file")
    with reading(), quiet_transformers():
        model = SentenceTransformer(str(path), device="cpu", local_files_only=True)
        if model.transformers_model is not None:
            _require_whole(model, path)
    model.to(runtime.device, runtime.dtype)
    batch_size = 64 if runtime.device.type == "cpu" else 256
    tokenising = threading.Lock()  # the library reconfigures its tokeniser on every call

    def encode(texts: list[str]) -> np.ndarray:
        with tokenising:
            vectors = model.encode(
                texts, prompt=expert.prompt or None, batch_size=batch_size, show_progress_bar=False
            )
        return np.asarray(vectors, dtype=np.float32)

    def cut(texts: list[str]) -> list[bool]:
        if model.transformers_model is None:  # static embeddings have no limit
            return [False] * len(texts)
        with tokenising:
            tokens = model.tokenizer([f"{expert.prompt}{text}" for text in texts], verbose=False)
        return [len(ids) > (model.max_seq_length or len(ids)) for ids in tokens["input_ids"]]

    return TextEncoder(encode, cut)


def _require_whole(model: Any, path: Path) -> None:
    """Refuse a model with a missing tensor, which the library would silently leave random."""
    network, modules = model.transformers_model, read_settings(path / "modules.json")
    folder = path / modules[0]["path"] if modules else path
    _, report = type(network).from_pretrained(folder, config=network.config, output_loading_info=True)
    require_match(sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")))  # unused
    require_vocabulary(model.tokenizer)
