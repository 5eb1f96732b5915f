"""Search of the current index, by text or by example."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import compress
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from threadpoolctl import ThreadpoolController

from acp_retrieval.errors import UserError
from acp_retrieval.features import encode
from acp_retrieval.features.decoding.pieces import Failure, Piece
from acp_retrieval.features.decoding.pool import probe
from acp_retrieval.features.files import MediaFile
from acp_retrieval.models.arrays import unit
from acp_retrieval.models.scoring import item_rows
from acp_retrieval.models.teaching.adapter import with_marks
from acp_retrieval.models.teaching.tags import Tags
from acp_retrieval.pipeline.devices import query_device
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.filters import Filters, Narrowing, read_filters
from acp_retrieval.pipeline.search.hits import Hit, Hits
from acp_retrieval.pipeline.search.pointer import open_index
from acp_retrieval.pipeline.search.queries import clean_query
from acp_retrieval.pipeline.search.rank import Ranking
from acp_retrieval.pipeline.tags import LiveTags

__all__ = ["Hit", "Searcher"]


class Searcher:
    """The index that was current when this was made. The text model loads at the first query.

    It goes on working if the index is later replaced or deleted.
    Every search takes the keywords of `Filters`, which apply before the `top` best are chosen.
    `say` is told of each query that is too long to be read whole, and of a GPU or operator that failed.
    """

    def __init__(self, plan: Plan, say: Callable[[str], None] | None = None) -> None:
        self._plan, self._say, self._device = plan, say, query_device(plan)
        self._said: set[str] = set()
        self._threads = ThreadpoolController().select(user_api="blas")
        self.index = replace(open_index(plan), resident=True)
        self.notices = self.index.notices(plan)
        self._encoder = self.index.backbone(self.index.card.query_encoder)
        self._tags = LiveTags(plan, self.index)
        self._narrowing = Narrowing(self.index, self._tags.tagged)
        self._hits = cache(partial(Hits, self.index))  # by ranking
        if self.index.teaching:
            _ = self.index.teaching.adapter  # the one file that is read by its path

    def search(
        self,
        text: str,
        top: int = 10,
        *,
        adapted: bool = True,
        right: Sequence[str] = (),
        wrong: Sequence[str] = (),
        **filters: Unpack[Filters],
    ) -> list[Hit]:
        """The `top` best items for a sentence, best first.

        The ids marked `right` come first, those marked `wrong` are left out, and both reorder the rest.
        """
        for name in set(_listed(right)).intersection(_listed(wrong)):
            raise UserError(f"`{name}` is marked both right and wrong. Keep one of the marks.")
        return self._find([text], top, filters, adapted, self._marked(right), self._marked(wrong))[0]

    def search_many(
        self, texts: Sequence[str], top: int = 10, *, adapted: bool = True, **filters: Unpack[Filters]
    ) -> list[list[Hit]]:
        return self._find(list(_listed(texts)), top, filters, adapted)

    def like(self, example: str | Path, top: int = 10, **filters: Unpack[Filters]) -> list[Hit]:
        """The items that look most like an image or video file, or else like the item with this id."""
        self._among(top, filters)  # a mistake should not wait for the experts to load
        if not os.path.lexists(example) and str(example) in (ids := self.index.column("id")):
            return self.like_row(ids.index(str(example)), top, **filters)
        return self.similar(self.embed_files([example])[0], top, **filters)

    def like_row(self, row: int, top: int = 10, **filters: Unpack[Filters]) -> list[Hit]:
        """The other items that look most like one in the index."""
        return self._find(self.index.adapted.take(np.array([row])).rows, top, filters, without=[row])[0]

    def similar(self, embedding: np.ndarray, top: int = 10, **filters: Unpack[Filters]) -> list[Hit]:
        """The items nearest to an `embedding` (M,) from `embed_files` or from the index."""
        return self._find(np.asarray(embedding, np.float32)[None], top, filters)[0]

    def allowed(self, **filters: Unpack[Filters]) -> np.ndarray | None:
        """Whether each item (N,) passes the filters and stands for its copies. None if all do."""
        listed = self._narrowing.listed(read_filters(filters))
        return None if listed.all() else listed

    def folders(self) -> list[str]:
        """The folders that hold items, as choices for the filter `folder`."""
        return self._narrowing.folders()

    def tags(self) -> Tags | None:
        """Every item's tags, as the user's captions now correct them. None if there are no terms."""
        return self._tags.get()

    def query_notices(self, texts: Sequence[str]) -> list[str]:
        """A sentence for each of the queries that is longer than the text model reads."""
        cleaned = [clean_query(text) for text in _listed(texts)]
        cut = encode.cut_texts(cleaned, self._encoder, self._plan.precision, self._device)
        return [
            f"The query '{text[:40]}…' is over the model's token limit, so it was cut and its end is ignored."
            for text in compress(cleaned, cut)
        ]

    def embed_texts(self, texts: Sequence[str], *, adapted: bool = True) -> np.ndarray:
        """Embeddings (n, M) of sentences, in the space of the index."""
        cleaned = [clean_query(text) for text in _listed(texts)]
        ranking = self._ranking(adapted)
        if not cleaned:
            return np.empty((0, ranking.model.width), np.float32)
        features = encode.encode_texts(cleaned, self._encoder, self._plan.precision, self._device)
        self._say_what_failed()
        if self._say:
            for notice in self.query_notices(cleaned):
                self._say(notice)
        return ranking.embed(cleaned, unit(features))

    def embed_files(self, paths: Sequence[str | Path]) -> np.ndarray:
        """Embeddings (n, M) of images or whole videos, which need not be in the index."""
        card, files = self.index.card, [MediaFile.at(path) for path in _listed(paths)]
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
        plan = self._plan
        results = encode.encode_media(
            pieces, experts, replace(plan.sampling, crops=False), plan.precision, self._device
        )
        self._say_what_failed()
        visual = np.zeros((len(files), sum(widths.values())), np.float32)
        for row, (file, result) in enumerate(zip(files, results, strict=True)):
            vectors = _ok(file, result)
            visual[row] = np.hstack([unit(vectors.get(n, np.zeros(w))[None])[0] for n, w in widths.items()])
        return self.index.adapted.model.embed_items(visual)

    def hit(self, row: int, score: float) -> Hit:
        """An item as a hit. With no query to choose a frame, a video's time is its middle."""
        return self._hits(self.index.adapted).hit(row, score)

    def _find(
        self,
        asked: list[str] | np.ndarray,
        top: int,
        filters: Filters,
        adapted: bool = True,
        right: Sequence[int] = (),
        without: Sequence[int] = (),
    ) -> list[list[Hit]]:
        """The hits for each text or embedded example. For a text, the rows `without` are marked wrong."""
        among, ranking = self._among(top, filters), self._ranking(adapted)
        # After a product BLAS's threads spin for a while, and stall the text model on the next query.
        with self._threads.limit(limits=1 if ranking.is_light(len(asked)) else None):
            by_text = isinstance(asked, list)
            queries = self.embed_texts(asked, adapted=adapted) if isinstance(asked, list) else asked
            if by_text and (right or without):
                good, bad = (item_rows(ranking, np.array(rows, np.int64)) for rows in (right, without))
                queries = with_marks(ranking.structure, queries[0], good, bad)[None]
            found = ranking.score(queries, biased=by_text)
            return [self._hits(ranking).best(scores, top, among, without, right) for scores in found]

    def _marked(self, ids: Sequence[str]) -> list[int]:
        try:
            return sorted({self._row_of[name] for name in _listed(ids)})
        except KeyError as error:
            raise UserError(
                f"No item has the id `{error.args[0]}`, so it cannot be marked. Copy an id from the results."
            ) from None

    @cached_property
    def _row_of(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.index.column("id"))}

    def _say_what_failed(self) -> None:
        for note in encode.machine(self._device).notes:
            if self._say and note not in self._said:
                self._said.add(note)
                self._say(note)

    def _ranking(self, adapted: bool) -> Ranking:
        return self.index.adapted if adapted else self.index.unadapted

    def _among(self, top: int, filters: Filters) -> np.ndarray | None:
        if top < 1:
            raise UserError(f"`top` must be at least 1, not {top}.")
        return self._narrowing.rows(read_filters(filters))


def _listed(values: Sequence[Any] | str | Path) -> Sequence[Any]:
    return [values] if isinstance(values, str | Path) else values


def _ok[Value](file: MediaFile, result: Value | Failure) -> Value:
    if isinstance(result, Failure):
        raise UserError(f"Cannot read {file.path}: {result.reason}")
    return result
