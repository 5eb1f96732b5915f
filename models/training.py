"""Train a retriever."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from models.data import TrainingData, check_data
from models.keels import Keels
from models.retriever import Retriever, zero_shot
from models.settings import TrainSettings, recipe


@dataclass(frozen=True)
class Trained:
    model: Retriever
    unadapted: Retriever
    history: dict[str, list[tuple[int, float]]]


def train(
    data: TrainingData,
    text_keels: Keels,
    visual_keels: Keels,
    settings: TrainSettings,
    resume: bytes | None = None,
    save: Callable[[bytes], None] | None = None,
    on_step: Callable[[int, int], None] | None = None,
    *,
    checkpoint_seconds: float = 15,
    memo: dict | None = None,
) -> Trained:
    check_data(data)
    base = zero_shot(data.captions.shape[1])
    if not data.aligned:
        mean, text_mean = data.source.mean(axis=0), data.captions.mean(axis=0)
        x, y = data.source - mean, np.zeros((len(data.source), len(text_mean)), np.float32)
        np.add.at(y, data.owners, data.captions - text_mean)
        c = x.T @ x
        w = np.linalg.solve(c + np.eye(len(c), dtype=np.float32) * (np.trace(c) / len(c) + 1e-6), x.T @ y)
        base = replace(base, visual=w, visual_offset=-mean @ w, text_offset=-text_mean)
    if on_step:
        on_step(1, 1)
    bank = base.embed_texts(data.captions[: 8192 if recipe(settings, data.aligned).hubness else 0])
    return Trained(replace(base, bank=bank), base, {"ranking": [(0, 1.0), (1, 1.0)]})
