"""A seeded target of twelve kinds of item, with a text model that takes each even kind for its neighbour."""

from dataclasses import dataclass

import numpy as np

from acp_retrieval.models.arrays import unit
from acp_retrieval.models.teaching.adapter import Examples, learn
from acp_retrieval.models.teaching.pca import fit_pca, link, spread

NOUNS = (
    "farm",
    "forest",
    "beach",
    "river",
    "road",
    "bridge",
    "house",
    "church",
    "boat",
    "train",
    "dog",
    "cat",
)


@dataclass(frozen=True)
class World:
    items: np.ndarray
    kinds: np.ndarray
    captions: np.ndarray  # one for each item
    texts: list[str]

    def graph(self):
        return link(fit_pca(self.items))

    def examples(self, rows, texts=None):
        texts = texts or [self.texts[row] for row in rows]
        return Examples(texts, "en", self.captions[rows], np.arange(len(rows)), self.items[rows])

    def adapter(self, rows, texts=None):
        graph, examples = self.graph(), self.examples(rows, texts)
        return learn(graph.pca, examples, spread(graph, examples.items))

    def precision(self, queries):
        """Of the first ten results for each item's caption."""
        best = np.argsort(-queries @ self.items.T, axis=1)[:, :10]
        return (self.kinds[best] == self.kinds[:, None]).mean()


def make_world(confused=True, each=20, width=96):
    """Unless it is `confused`, the text model finds the very item that a caption describes."""
    noise = np.random.default_rng(0).standard_normal
    kinds = np.arange(len(NOUNS) * each) % len(NOUNS)
    centres, shared = unit(noise((len(NOUNS), width))), unit(noise((2, width)))
    own = unit(noise((len(kinds), width)))
    items = unit(shared[0] + centres[kinds] + 0.6 * own)
    if confused:
        mistaken = centres[kinds | 1] + unit(noise((len(NOUNS), width)))[kinds] * 2
        meant = mistaken + 0.3 * unit(noise(items.shape))
    else:
        meant = centres[kinds] + own
    texts = [f"a {NOUNS[kind]} number {row % 100}" for row, kind in enumerate(kinds)]
    return World(items.astype(np.float32), kinds, unit(shared[1] / 2 + meant).astype(np.float32), texts)
