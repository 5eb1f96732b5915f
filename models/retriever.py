"""A trained model as plain arrays, so that search needs no torch."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from models.arrays import map_rows, unit


@dataclass(frozen=True)
class Retriever:
    """Scores are t·v − item_bias(v) from text to visual, and t·v − text_bias(t) from visual to text."""

    visual: np.ndarray
    visual_offset: np.ndarray
    text: np.ndarray
    text_offset: np.ndarray
    bank: np.ndarray

    def embed_items(self, visual: np.ndarray) -> np.ndarray:
        return unit(visual[:, : len(self.visual)] @ self.visual + self.visual_offset)

    def embed_texts(self, text: np.ndarray) -> np.ndarray:
        return unit(text @ self.text + self.text_offset)

    def item_bias(self, item_embeddings: np.ndarray) -> np.ndarray:
        return self._bias(item_embeddings, self.bank)

    def text_bias(self, text_embeddings: np.ndarray, gallery_embeddings: np.ndarray) -> np.ndarray:
        return self._bias(text_embeddings, gallery_embeddings)

    def _bias(self, rows: np.ndarray, bank: np.ndarray) -> np.ndarray:
        if not len(self.bank):
            return np.zeros(len(rows), np.float32)
        return map_rows(lambda r: np.sort(r @ bank.T)[:, -16:].mean(axis=1) / 2, rows, len(bank))


def zero_shot(dim: int) -> Retriever:
    eye, zero = np.eye(dim, dtype=np.float32), np.zeros(dim, np.float32)
    return Retriever(eye, zero, eye, zero, eye[:0])


def save_retriever(retriever: Retriever, path: Path, config: str) -> None:
    save_file({k: np.ascontiguousarray(v) for k, v in vars(retriever).items()}, path, {"config": config})


def load_retriever(path: Path) -> Retriever:
    return Retriever(**load_file(path))
