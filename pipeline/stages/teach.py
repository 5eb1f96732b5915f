"""The teach stage: a query adapter from the target's own captions, and a verdict on whether it helped."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from acp_retrieval.models.scoring import item_rows
from acp_retrieval.models.teaching import validation
from acp_retrieval.models.teaching.adapter import Examples, learn, save_adapter
from acp_retrieval.models.teaching.pca import PCA_ITEMS, Graph, fit_pca, link, spread
from acp_retrieval.models.teaching.validation import Comparison
from acp_retrieval.models.teaching.words import language_of
from acp_retrieval.pipeline import inputs
from acp_retrieval.pipeline.captions.entries import Span
from acp_retrieval.pipeline.engine.cache import write_json
from acp_retrieval.pipeline.engine.stage import Job, Outcome, Stage
from acp_retrieval.pipeline.extraction.extract import extract_texts
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.index import ADAPTER, CAPTIONED, VERDICT, Index, Teaching
from acp_retrieval.pipeline.search.rank import Ranking
from acp_retrieval.pipeline.stages.index import INDEX
from acp_retrieval.pipeline.teaching import distinct_rows, target_captions

# Each held-out caption is a search of the whole target, so a large target tries fewer.
_HELD_OUT, _HELD_OUT_SCORES = (200, 1000), 200_000_000

FEWEST_TO_MEASURE = 10
# Below this most kinds of item have one caption, and an adapter without it knows nothing of its kind.
FEWEST_TO_TELL = 30


def _teach(job: Job, index: Index) -> Outcome[Index]:
    index, captions = replace(index, hashes=job.hashes), target_captions(job.plan, index.items)
    if not captions.texts:
        return Outcome(index, 0, 0)
    (vectors,) = extract_texts(job, captions.texts, [index.backbone(index.card.query_encoder)]).product

    def build(folder: Path) -> None:
        ranking, features = index.adapted, vectors.read(captions.texts)
        subjects, owners = captions.subjects()
        groups = [rows for rows, _ in subjects]
        examples = Examples(
            texts=captions.texts,
            language=language_of(captions.texts),
            captions=ranking.model.embed_texts(features),
            owners=np.array(owners),
            items=np.stack([_embedding(ranking, *subject) for subject in subjects]),
        )
        pca = fit_pca(item_rows(ranking, np.array(distinct_rows(index.items)[:PCA_ITEMS])))
        graph = link(pca)
        save_adapter(learn(pca, examples, spread(graph, examples.items)), folder / ADAPTER)
        job.progress(1, 2)
        enough = len(groups) >= FEWEST_TO_MEASURE
        found = _cross_validate(index, graph, examples, features, groups) if enough else None
        write_json(folder / VERDICT, verdict(len(captions.texts), len(groups), len(index), found))
        captioned = {"fingerprint": captions.fingerprint, "rows": captions.captioned(), "subjects": groups}
        write_json(folder / CAPTIONED, captioned)
        job.progress(2, 2)

    outcome = job.cached(
        len(captions.texts), build, captions.fingerprint, vectors.fingerprint(captions.texts)
    )
    teaching = Teaching(outcome.product)
    return replace(outcome.giving(replace(index, teaching=teaching)), verdict=teaching.verdict)


def _embedding(ranking: Ranking, rows: list[int], span: Span | None) -> np.ndarray:
    """The mean (M,) of the frames of `rows` within `span`, or else of those items as wholes."""
    taken = ranking.take(np.array(rows))
    if span:
        times = np.concatenate([ranking.frame_times(row) for row in rows])
        if (within := (span[0] <= times) & (times <= span[1])).any():
            return taken.frames[within].mean(axis=0)
    return taken.rows.mean(axis=0)


def _cross_validate(
    index: Index, graph: Graph, examples: Examples, features: np.ndarray, groups: list[list[int]]
) -> validation.Comparison:
    """Rank held-out captions, whose features are `features` (C, L). `groups` holds each item's rows."""
    limit = int(np.clip(_HELD_OUT_SCORES // len(index), *_HELD_OUT))
    held, taught = validation.held_out_queries(graph, examples, limit)
    own = [groups[owner] for owner in examples.owners[held]]
    alike = validation.also_right(graph.pca, examples, held)
    excused = [[row for item in items for row in groups[item]] for items in alike]
    plain = index.unadapted.model.embed_texts(features[held])
    before = validation.own_ranks(index.unadapted.scan, plain, own, excused)
    after = validation.own_ranks(index.adapted.scan, taught, own, excused)
    return validation.compare(before, after, examples.owners[held])


def verdict(captions: int, items: int, gallery: int, found: Comparison | None) -> dict[str, Any]:
    """Say whether the captions helped. `found` is None where there are too few `items` to measure."""
    counts = {"captions": captions, "items": items, "gallery": gallery}
    too_few = (
        f"With {items:,} captioned item{'s' * (items != 1)} there are too few to tell whether search "
        f"improved. That takes at least {FEWEST_TO_TELL}, and often 100."
    )
    if found is None:
        return counts | {"outcome": "too few", "summary": too_few}
    low, high = found.interval
    if items < FEWEST_TO_TELL:
        outcome, words = "too few", too_few
    elif low > 0:
        outcome, words = "better", "Adapted search is better than unadapted."
    elif high < 0:
        outcome, words = "worse", "Adapted search is worse than unadapted."
    elif low == high:
        outcome, words = "unclear", "Adapted and unadapted search found the captioned items equally well."
    else:
        outcome, words = "unclear", "Any difference is within the noise: there are too few captions to tell."
    gain = found.unadapted - found.adapted
    figures = (
        f"Cross-validated, a caption's own item typically ranks {found.adapted:,.1f} of {gallery:,}, against "
        f"{found.unadapted:,.1f} unadapted: a gain of {gain:,.1f} places "
        f"(95% interval {low:,.1f} to {high:,.1f})."
    )
    return counts | {
        "outcome": outcome,
        "summary": f"{words} {figures}",
        "measure": "typical rank",
        "unadapted": found.unadapted,
        "adapted": found.adapted,
        "gain": gain,
        "interval": [low, high],
    }


TEACH = Stage(
    "teach",
    version=2,
    reads=(inputs.TEACHING,),
    watches=(inputs.TARGET_CAPTIONS,),
    after=(INDEX,),
    work=_teach,
    applies=Plan.teaches,
)
