"""The evaluation captions as queries of one model, and their metrics in both directions."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from acp_retrieval.models import scoring
from acp_retrieval.models.evaluation.metrics import Standings
from acp_retrieval.models.evaluation.retrieval import Captions, Entries, text_to_visual, visual_to_text
from acp_retrieval.models.retriever import Retriever
from acp_retrieval.pipeline.catalogue.gallery import Gallery
from acp_retrieval.pipeline.extraction.texts import TextVectors

DIRECTIONS = {"text_to_visual": "text to visual", "visual_to_text": "visual to text"}
MEASURES = {
    "r1": "R@1",
    "r5": "R@5",
    "r10": "R@10",
    "median_rank": "median rank",
    "mean_rank": "mean rank",
    "map": "mAP",
}

Scores = dict[str, dict[str, float]]  # by direction and measure


@dataclass(frozen=True)
class Queries:
    """A `Gallery` as arrays, with the features of its texts. Any model can be scored on it."""

    texts: list[str]  # distinct
    captions: Captions  # whose queries are still text features
    items: np.ndarray
    offsets: np.ndarray  # with `items`, as in `Entries`

    def embedded(self, model: Retriever) -> Captions:
        return replace(self.captions, queries=model.embed_texts(self.captions.queries))

    def entries(self, target: scoring.Gallery) -> Entries:
        return Entries(target, self.items, self.offsets)


def read_queries(gallery: Gallery, vectors: TextVectors) -> Queries:
    rows = {text: row for row, text in enumerate(dict.fromkeys(gallery.texts))}
    texts = np.array([rows[text] for text in gallery.texts])
    return Queries(
        texts=list(rows),
        captions=Captions(vectors.read(rows), texts, np.array(gallery.owners)),
        items=np.fromiter(chain.from_iterable(gallery.entries), np.int64),
        offsets=scoring.offsets_of(np.fromiter(map(len, gallery.entries), np.int64)),
    )


def score(
    model: Retriever, captions: Captions, entries: Entries, searched: Captions
) -> tuple[Scores, Standings]:
    """The metrics, and each caption's standing. `searched` are the `captions` as a search moves them."""
    forward, standings = text_to_visual(model.scoring, searched, entries)
    text_bias = model.text_bias(captions.queries, entries.gallery.rows, entries.items)
    backward = visual_to_text(model.scoring, captions, entries, text_bias)
    return {"text_to_visual": forward, "visual_to_text": backward}, standings
