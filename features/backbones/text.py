"""What the loader of a text encoder returns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class TextEncoder:
    encode: Callable[[list[str]], np.ndarray]  # float32 (n, D)
    cut: Callable[[list[str]], list[bool]]  # whether each text has more tokens than `encode` reads

    def __call__(self, texts: list[str]) -> np.ndarray:
        return self.encode(texts)
