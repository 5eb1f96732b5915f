"""Any model in open_clip's layout, with that library's transform and tokeniser."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from acp_retrieval.errors import UserError
from acp_retrieval.features.backbones.library import LibraryPictures, in_batches
from acp_retrieval.features.backbones.network import VisualNetwork
from acp_retrieval.features.backbones.text import TextEncoder
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.kernels.runtime import Runtime
from acp_retrieval.features.weights.checkpoints import reading


def load_vision(_expert: Expert, path: Path, runtime: Runtime) -> VisualNetwork:
    model, transform = _model(path)
    model.to(runtime.device)

    def embed(pictures: list[Image.Image]) -> Tensor:
        return model.encode_image(
            torch.stack([transform(picture) for picture in pictures]).to(runtime.device)
        )

    return LibraryPictures(embed, runtime)


def load_text(_expert: Expert, path: Path, runtime: Runtime) -> TextEncoder:
    model = _model(path)[0].to(runtime.device)
    with reading():
        tokenise = _library(path).get_tokenizer(f"local-dir:{path}")

    def embed(texts: list[str]) -> Tensor:
        return model.encode_text(tokenise(texts).to(runtime.device))

    def cut(texts: list[str]) -> list[bool]:
        return [
            len(tokenise.encode(text, add_special_tokens=True)) > tokenise.context_length for text in texts
        ]

    return TextEncoder(in_batches(embed, runtime), cut)


def _model(path: Path) -> tuple[Any, Any]:
    with reading():  # of the library's constructors, this one never leaves a network random
        model, transform = _library(path).create_model_from_pretrained(f"local-dir:{path}")
    return model.eval().requires_grad_(False), transform


def _library(path: Path) -> Any:
    try:
        import open_clip
    except ModuleNotFoundError as error:
        raise UserError(
            f"{path} is an open_clip model, and that library is not installed. "
            "Add it with `pip install open_clip_torch`, or install acp-retrieval with its `open-clip` extra."
        ) from error
    return open_clip
