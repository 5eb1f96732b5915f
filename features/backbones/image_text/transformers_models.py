"""Any dual encoder that transformers loads, such as CLIP, with its own processor and tokeniser."""

import threading
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

from acp_retrieval.features.backbones.library import LibraryPictures, in_batches, require_vocabulary
from acp_retrieval.features.backbones.network import VisualNetwork
from acp_retrieval.features.backbones.text import TextEncoder
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.kernels.runtime import Runtime
from acp_retrieval.features.weights.checkpoints import BadCheckpoint, reading, require_match, require_rows
from acp_retrieval.features.weights.quiet import quiet_transformers

_LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
# Towers that read their last position were trained on padding, and are short. Longer ones mask it.
_ALWAYS_PADDED = 77


def load_vision(_expert: Expert, path: Path, runtime: Runtime) -> VisualNetwork:
    model = _model(path).to(runtime.device)
    with reading():
        processor = AutoImageProcessor.from_pretrained(path, **_LOCAL)

    def embed(pictures: list[Image.Image]) -> Tensor:
        inputs = processor(images=pictures, return_tensors="pt")
        return _pooled(model.get_image_features(**inputs.to(runtime.device)))

    return LibraryPictures(embed, runtime)


def load_text(_expert: Expert, path: Path, runtime: Runtime) -> TextEncoder:
    model = _model(path).to(runtime.device)
    with reading():
        tokeniser = AutoTokenizer.from_pretrained(path, **_LOCAL)
        config = model.config.text_config
        limit = min(tokeniser.model_max_length, config.max_position_embeddings)
    require_vocabulary(tokeniser)
    require_rows(config.vocab_size, tokeniser.vocab_size)
    fold = str.lower if tokeniser.init_kwargs.get("do_lower_case") else str  # not every class applies it
    padding = "max_length" if limit <= _ALWAYS_PADDED else "longest"
    tokenising = threading.Lock()  # the library reconfigures its tokeniser on every call

    def tokenise(texts: list[str], **options: Any) -> Any:
        with tokenising:
            return tokeniser([fold(text) for text in texts], verbose=False, **options)

    def embed(texts: list[str]) -> Tensor:
        inputs = tokenise(texts, padding=padding, truncation=True, max_length=limit, return_tensors="pt")
        return _pooled(model.get_text_features(**inputs.to(runtime.device)))

    def cut(texts: list[str]) -> list[bool]:
        return [len(ids) > limit for ids in tokenise(texts)["input_ids"]]

    return TextEncoder(in_batches(embed, runtime), cut)


def _model(path: Path) -> Any:
    if not path.is_dir():
        raise BadCheckpoint("transformers loads a model's folder, not a single file")
    with reading(), quiet_transformers():
        model, report = AutoModel.from_pretrained(
            path, dtype=torch.float32, output_loading_info=True, **_LOCAL
        )
    if not (hasattr(model, "get_image_features") and hasattr(model, "get_text_features")):
        raise BadCheckpoint(f"a {type(model).__name__} does not embed both pictures and texts")
    require_match(sorted(report["missing_keys"]), sorted(report["unexpected_keys"]))
    return model.eval().requires_grad_(False)


def _pooled(output: Any) -> Tensor:
    """(n, D). Some models project every token, with the class token first."""
    vectors = output if isinstance(output, Tensor) else output.pooler_output
    return vectors[:, 0] if vectors.ndim == 3 else vectors
