"""Reading checkpoints strictly, and without running any code that they hold."""

import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from acp_retrieval.features.errors import UserError
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.weights.folders import checkpoint_files

_MESSAGE_LENGTH = 300  # torch lists every key that is missing


def read_checkpoint(path: Path) -> dict[str, Any]:
    """A safetensors file is mapped into memory, so only the parts that get used are read."""
    return {key: value for file in checkpoint_files(path) for key, value in _read_file(file).items()}


def _read_file(path: Path) -> dict[str, Any]:
    if path.suffix == ".safetensors":
        return load_file(path)
    return torch.load(path, map_location="cpu", weights_only=True, encoding="latin1")  # Python 2 wrote some


def fill(model: nn.Module, state: Mapping[str, torch.Tensor]) -> nn.Module:
    """Give a model that was built on the meta device every one of its weights, and no other."""
    # Checkpoints from before 2018 lack these counters, which only training uses.
    counters = {key: torch.tensor(0) for key in model.state_dict() if key.endswith("num_batches_tracked")}
    model.load_state_dict(counters | dict(state), strict=True, assign=True)
    return model.float().eval().requires_grad_(False)


class Weights:
    """One tower of a checkpoint. Every tensor must be taken, in the shape that is expected of it."""

    def __init__(self, path: Path, prefix: str = "") -> None:
        state = read_checkpoint(path)
        self._left = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}

    def take(self, key: str, *shape: int) -> torch.Tensor:
        return self.take_unread(key, *shape).float()

    def take_unread(self, key: str, *shape: int) -> torch.Tensor:
        """In its stored type, for a table of which only a few rows will be wanted."""
        if key not in self._left:
            raise ValueError(f"{key} is missing")
        tensor = self._left.pop(key)
        if tensor.shape != shape:
            raise ValueError(f"{key} has the shape {tuple(tensor.shape)}, not {shape}")
        return tensor

    def layer(self, name: str, *shape: int) -> tuple[torch.Tensor, torch.Tensor]:
        """A layer's weight, of the given shape, and its bias."""
        return self.take(f"{name}.weight", *shape), self.take(f"{name}.bias", shape[0])

    def finish(self, unused: tuple[str, ...] = ()) -> None:
        if unexpected := [key for key in self._left if not key.startswith(unused)]:
            raise ValueError(f"{unexpected[0]} is unexpected")


@contextmanager
def checkpoint_errors(expert: Expert, path: Path) -> Iterator[None]:
    """Turns the many ways in which a wrong or damaged file fails to load into one message."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except pickle.UnpicklingError as error:  # torch's own message advises loading it unsafely
        raise _refusal(expert, path, "it holds something other than plain tensors") from error
    except (
        RuntimeError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        EOFError,
        OSError,
        SafetensorError,
    ) as error:
        raise _refusal(expert, path, " ".join(str(error).split())[:_MESSAGE_LENGTH]) from error


def _refusal(expert: Expert, path: Path, cause: str) -> UserError:
    if expert.source is None:
        fix = "Give the whole folder of an image-text model, with its tokeniser and preprocessor."
    elif expert.weights:
        fix = f"Point weights.{expert.name} at the checkpoint from {expert.source.url}."
    else:
        fix = "Delete it, and the next run will download it again."
    return UserError(f"{path} cannot be loaded as {expert.name} ({cause or 'it is empty'}). {fix}")
