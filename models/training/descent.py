"""The gradient steps: their record, the choice of one to keep, and a checkpoint that resumes them exactly.

The steps run on the CPU, where they take seconds and give the same weights every time.
"""

import copy
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors import torch as safetensors
from torch import Tensor
from torch.optim.adam import adam

from acp_retrieval.errors import DataError
from acp_retrieval.models.settings import Recipe
from acp_retrieval.models.training.batches import Batches, Rows
from acp_retrieval.models.training.data import Validation
from acp_retrieval.models.training.methods import Method, Weighted
from acp_retrieval.models.training.network import Network
from acp_retrieval.models.training.start import Start

CHECKPOINT_VERSION = 2
HELD_OUT_LOSS, VALIDATION_MRR = "held-out total", "validation MRR"
_ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "amsgrad": False,
    "maximize": False,
    "fused": True,
    "decoupled_weight_decay": True,
}

History = dict[str, list[tuple[int, float]]]  # each loss or measure by step


class Descent:
    """AdamW with a learning rate that falls linearly to zero.

    The start and every step are measured, and the best by the measure `chosen_by` is kept. With nothing to
    measure them on, that is None and the last is kept.
    """

    def __init__(
        self,
        start: Start,
        batches: Batches,
        recipe: Recipe,
        method: Method,
        seed: int,
        validation: Validation | None,
    ) -> None:
        self._batches, self._held_out, self._recipe, self._seed = batches, batches.held_out(), recipe, seed
        self._identity = repr((CHECKPOINT_VERSION, recipe, seed, start.source.shape, start.target.shape))
        self._validation = validation and (
            Rows.of(start.text.features(validation.captions), validation.captions[:, : start.text.kept]),
            Rows.of(start.visual.features(validation.items), validation.items[:, : start.visual.kept]),
            torch.from_numpy(validation.right),
        )
        self.chosen_by = VALIDATION_MRR if validation else HELD_OUT_LOSS if self._held_out else None
        self.step = self.kept_step = 0
        self.history: History = defaultdict(list)
        with self._seeded(0):
            self._network = Network(start, batches, recipe, method)
            self._best_merit = self._review()
        weights = self._network.state_dict()
        self._state = {
            "weights": weights,
            "best": copy.deepcopy(weights),
            "mean": {name: torch.zeros_like(tensor) for name, tensor in weights.items()},
            "variance": {name: torch.zeros_like(tensor) for name, tensor in weights.items()},
        }

    def advance(self) -> None:
        """Take one step."""
        step, network = self.step + 1, self._network.train()
        with self._seeded(step):
            losses = network.losses(network.embed(self._batches.draw(step, self._recipe.batch_size), step))
            self._descend(_total(losses))
            self.step = step
            self._note({name: loss.item() for name, (_, loss) in losses.items()})
            merit = self._review()
        if merit > self._best_merit or not self.chosen_by:
            self.kept_step, self._best_merit = step, merit
            self._state["best"] = copy.deepcopy(self._state["weights"])

    def finish(self) -> Network:
        """The network as it was at `kept_step`."""
        self._network.load_state_dict(self._state["best"])
        return self._network

    def checkpoint(self) -> bytes:
        """Everything that later steps depend on, as safetensors."""
        progress = [self._identity, self.step, self.kept_step, self._best_merit, self.history]
        record = torch.frombuffer(bytearray(json.dumps(progress).encode()), dtype=torch.uint8)
        # Copies, because a method's layers may share their weights, which safetensors refuses.
        return safetensors.save({name: t.clone() for name, t in self._tensors().items()} | {"record": record})

    def restore(self, checkpoint: bytes) -> None:
        """Continue from `checkpoint`. A damaged or foreign one is ignored, which only costs time."""
        try:
            saved = safetensors.load(checkpoint)
            identity, *progress = json.loads(saved["record"].numpy().tobytes())
        except SafetensorError, KeyError, ValueError:
            return
        if identity == self._identity:
            self.step, self.kept_step, self._best_merit, curves = progress
            self.history.update({name: [tuple(point) for point in curve] for name, curve in curves.items()})
            for name, tensor in self._tensors().items():
                tensor.copy_(saved[name])

    @contextmanager
    def _seeded(self, step: int) -> Iterator[None]:
        """Let whatever a method draws at random depend on the seed and the step alone."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._seed + 1_000_003 * step)
            yield

    def _descend(self, total: Tensor) -> None:
        if not total.isfinite():
            raise DataError(
                f"Training diverged at step {self.step + 1}. Lower `train.learning_rate` or the "
                "`train.lambda_*` weights, or raise `train.temperature`."
            )
        if not total.requires_grad:
            raise DataError("No loss of `train.method` depends on the embeddings, so nothing can be learnt.")
        self._network.zero_grad()
        total.backward()
        # The functional form, because building a torch optimiser imports the compiler, which takes seconds.
        gradients = {name: p.grad for name, p in self._network.named_parameters() if p.grad is not None}
        weights, means, variances = (
            [self._state[part][name] for name in gradients] for part in ("weights", "mean", "variance")
        )
        steps, recipe = [torch.tensor(float(self.step)) for _ in gradients], self._recipe
        rate, decay = recipe.learning_rate * (1 - self.step / recipe.steps), recipe.weight_decay
        adam(
            weights, [*gradients.values()], means, variances, [], steps, lr=rate, weight_decay=decay, **_ADAM
        )

    @torch.no_grad()
    def _review(self) -> float:
        """Note how the network does on what it is not trained on, and return its merit: higher is better."""
        network, merit = self._network.eval(), 0.0
        if self._held_out:
            batch = network.embed(self._held_out, self.step)
            merit = -_total(network.losses(batch)).item()
            ranks = _ranks(batch.l_s @ batch.v_s.T, torch.eye(len(batch.v_s), dtype=torch.bool))
            self._note({HELD_OUT_LOSS: -merit, "held-out R@1": _percent(ranks == 1)})
        if self._validation:
            captions, items, right = self._validation
            ranks = _ranks(network.text(captions) @ network.visual(items).T, right)
            merit = _percent(1 / ranks)
            self._note({"validation R@1": _percent(ranks == 1), VALIDATION_MRR: merit})
        return merit

    def _note(self, values: dict[str, float]) -> None:
        for name, value in values.items():
            self.history[name].append((self.step, value))

    def _tensors(self) -> dict[str, Tensor]:
        return {f"{part}.{name}": t for part, tensors in self._state.items() for name, t in tensors.items()}


def _total(losses: Weighted) -> Tensor:
    return torch.stack([weight * loss for weight, loss in losses.values()]).sum()


def _ranks(scores: Tensor, right: Tensor) -> Tensor:
    """The rank (Q,) of each query's best `right` (Q, n) item. It loses every tie, and so do NaN scores."""
    best = scores.masked_fill(~right, -torch.inf).amax(dim=1, keepdim=True)
    return 1 + (~(right | (scores < best))).sum(dim=1)


def _percent(values: Tensor) -> float:
    return 100 * values.double().mean().item()
