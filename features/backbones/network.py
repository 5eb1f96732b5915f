"""What a loader returns: a network with its preprocessing, ready on its device."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from features.hardware import Runtime
from features.lanes import lanes
from features.pieces import View

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

Forward = Callable[[torch.Tensor], torch.Tensor]
TextNetwork = Callable[[list[str]], np.ndarray]  # float32 (n, D)

_GPU_PICTURES = 64
_TOKENS_PER_BATCH = {"cpu": 512, "mps": 8192, "cuda": 32768}


class VisualNetwork:
    """`forward` maps normalised (n, 3, height, width), or (n, 3, frames, height, width), to (n, D)."""

    def __init__(
        self, forward: Forward, view: View, mean: Sequence[float], std: Sequence[float], runtime: Runtime
    ) -> None:
        self.view = view
        # One picture fills a core's cache, and alone it cannot be affected by a neighbour.
        self.batch_size = 1 if runtime.device.type == "cpu" else _GPU_PICTURES // (view.clip_frames or 1)
        self._forward = forward
        self._runtime = runtime
        # Whole rows of (red, green, blue) vectorise; broadcasting over three channels does not.
        self._scale = (1 / (255 * torch.tensor(std))).repeat(view.crop[1], 1).to(runtime.device)
        self._shift = (-torch.tensor(mean) / torch.tensor(std)).repeat(view.crop[1], 1).to(runtime.device)

    @torch.inference_mode()
    def __call__(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Float32 (n, D) from n uint8 arrays that end in (height, width, 3)."""
        pixels = torch.from_numpy(np.stack(inputs))
        if self._runtime.device.type == "cuda":
            pixels = pixels.pin_memory()
        pixels = pixels.to(self._runtime.device, non_blocking=pixels.is_pinned())
        normalised = torch.addcmul(self._shift, pixels.float(), self._scale).to(self._runtime.dtype)
        return self._forward(normalised.movedim(-1, 1)).float().cpu().numpy()  # channels stay last in memory


@dataclass(frozen=True)
class TokenNetwork:
    """A `TextNetwork` that batches texts of equal length, so that nothing is padded or masked."""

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
            size = max(1, _TOKENS_PER_BATCH[self.runtime.device.type] // length)
            batches += [rows[start : start + size] for start in range(0, len(rows), size)]
        run = map if len(batches) == 1 else lanes().executor.map  # a lone query gets every core
        vectors = np.concatenate(list(run(self._infer, ([tokens[row] for row in rows] for rows in batches))))
        return vectors[np.argsort(np.concatenate(batches))]

    @torch.inference_mode()
    def _infer(self, tokens: list[list[int]]) -> np.ndarray:
        return self.forward(torch.tensor(tokens, device=self.runtime.device)).float().cpu().numpy()
