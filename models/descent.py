"""The gradient steps of one run, with a checkpoint that resumes them exactly."""

import json
from collections import defaultdict

import torch
from safetensors import SafetensorError
from safetensors import torch as safetensors
from torch import Tensor

from models.batches import Batches
from models.errors import DataError
from models.network import Network
from models.settings import Recipe
from models.start import Start

CHECKPOINT_VERSION = 1
FIRST_BATCH = 2048
REVIEWS = 20  # how often in a run the held-out pairs are scored and the losses noted

History = dict[str, list[tuple[int, float]]]


class Descent:
    """Adam with a learning rate that falls linearly to zero. `finish` gives the best step's network."""

    def __init__(self, start: Start, batches: Batches, recipe: Recipe, seed: int) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self._network = Network(start, recipe, batches.draw(0, FIRST_BATCH))
        self._batches, self._held_out, self._recipe = batches, batches.held_out(), recipe
        self._optimiser = torch.optim.Adam(self._network.parameters(), fused=True)
        self._identity = repr((CHECKPOINT_VERSION, recipe, seed, self._network, start.source.shape))
        self._best, self._best_loss = self._weights(), self._held_out_loss()
        self.step = 0
        self.history: History = defaultdict(list)

    def advance(self) -> None:
        """Take one step."""
        recipe = self._recipe
        self._optimiser.param_groups[0]["lr"] = recipe.learning_rate * (1 - self.step / recipe.steps)
        self.step += 1
        terms = self._network.losses(self._batches.draw(self.step, recipe.batch_size))
        total = _total(terms)
        if not total.isfinite():
            raise DataError(
                f"Training diverged at step {self.step}. Lower `train.learning_rate` or the `train.lambda_*` "
                "weights, or raise `train.temperature`."
            )
        self._optimiser.zero_grad()
        total.backward()
        self._optimiser.step()
        if self.step in (1, recipe.steps) or self.step % max(1, recipe.steps // REVIEWS) == 0:
            for name, (_, value) in terms.items():
                self.history[name].append((self.step, value.item()))
            self._review()

    def finish(self) -> Network:
        """The network at the step with the lowest held-out loss, or at the last if no pairs are held out."""
        if self._held_out:
            self._network.load_state_dict(self._best)
        return self._network

    def checkpoint(self) -> bytes:
        """Everything that later steps depend on, as safetensors."""
        record = json.dumps([self._identity, self.step, self._best_loss, self.history]).encode()
        groups = {"weights": self._weights(), "best": self._best, **self._optimiser.state_dict()["state"]}
        tensors = {f"{group}/{k}": v for group, values in groups.items() for k, v in values.items()}
        return safetensors.save(
            tensors | {"run/record": torch.frombuffer(bytearray(record), dtype=torch.uint8)}
        )

    def restore(self, checkpoint: bytes) -> None:
        """Continue from `checkpoint`. One that is damaged or from another run is ignored: the result is the same."""
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        try:
            for key, tensor in safetensors.load(checkpoint).items():
                group, name = key.split("/")
                groups[group][name] = tensor.clone()
            identity, *progress = json.loads(groups.pop("run")["record"].numpy().tobytes())
        except (SafetensorError, KeyError, ValueError):
            return
        if identity != self._identity:
            return
        self.step, self._best_loss, curves = progress
        self.history.update({name: [tuple(point) for point in curve] for name, curve in curves.items()})
        self._best = groups.pop("best")
        self._network.load_state_dict(groups.pop("weights"))
        moments = {int(parameter): state for parameter, state in groups.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})

    def _review(self) -> None:
        if self._held_out:
            loss = self._held_out_loss()
            self.history["held-out total"].append((self.step, loss))
            if loss < self._best_loss:
                self._best, self._best_loss = self._weights(), loss

    @torch.no_grad()
    def _held_out_loss(self) -> float:
        return _total(self._network.losses(self._held_out)).item() if self._held_out else 0

    def _weights(self) -> dict[str, Tensor]:
        return {name: tensor.clone() for name, tensor in self._network.state_dict().items()}


def _total(terms: dict[str, tuple[float, Tensor]]) -> Tensor:
    return torch.stack([weight * value for weight, value in terms.values()]).sum()
