"""The gradient steps of one run, with a checkpoint that resumes them exactly.

They run on the CPU, where they take seconds and give the same weights every time.
"""

import json
from collections import defaultdict
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors import torch as safetensors
from torch import Tensor
from torch.optim.adam import adam

from acp_retrieval.errors import DataError
from acp_retrieval.models.settings import Recipe
from acp_retrieval.models.training.network import Batches, Network
from acp_retrieval.models.training.start import Start

CHECKPOINT_VERSION = 1
FIRST_BATCH = 2048
REVIEWS = 10  # how often in a run the held-out pairs are scored and the losses noted
_ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
    "fused": True,
}

History = dict[str, list[tuple[int, float]]]


class Descent:
    """Adam with a learning rate that falls linearly to zero. `finish` gives the best step's network."""

    def __init__(self, start: Start, batches: Batches, recipe: Recipe, seed: int) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self._network = Network(start, recipe, batches.draw(0, FIRST_BATCH))
        self._batches, self._held_out, self._recipe = batches, batches.held_out(), recipe
        self._identity = repr((CHECKPOINT_VERSION, recipe, seed, start.source.shape, start.target.shape))
        weights = self._network.state_dict()
        self._state = {
            "weights": weights,
            "best": {name: tensor.clone() for name, tensor in weights.items()},
            "mean": {name: torch.zeros_like(tensor) for name, tensor in weights.items()},
            "variance": {name: torch.zeros_like(tensor) for name, tensor in weights.items()},
        }
        self._best_loss = self._held_out_loss()
        self.step = 0
        self.history: History = defaultdict(list)

    def advance(self) -> None:
        """Take one step."""
        terms = self._network.losses(self._batches.draw(self.step + 1, self._recipe.batch_size))
        total = _total(terms)
        if not total.isfinite():
            raise DataError(
                f"Training diverged at step {self.step + 1}. Lower `train.learning_rate` or the "
                "`train.lambda_*` weights, or raise `train.temperature`."
            )
        self._network.zero_grad()
        total.backward()
        self._update()
        self.step += 1
        if self.step in (1, self._recipe.steps) or self.step % max(1, self._recipe.steps // REVIEWS) == 0:
            for name, (_, value) in terms.items():
                self.history[name].append((self.step, value.item()))
            self._review()

    def finish(self) -> Network:
        """The network at the step with the lowest held-out loss, or at the last if no pairs are held out."""
        if self._held_out:
            self._network.load_state_dict(self._state["best"])
        return self._network

    def checkpoint(self) -> bytes:
        """Everything that later steps depend on, as safetensors."""
        record = bytearray(json.dumps([self._identity, self.step, self._best_loss, self.history]).encode())
        return safetensors.save(self._tensors() | {"record": torch.frombuffer(record, dtype=torch.uint8)})

    def restore(self, checkpoint: bytes) -> None:
        """Continue from `checkpoint`. A damaged or foreign one is ignored, which only costs time."""
        try:
            saved = safetensors.load(checkpoint)
            identity, *progress = json.loads(saved["record"].numpy().tobytes())
        except (SafetensorError, KeyError, ValueError):
            return
        if identity == self._identity:
            self.step, self._best_loss, curves = progress
            self.history.update({name: [tuple(point) for point in curve] for name, curve in curves.items()})
            for name, tensor in self._tensors().items():
                tensor.copy_(saved[name])

    def _update(self) -> None:
        # The functional form, because building a torch optimiser imports the compiler, which takes seconds.
        gradients = {name: p.grad for name, p in self._network.named_parameters() if p.grad is not None}
        weights, means, variances = (
            [self._state[part][name] for name in gradients] for part in ("weights", "mean", "variance")
        )
        steps = [torch.tensor(float(self.step)) for _ in gradients]
        rate = self._recipe.learning_rate * (1 - self.step / self._recipe.steps)
        adam(weights, [*gradients.values()], means, variances, [], steps, lr=rate, **_ADAM)

    def _review(self) -> None:
        if self._held_out:
            loss = self._held_out_loss()
            self.history["held-out total"].append((self.step, loss))
            if loss < self._best_loss:
                self._best_loss = loss
                self._state["best"] = {
                    name: tensor.clone() for name, tensor in self._state["weights"].items()
                }

    @torch.no_grad()
    def _held_out_loss(self) -> float:
        return _total(self._network.losses(self._held_out)).item() if self._held_out else 0

    def _tensors(self) -> dict[str, Tensor]:
        return {f"{part}.{name}": t for part, tensors in self._state.items() for name, t in tensors.items()}


def _total(terms: dict[str, tuple[float, Tensor]]) -> Tensor:
    return torch.stack([weight * value for weight, value in terms.values()]).sum()
