"""Recall of moments: a caption with times must be found in its video, and between those times."""

from dataclasses import replace

import numpy as np

from acp_retrieval.models.evaluation.metrics import recalls
from acp_retrieval.models.evaluation.retrieval import Captions, Entries, text_to_visual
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
    hits, timed = Hits(index, ranking), list(spans)
    best_right, found, located = [], [], []
    for caption, (start, end) in spans.items():
        owner = captions.owners[caption]
        query = captions.queries[captions.texts[caption]]
        scores, times = _windows(index, ranking, hits, query, entries.items_of(owner))
        right = (start <= times) & (times <= end)
        best_right.append(entries.offsets[owner] + np.where(right, scores, -np.inf).argmax())
        found.append(right.any())
        located.append(right[scores.argmax()])
    used, texts = np.unique(captions.texts[timed], return_inverse=True)
    moments = Captions(captions.queries[used], texts, np.array(best_right))
    windows = replace(entries, offsets=np.arange(len(entries.items) + 1))
    _, standings = text_to_visual(ranking.model.scoring, moments, windows)
    return {
        "queries": len(timed),
        **recalls(standings, np.array(found)),
        "located": 100 * float(np.mean(located)),
    }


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
