"""Exact search of the current index, by text or by example."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from acp_retrieval.features import encode
from acp_retrieval.features.decoding.pieces import Failure, Piece
from acp_retrieval.features.decoding.probe import probe
from acp_retrieval.features.errors import UserError
from acp_retrieval.models.arrays import blocks, unit
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.index import Ranking
from acp_retrieval.pipeline.search.pointer import open_index
from acp_retrieval.pipeline.search.queries import clean_query

Value = TypeVar("Value")

_ONE_THREAD_BYTES = 1 << 30


@dataclass(frozen=True)
class Hit:
    """One result. `start` and `end` are seconds, for a part of a video; `row` is its place in the index."""

    id: str
    path: str | None
    score: float
    start: float | None
    end: float | None
    row: int

    def as_json(self) -> dict[str, Any]:
        times = {} if self.start is None else {"start": self.start, "end": self.end}
        return {"id": self.id, "path": self.path, "score": self.score, **times}


class Searcher:
    """The index that was current when this was made. The text model loads at the first query."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._threads = ThreadpoolController().select(user_api="blas")
        self.index = open_index(plan)
        self.notices = self.index.notices(plan)
        self._encoder = self.index.backbone(self.index.card.query_encoder)

    def search(self, text: str, top: int = 10, *, adapted: bool = True) -> list[Hit]:
        """The `top` best items for a sentence, best first."""
        return self.search_many([text], top, adapted=adapted)[0]

    def search_many(self, texts: Sequence[str], top: int = 10, *, adapted: bool = True) -> list[list[Hit]]:
        _require_positive(top)
        ranking = self._ranking(adapted)
        # After a product BLAS's threads spin for a while, and stall the text model on the next query.
        light = len(texts) * ranking.embeddings.nbytes < _ONE_THREAD_BYTES
        with self._threads.limit(limits=1 if light else None):
            queries = self.embed_texts(texts, adapted=adapted)
            return [
                self._best(scores, top)
                for block in blocks(len(queries), len(self.index) // 8)
                for scores in queries[block] @ ranking.embeddings.T - ranking.bias
            ]

    def similar(self, embedding: np.ndarray, top: int = 10) -> list[Hit]:
        """The items nearest to an `embedding` (M,) from `embed_files` or from the index."""
        _require_positive(top)
        return self._best(self.index.adapted.embeddings @ embedding, top)

    def embed_texts(self, texts: Sequence[str], *, adapted: bool = True) -> np.ndarray:
        """Embeddings (n, M) of sentences, in the space of the index."""
        cleaned = [clean_query(text) for text in _listed(texts)]
        ranking = self._ranking(adapted)
        if not cleaned:
            return np.empty((0, ranking.embeddings.shape[1]), np.float32)
        features = encode.encode_texts(cleaned, self._encoder, self._plan.precision)
        queries = ranking.model.embed_texts(unit(features))
        return self.index.taught(cleaned, queries) if adapted else queries

    def embed_files(self, paths: Sequence[str | Path]) -> np.ndarray:
        """Embeddings (n, M) of images or whole videos, which need not be in the index."""
        card, files = self.index.card, [str(path) for path in _listed(paths)]
        widths = dict(card.encoder_experts)
        if supplied := widths.keys() - card.backbones.keys():
            raise UserError(
                f"This model needs your own `{min(supplied)}` features, so it cannot embed files."
            )
        experts = [self.index.backbone(name) for name in widths]
        encode.fetch(experts)
        pieces = [
            Piece(file, _ok(file, found).video) for file, found in zip(files, probe(files), strict=True)
        ]
        results = encode.encode_media(pieces, experts, self._plan.sampling, self._plan.precision)
        visual = np.zeros((len(files), sum(widths.values())), np.float32)
        for row, (file, result) in enumerate(zip(files, results, strict=True)):
            vectors = _ok(file, result)
            visual[row] = np.hstack([unit(vectors.get(n, np.zeros(w))[None])[0] for n, w in widths.items()])
        return self.index.adapted.model.embed_items(visual)

    def hit(self, row: int, score: float) -> Hit:
        item = self.index.item(row)
        path = item.path(self.index.collections)
        return Hit(item.id, str(path) if path else None, float(score), item.start, item.end, row)

    def _ranking(self, adapted: bool) -> Ranking:
        return self.index.adapted if adapted else self.index.unadapted

    def _best(self, scores: np.ndarray, top: int) -> list[Hit]:
        """Tied items keep the order of the index, so a longer list begins with the shorter one."""
        top = min(top, len(scores))
        rows = np.flatnonzero(scores >= np.partition(scores, -top)[-top])
        return [
            self.hit(int(row), scores[row]) for row in rows[np.argsort(-scores[rows], kind="stable")[:top]]
        ]


def _listed(values: Sequence[Any] | str | Path) -> Sequence[Any]:
    return [values] if isinstance(values, str | Path) else values


def _ok(file: str, result: Value | Failure) -> Value:
    if isinstance(result, Failure):
        raise UserError(f"Cannot read {file}: {result.reason}")
    return result


def _require_positive(top: int) -> None:
    if top < 1:
        raise UserError(f"`top` must be at least 1, not {top}.")
