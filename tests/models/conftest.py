"""A small world in which pictures and captions are noisy views of one hidden meaning."""

from dataclasses import dataclass

import numpy as np
import pytest

from acp_retrieval.models.arrays import unit
from acp_retrieval.models.evaluation.retrieval import Captions, Entries, text_to_visual
from acp_retrieval.models.keels import fit_keels
from acp_retrieval.models.settings import TrainSettings
from acp_retrieval.models.training.data import TrainingData
from acp_retrieval.models.training.fit import train

MEANING, TEXT, VISUAL = 8, 16, 24


@dataclass(frozen=True)
class World:
    data: TrainingData
    queries: np.ndarray  # one for each target item

    def train(self, settings=None, **options):
        text_keels = fit_keels(self.data.caption_keel_features, None, 0, "train.text_keels")
        visual_keels = fit_keels(self.data.target_keel_features, None, 0, "train.visual_keels")
        return train(self.data, text_keels, visual_keels, TrainSettings(**settings or {}), **options)

    def recall(self, model):
        gallery, each = model.embed_gallery(self.data.target), np.arange(len(self.queries))
        captions = Captions(model.embed_texts(self.queries), each, each)
        return text_to_visual(model.scoring, captions, Entries(gallery, each, np.arange(len(each) + 1)))[0][
            "r1"
        ]


@pytest.fixture(scope="session")
def make_world():
    def make(sources=200, targets=60, aligned=False):
        rng = np.random.default_rng(0)
        to_text, to_visual = rng.normal(size=(MEANING, TEXT)), rng.normal(size=(MEANING, VISUAL))
        if aligned:
            to_visual = to_text

        def view(meanings, mapping):
            clean = meanings @ mapping
            return unit(clean + rng.normal(size=clean.shape)).astype(np.float32)

        source, target = rng.normal(size=(sources, MEANING)), rng.normal(0.3, size=(targets, MEANING))
        owners = rng.permutation(np.repeat(np.arange(sources), rng.integers(1, 4, sources)))
        captions, items = view(source[owners], to_text), view(target, to_visual)
        data = TrainingData(view(source, to_visual), captions, owners, items, captions, items, aligned)
        return World(data, view(target, to_text))

    return make
