"""What the networks that run through their own library share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from acp_retrieval.features.backbones.network import IMAGENET_MEAN, IMAGENET_STD, VisualNetwork
from acp_retrieval.features.decoding.pieces import WHOLE_PICTURE
from acp_retrieval.features.kernels.memory import Batches
from acp_retrieval.features.kernels.runtime import Runtime
from acp_retrieval.features.weights.checkpoints import BadCheckpoint

_TEXTS_PER_BATCH = {"cpu": 16, "mps": 128, "cuda": 512}


def require_vocabulary(tokeniser: Any) -> None:
    """When it finds no files, transformers makes up a tokeniser that knows only its special tokens."""
    if len(tokeniser) <= len(tokeniser.all_special_ids):
        raise BadCheckpoint("its tokeniser is missing")


def autocast(runtime: Runtime) -> torch.autocast:
    """Some networks need parts kept in float32, which this sees to."""
    return torch.autocast(runtime.device.type, runtime.dtype, enabled=runtime.dtype != torch.float32)


class LibraryPictures(VisualNetwork):
    """A network that is given whole pictures, because it has preprocessing of its own."""

    def __init__(self, embed: Callable[[list[Image.Image]], Tensor], runtime: Runtime) -> None:
        super().__init__(torch.nn.Identity(), WHOLE_PICTURE, IMAGENET_MEAN, IMAGENET_STD, runtime)
        self._embed = embed

    def _features(self, inputs: Sequence[np.ndarray]) -> Tensor:
        with autocast(self._runtime):
            return self._embed([Image.fromarray(pixels) for pixels in inputs])


def in_batches(embed: Callable[[list[str]], Tensor], runtime: Runtime) -> Callable[[list[str]], np.ndarray]:
    batches = Batches(_TEXTS_PER_BATCH[runtime.device.type], runtime.device)

    @torch.inference_mode()
    def infer(texts: list[str]) -> np.ndarray:
        with autocast(runtime):
            return embed(texts).float().cpu().numpy()

    return partial(batches.run, infer)
