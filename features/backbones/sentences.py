"""Any Sentence-Transformer, through its own library."""

import threading
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer
from transformers.utils.logging import disable_progress_bar

from acp_retrieval.features.backbones.network import TextNetwork
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.kernels.hardware import Runtime


def load(_expert: Expert, path: Path, runtime: Runtime) -> TextNetwork:
    if not path.is_dir():
        raise ValueError("a Sentence-Transformer is a folder, not a single file")
    disable_progress_bar()
    model = SentenceTransformer(str(path), device=str(runtime.device), local_files_only=True)
    model.to(runtime.dtype)
    batch_size = 64 if runtime.device.type == "cpu" else 256
    tokenising = threading.Lock()  # the library reconfigures its tokeniser on every call

    def encode(texts: list[str]) -> np.ndarray:
        with tokenising:
            vectors = model.encode(texts, batch_size=batch_size, show_progress_bar=False)
        return np.asarray(vectors, dtype=np.float32)

    return encode
