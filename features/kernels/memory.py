"""Running out of memory, which torch reports differently on each device."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from acp_retrieval.errors import UserError

# MPS, the CPU's allocator, cuBLAS and cuDNN raise a plain RuntimeError.
_SIGNS = ("out of memory", "invalid buffer size", "can't allocate memory", "alloc_failed")


def out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error).lower() for sign in _SIGNS)


def too_little_memory(device: torch.device) -> Exception:
    """What to raise when nothing smaller is left to try."""
    if device.type == "cpu":
        return MemoryError()
    return UserError(
        f"The GPU ({device}) is out of memory. Close the other programs that use it, or set `device: cpu`. "
        "Finished work is kept."
    )


class Batches:
    """Runs inputs `size` at a time. A size that runs out of memory is halved, and stays so."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.size = size
        self._device = device

    def run(self, infer: Callable[[Any], np.ndarray], inputs: Sequence[Any]) -> np.ndarray:
        vectors = []
        while inputs:
            size = self.size  # another lane may halve it meanwhile
            try:
                vectors.append(infer(inputs[:size]))
                inputs = inputs[size:]
            except (RuntimeError, MemoryError) as error:
                if not out_of_memory(error):
                    raise
                if size == 1:
                    raise too_little_memory(self._device) from error
                self.size = size // 2
        return np.concatenate(vectors)
