"""Models trained on a run's features and scored in memory, with no index made for any."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from acp_retrieval.models.evaluation.metrics import Standings
from acp_retrieval.models.retriever import Retriever, load_retriever
from acp_retrieval.models.settings import TrainSettings
from acp_retrieval.pipeline.catalogue.gallery import Gallery
from acp_retrieval.pipeline.engine.run import Run
from acp_retrieval.pipeline.evaluation.queries import DIRECTIONS, MEASURES, Scores, read_queries, score
from acp_retrieval.pipeline.extraction.texts import extract_texts
from acp_retrieval.pipeline.facts import setting_facts
from acp_retrieval.pipeline.search.index import MODEL
from acp_retrieval.pipeline.stages.evaluate import EVALUATE
from acp_retrieval.pipeline.stages.features import CAPTION_FEATURES, SOURCE_FEATURES, TARGET_FEATURES
from acp_retrieval.pipeline.stages.keels import TEXT_KEELS, VISUAL_KEELS, read_keels
from acp_retrieval.pipeline.stages.train import TRAIN, encoder_widths, training_data


def train_rows(run: Run, rows: dict[str, TrainSettings], seeds: int) -> Iterator[tuple[str, Retriever]]:
    """Each row's name and model, for one seed after another."""
    from acp_retrieval.models.training.fit import train

    plan = run.plan
    if not plan.source:
        yield "zero-shot", load_retriever(run.need(TRAIN).verified(MODEL))
        return
    data = training_data(
        plan, run.need(TARGET_FEATURES), run.need(SOURCE_FEATURES), run.need(CAPTION_FEATURES)
    )
    memo: dict[Any, Any] = {}
    for turn in range(seeds):
        seed = {"seed": plan.train.seed + turn}
        seeded = replace(plan, train=plan.train.model_copy(update=seed))
        trial = run.trial(seeded, run.facts | setting_facts(seeded))
        keels = read_keels(trial.need(TEXT_KEELS)), read_keels(trial.need(VISUAL_KEELS))
        for done, (name, settings) in enumerate(rows.items(), start=turn * len(rows)):
            run.host.progress("compare", done, seeds * len(rows))
            yield name, train(data, *keels, settings.model_copy(update=seed), memo=memo).model
    run.host.progress("compare", seeds * len(rows), seeds * len(rows))


def examiner(run: Run, gallery: Gallery) -> Callable[[Retriever], tuple[Scores, Standings]]:
    """A function that scores a model on `gallery`, whose features are read once."""
    target, job = run.need(TARGET_FEATURES), run.job(replace(EVALUATE, after=()))
    (vectors,) = extract_texts(job, gallery.texts, [run.plan.backbones.query_encoder]).product
    source = run.need(SOURCE_FEATURES) if run.plan.source else None
    queries, widths = read_queries(gallery, vectors), encoder_widths(target, source)
    shown = [target.domain.items[row] for row in queries.items]
    queries = replace(queries, items=np.arange(len(shown)))
    visual, frames = target.vectors.joined(widths, shown), target.vectors.frames(widths, shown)

    def examine(model: Retriever) -> tuple[Scores, Standings]:
        entries = queries.entries(model.embed_gallery(visual, frames.vectors, frames.counts))
        captions = queries.embedded(model)
        return score(model, captions, entries, captions)

    return examine


def summarise(runs: list[Scores]) -> dict[str, dict[str, dict[str, float]]]:
    def spread(values: list[float]) -> dict[str, float]:
        return {"mean": statistics.mean(values), "std": statistics.stdev(values) if len(values) > 1 else 0.0}

    return {
        direction: {measure: spread([scores[direction][measure] for scores in runs]) for measure in MEASURES}
        for direction in DIRECTIONS
    }
