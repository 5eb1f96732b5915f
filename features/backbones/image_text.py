"""The loaders of every image-text model: through this project's SigLIP, transformers or open_clip."""

import threading
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from acp_retrieval.errors import UserError
from acp_retrieval.features.backbones import siglip
from acp_retrieval.features.backbones.network import (
    LibraryPictures,
    TextEncoder,
    VisualNetwork,
    in_batches,
    require_vocabulary,
)
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.kernels.runtime import Runtime
from acp_retrieval.features.weights.checkpoints import (
    BadCheckpoint,
    read_checkpoint,
    reading,
    require_match,
    require_rows,
)
from acp_retrieval.features.weights.download import quiet_transformers
from acp_retrieval.features.weights.folders import is_open_clip

_FROM_DISK: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
# Towers that read their last position were trained on padding, and are short. Longer ones mask it.
_ALWAYS_PADDED = 77


def load_vision(expert: Expert, path: Path, runtime: Runtime) -> VisualNetwork:
    if is_open_clip(path):
        return _open_clip_vision(path, runtime)
    if siglip.computes(expert, path):
        return siglip.load_vision(expert, path, runtime)
    return _transformers_vision(path, runtime)


def load_text(expert: Expert, path: Path, runtime: Runtime) -> TextEncoder:
    if is_open_clip(path):
        return _open_clip_text(path, runtime)
    if siglip.computes(expert, path):
        return siglip.load_text(expert, path, runtime)
    return _transformers_text(path, runtime)


def read_logit_scale(path: Path) -> float | None:
    state = read_checkpoint(path)
    state = {key.removeprefix("module."): value for key, value in state.get("state_dict", state).items()}
    if "logit_scale" in state:
        return state["logit_scale"].float().exp().item()
    return 1 / state["temperature"].item() if "temperature" in state else None


def _transformers_vision(path: Path, runtime: Runtime) -> VisualNetwork:
    from transformers import AutoImageProcessor

    model = _transformers_model(path).to(runtime.device)
    with reading():
        processor = AutoImageProcessor.from_pretrained(path, **_FROM_DISK)

    def embed(pictures: list[Image.Image]) -> Tensor:
        inputs = processor(images=pictures, return_tensors="pt")
        return _pooled(model.get_image_features(**inputs.to(runtime.device)))

    return LibraryPictures(embed, runtime)


def _transformers_text(path: Path, runtime: Runtime) -> TextEncoder:
    from transformers import AutoTokenizer

    model = _transformers_model(path).to(runtime.device)
    with reading():
        tokeniser = AutoTokenizer.from_pretrained(path, **_FROM_DISK)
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


def _transformers_model(path: Path) -> Any:
    from transformers import AutoModel

    if not path.is_dir():
        raise BadCheckpoint("transformers loads a model's folder, not a single file")
    with reading(), quiet_transformers():
        model, report = AutoModel.from_pretrained(
            path, dtype=torch.float32, output_loading_info=True, **_FROM_DISK
        )
    if not (hasattr(model, "get_image_features") and hasattr(model, "get_text_features")):
        raise BadCheckpoint(f"a {type(model).__name__} does not embed both pictures and texts")
    require_match(sorted(report["missing_keys"]), sorted(report["unexpected_keys"]))
    return model.eval().requires_grad_(False)


def _pooled(output: Any) -> Tensor:
    """(n, D). Some models project every token, with the class token first."""
    vectors = output if isinstance(output, Tensor) else output.pooler_output
    return vectors[:, 0] if vectors.ndim == 3 else vectors


def _open_clip_vision(path: Path, runtime: Runtime) -> VisualNetwork:
    model, transform = _open_clip_model(path)
    model.to(runtime.device)

    def embed(pictures: list[Image.Image]) -> Tensor:
        return model.encode_image(
            torch.stack([transform(picture) for picture in pictures]).to(runtime.device)
        )

    return LibraryPictures(embed, runtime)


def _open_clip_text(path: Path, runtime: Runtime) -> TextEncoder:
    model = _open_clip_model(path)[0].to(runtime.device)
    with reading():
        tokenise = _open_clip(path).get_tokenizer(f"local-dir:{path}")

    def embed(texts: list[str]) -> Tensor:
        return model.encode_text(tokenise(texts).to(runtime.device))

    def cut(texts: list[str]) -> list[bool]:
        return [
            len(tokenise.encode(text, add_special_tokens=True)) > tokenise.context_length for text in texts
        ]

    return TextEncoder(in_batches(embed, runtime), cut)


def _open_clip_model(path: Path) -> tuple[Any, Any]:
    with reading():  # of the library's constructors, this one never leaves a network random
        model, transform = _open_clip(path).create_model_from_pretrained(f"local-dir:{path}")
    return model.eval().requires_grad_(False), transform


def _open_clip(path: Path) -> Any:
    try:
        import open_clip
    except ModuleNotFoundError as error:
        raise UserError(
            f"{path} is an open_clip model, and that library is not installed. "
            "Add it with `pip install open_clip_torch`, or install acp-retrieval with its `open-clip` extra."
        ) from error
    return open_clip
