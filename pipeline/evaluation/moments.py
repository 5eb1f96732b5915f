"""Recall of moments: a caption with times must be found in its video, and between those times."""

from dataclasses import replace

import numpy as np

from acp_retrieval.models.evaluation.metrics import recalls
from acp_retrieval.models.evaluation.retrieval import Captions, Entries, rank_answers
from acp_retrieval.pipeline.catalogue.captions.entries import Span
from acp_retrieval.pipeline.search.gallery.ranking import Ranking
from acp_retrieval.pipeline.search.hits import Hits
from acp_retrieval.pipeline.search.index import Index


def moment_metrics(
    index: Index, ranking: Ranking, captions: Captions, entries: Entries, spans: dict[int, Span]
) -> dict[str, float]:
    """`spans` are by caption. Windows are ranked singly, and one is right if its best frame is in the span.

    `located` is how often the best frame of the caption's own video is, however that video ranks.
    """
    hits, queries = Hits(index, ranking), captions.queries[captions.texts[list(spans)]]
    pairs: list[tuple[int, int]] = []  # a query and a right window, or where none is right, any window
    found, located = np.zeros((2, len(spans)), bool)
    for query, (caption, (start, end)) in enumerate(spans.items()):
        owner = captions.owners[caption]
        scores, times = _windows(index, ranking, hits, queries[query], entries.items_of(owner))
        right = (start <= times) & (times <= end)
        found[query], located[query] = right.any(), right[scores.argmax()]
        pairs += [
            (query, entries.offsets[owner] + window) for window in np.flatnonzero(right).tolist() or [0]
        ]
    windows = replace(entries, offsets=np.arange(len(entries.items) + 1))
    answers, standings = rank_answers(ranking.model.scoring, Captions(queries, *np.array(pairs).T), windows)
    recall = recalls(standings.take(answers.best()), found)
    return {"queries": len(spans), **recall, "located": float(100 * located.mean())}


def _windows(
    index: Index, ranking: Ranking, hits: Hits, query: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The score and the time that a search for `query` (M,) gives each of `rows` (n,)."""
    scoring, gallery = ranking.model.scoring, ranking.gallery
    windows = gallery.take(rows)
    best_frames = gallery.offsets[rows] + scoring.best_frames(query, windows)
    times = [
        index.times[frame] if count else hits.hit(int(row), 0).time
        for row, frame, count in zip(rows, best_frames, np.diff(windows.offsets), strict=True)
    ]
    return scoring.scores(query[None], windows)[0], np.array(times, float)
