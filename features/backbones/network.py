"""The networks that loaders return, each with its preprocessing and ready on its device."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from acp_retrieval.features.decoding.pieces import WHOLE_PICTURE, View
from acp_retrieval.features.kernels.inference_threads import Batches, threads_for
from acp_retrieval.features.kernels.runtime import Runtime
from acp_retrieval.features.weights.checkpoints import BadCheckpoint

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

Forward = Callable[[torch.Tensor], torch.Tensor]

_GPU_PICTURES = 64
_TOKENS_PER_BATCH = {"cpu": 512, "mps": 8192, "cuda": 32768}

_TEXTS_PER_BATCH = {"cpu": 16, "mps": 128, "cuda": 512}


class VisualNetwork:
    """`forward` maps normalised float32 (n, 3, [frames,] height, width) to (n, D)."""

    def __init__(
        self, forward: Forward, view: View, mean: Sequence[float], std: Sequence[float], runtime: Runtime
    ) -> None:
        self.view = view
        # One picture fills a core's cache, and alone it cannot be affected by a neighbour.
        size = 1 if runtime.device.type == "cpu" else _GPU_PICTURES // (view.clip_frames or 1)
        self.batches = Batches(size, runtime.device)
        self.threads = threads_for(runtime.device)
        self._forward = forward
        self._runtime = runtime
        # Whole rows of (red, green, blue) vectorise; broadcasting over three channels does not.
        self._scale = (1 / (255 * torch.tensor(std))).repeat(view.crop[1], 1).to(runtime.device)
        self._shift = (-torch.tensor(mean) / torch.tensor(std)).repeat(view.crop[1], 1).to(runtime.device)

    def __call__(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Float32 (n, D) from n uint8 arrays that end in (height, width, 3)."""
        return self.batches.run(self._infer, inputs)

    @torch.inference_mode()
    def _infer(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return self._features(inputs).float().cpu().numpy()

    def _features(self, inputs: Sequence[np.ndarray]) -> torch.Tensor:
        pixels = self._upload(inputs)
        normalised = torch.addcmul(self._shift, pixels.float(), self._scale)
        return self._forward(normalised.movedim(-1, 1))[: len(inputs)]  # channels stay last in memory

    def _upload(self, inputs: Sequence[np.ndarray]) -> torch.Tensor:
        """Copy a batch to the device, from pinned memory so as not to wait for the work queued there."""
        device = self._runtime.device
        # A GPU's batches are padded to one size: for each new size it plans kernels that round otherwise.
        count = len(inputs) if device.type == "cpu" else max(len(inputs), self.batches.size)
        pinned = device.type == "cuda"
        staging = torch.empty((count, *inputs[0].shape), dtype=torch.uint8, pin_memory=pinned)
        np.stack(inputs, out=staging.numpy()[: len(inputs)])
        staging.numpy()[len(inputs) :] = 0
        return staging.to(device, non_blocking=pinned)


@dataclass(frozen=True)
class TokenNetwork:
    """A text network that batches texts of equal length, so that nothing is padded or masked."""

    tokenise: Callable[[list[str]], list[list[int]]]
    forward: Forward  # token ids (n, length) to (n, D)
    runtime: Runtime

    def __call__(self, texts: list[str]) -> np.ndarray:
        tokens = self.tokenise(texts)
        rows_by_length = defaultdict(list)
        for row, ids in enumerate(tokens):
            rows_by_length[len(ids)].append(row)
        batches = []
        for length, rows in rows_by_length.items():
            alone = self.runtime.precision == "int8"  # or else it would share its neighbours' scales
            size = 1 if alone else max(1, _TOKENS_PER_BATCH[self.runtime.device.type] // length)
            batches += [rows[start : start + size] for start in range(0, len(rows), size)]
        batched = [[tokens[row] for row in rows] for rows in batches]
        device = self.runtime.device
        vectors = threads_for(device).map(
            lambda ids: Batches(len(ids), device).run(self._infer, ids), batched
        )
        return np.concatenate(vectors)[np.argsort(np.concatenate(batches))]

    @torch.inference_mode()
    def _infer(self, tokens: list[list[int]]) -> np.ndarray:
        return self.forward(torch.tensor(tokens, device=self.runtime.device)).float().cpu().numpy()


@dataclass(frozen=True)
class TextEncoder:
    encode: Callable[[list[str]], np.ndarray]  # float32 (n, D)
    cut: Callable[[list[str]], list[bool]]  # whether each text has more tokens than `encode` reads

    def __call__(self, texts: list[str]) -> np.ndarray:
        return self.encode(texts)


def require_vocabulary(tokeniser: Any) -> None:
    """Refuse the tokeniser of only special tokens that transformers makes up when it finds no files."""
    if len(tokeniser) <= len(tokeniser.all_special_ids):
        raise BadCheckpoint("its tokeniser is missing")


def autocast(runtime: Runtime) -> torch.autocast:
    """Mixed precision for a library's network, which may need some layers kept in float32."""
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
