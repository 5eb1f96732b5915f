"""Reading checkpoints strictly, and without running any code that they hold."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from acp_retrieval.errors import UserError
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.weights.folders import checkpoint_files
from acp_retrieval.features.weights.legacy_format import is_legacy, read_legacy

_MESSAGE_LENGTH = 300  # torch lists every key that is missing
_UNUSED_MARKERS = 100  # as in the tokenisers of T5, which the multilingual SigLIP shares
_LIBRARY_ERRORS = (RuntimeError, ValueError, LookupError, TypeError, AttributeError, EOFError, OSError)


class BadCheckpoint(Exception):
    """A model's files are damaged, or are not those of the network that reads them."""


@contextmanager
def reading() -> Iterator[None]:
    """Turns the many ways in which libraries fail on a wrong or damaged file into `BadCheckpoint`.

    Keep devices and operators out of the block, as their failures are of the same types.
    """
    try:
        yield
    except pickle.UnpicklingError as error:  # torch's own message advises loading it unsafely
        raise BadCheckpoint(
            "it holds something other than plain tensors, or its format is too old"
        ) from error
    except (*_LIBRARY_ERRORS, OverflowError, SafetensorError) as error:
        if "allocate memory" in str(error):
            raise MemoryError(error) from error
        raise BadCheckpoint(" ".join(str(error).split())[:_MESSAGE_LENGTH] or "it is empty") from error


@contextmanager
def checkpoint_errors(expert: Expert, path: Path) -> Iterator[None]:
    """Tells the user of a `BadCheckpoint`, and what to do about it."""
    try:
        yield
    except BadCheckpoint as error:
        if expert.source is None:
            fix = "Give the whole folder of an image-text model, with its tokeniser and preprocessor."
        elif expert.weights:
            fix = f"Point weights.{expert.name} at a checkpoint laid out like that of {expert.source.url}."
        else:
            fix = "If it is damaged, delete it, and the next run will download it again."
        raise UserError(f"{path} cannot be loaded as {expert.name} ({error}). {fix}") from error


@reading()
def read_checkpoint(path: Path) -> dict[str, Any]:
    """A checkpoint's tensors by name. Safetensors are mapped into memory, so only those used are read."""
    return {key: value for file in checkpoint_files(path) for key, value in _read_file(file).items()}


def _read_file(path: Path) -> dict[str, Any]:
    if path.suffix == ".safetensors":
        return load_file(path)
    return read_legacy(path) if is_legacy(path) else torch.load(path, map_location="cpu", weights_only=True)


@contextmanager
def in_current_format(path: Path) -> Iterator[Path]:
    """For a library that reads the file itself: `path`, or a copy of it that torch can load safely."""
    if not is_legacy(path):
        yield path
        return
    with NamedTemporaryFile(suffix=".pth") as copy:
        torch.save(read_legacy(path), copy.name)
        yield Path(copy.name)


@reading()
def fill(model: nn.Module, state: Mapping[str, torch.Tensor]) -> nn.Module:
    """Give a model that was built on the meta device every one of its weights, and no other."""
    # Checkpoints from before 2018 lack these counters, which only training uses.
    counters = {key: torch.tensor(0) for key in model.state_dict() if key.endswith("num_batches_tracked")}
    model.load_state_dict(counters | dict(state), strict=True, assign=True)
    return model.float().eval().requires_grad_(False)


def require_match(missing: Sequence[str] = (), unexpected: Sequence[str] = ()) -> None:
    """Refuse what a lenient library let pass. A missing tensor would be left random."""
    for keys, fault in ((missing, "missing"), (unexpected, "unexpected")):
        if keys:
            others = f", as are {len(keys) - 1} more" if len(keys) > 1 else ""
            raise BadCheckpoint(f"{keys[0]} is {fault}{others}")


def require_rows(rows: int, words: int) -> None:
    """Refuse a tokeniser with more words than the tower, but for a few markers that no text holds."""
    if words > rows + _UNUSED_MARKERS:
        raise BadCheckpoint(f"its text tower has {rows:,} words, but its tokeniser has {words:,}")


class Weights:
    """One tower of a checkpoint. Every tensor must be taken, in the shape that is expected of it."""

    def __init__(self, path: Path, prefix: str = "") -> None:
        state = read_checkpoint(path)
        self._prefix = prefix
        self._left = {key: tensor for key, tensor in state.items() if key.startswith(prefix)}

    def take(self, key: str, *shape: int) -> torch.Tensor:
        return self.take_unread(key, *shape).float()

    def take_unread(self, key: str, *shape: int) -> torch.Tensor:
        """A tensor in its stored type, which stays on disk until its rows are used."""
        key = self._prefix + key
        if key not in self._left:
            raise BadCheckpoint(f"{key} is missing")
        tensor = self._left.pop(key)
        if tensor.shape != shape:
            raise BadCheckpoint(f"{key} has the shape {tuple(tensor.shape)}, not {shape}")
        return tensor

    def layer(self, name: str, *shape: int) -> tuple[torch.Tensor, torch.Tensor]:
        """A layer's weight, of the given shape, and its bias."""
        return self.take(f"{name}.weight", *shape), self.take(f"{name}.bias", shape[0])

    def finish(self, unused: tuple[str, ...] = ()) -> None:
        left = [key for key in self._left if not key.removeprefix(self._prefix).startswith(unused)]
        require_match(unexpected=left)
