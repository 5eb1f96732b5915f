"""The loaders of every image-text model: through this project's SigLIP, transformers or open_clip."""

import json
import tempfile
import threading
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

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
from acp_retrieval.features.weights.download import locate_borrowed, quiet_transformers
from acp_retrieval.features.weights.folders import (
    OPEN_CLIP_CONFIG,
    description_files,
    is_open_clip,
    read_settings,
)
from acp_retrieval.features.weights.support import require_no_remote_code

_FROM_DISK: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
# Towers that read their last position were trained on padding, and are short. Longer ones mask it.
_ALWAYS_PADDED = 77


def load_vision(expert: Expert, path: Path, runtime: Runtime) -> VisualNetwork:
    if is_open_clip(path):
        return _open_clip_vision(expert, path, runtime)
    if siglip.computes(expert, path):
        return siglip.load_vision(expert, path, runtime)
    return _transformers_vision(path, runtime)


def load_text(expert: Expert, path: Path, runtime: Runtime) -> TextEncoder:
    if is_open_clip(path):
        return _open_clip_text(expert, path, runtime)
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
    require_match(sorted(report["missing_keys"]), sorted(report["unexpected_keys"]))
    return model.eval().requires_grad_(False)


def _pooled(output: Any) -> Tensor:
    """(n, D). Some models project every token, with the class token first."""
    vectors = output if isinstance(output, Tensor) else output.pooler_output
    return vectors[:, 0] if vectors.ndim == 3 else vectors


def _open_clip_vision(expert: Expert, path: Path, runtime: Runtime) -> VisualNetwork:
    model, transform, _ = _open_clip_model(expert, path)
    model.to(runtime.device)

    def embed(pictures: list[Image.Image]) -> Tensor:
        return model.encode_image(
            torch.stack([transform(picture) for picture in pictures]).to(runtime.device)
        )

    return LibraryPictures(embed, runtime)


def _open_clip_text(expert: Expert, path: Path, runtime: Runtime) -> TextEncoder:
    model, _, tokenise = _open_clip_model(expert, path)
    model.to(runtime.device)

    def embed(texts: list[str]) -> Tensor:
        return model.encode_text(tokenise(texts).to(runtime.device))

    def cut(texts: list[str]) -> list[bool]:
        return [
            len(tokenise.encode(text, add_special_tokens=True)) > tokenise.context_length for text in texts
        ]

    return TextEncoder(in_batches(embed, runtime), cut)


def _open_clip_model(expert: Expert, path: Path) -> tuple[Any, Any, Any]:
    """The model, its picture transform and its tokeniser.

    The library reads all three from one folder, or else from the hub. So that it never needs a connection,
    it is given a folder of links to the model's own files and to those that the model borrows.
    """
    import open_clip

    borrowed, config = locate_borrowed(expert, path), read_settings(path / OPEN_CLIP_CONFIG)
    files = {file.name: file for file in path.iterdir() if file.name != "config.json"}  # which is a stub
    if tower := borrowed.get("hf_model_name"):
        require_no_remote_code(expert, tower)
        config["model_cfg"]["text_cfg"]["hf_model_name"] = str(tower)
        files["config.json"] = tower / "config.json"  # it may be all that names the tokeniser's class
    if lender := borrowed.get("hf_tokenizer_name"):
        files = {
            name: lender / name for name in description_files([f.name for f in lender.iterdir()])
        } | files
    with tempfile.TemporaryDirectory() as folder, reading(), quiet_transformers():
        for name in files.keys() - {OPEN_CLIP_CONFIG}:
            Path(folder, name).symlink_to(files[name])
        Path(folder, OPEN_CLIP_CONFIG).write_text(json.dumps(config))
        # Of the library's constructors, this one never leaves a network random.
        model, transform = open_clip.create_model_from_pretrained(f"local-dir:{folder}")
        return model.eval().requires_grad_(False), transform, open_clip.get_tokenizer(f"local-dir:{folder}")
