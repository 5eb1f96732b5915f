"""`acp compare`: every method and ablation, trained on the cached features and scored alike."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from acp_retrieval.features.errors import UserError
from acp_retrieval.models.retriever import Retriever
from acp_retrieval.models.settings import TrainSettings, comparison
from acp_retrieval.pipeline.catalogue.gallery import Gallery, read_gallery
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.run import Run
from acp_retrieval.pipeline.evaluation.queries import DIRECTIONS, MEASURES, Scores, read_queries, score
from acp_retrieval.pipeline.extraction.texts import extract_texts
from acp_retrieval.pipeline.facts import setting_facts
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.stages.evaluate import EVALUATE
from acp_retrieval.pipeline.stages.features import CAPTION_FEATURES, SOURCE_FEATURES, TARGET_FEATURES
from acp_retrieval.pipeline.stages.keels import TEXT_KEELS, VISUAL_KEELS, read_keels
from acp_retrieval.pipeline.stages.train import encoder_widths, training_data
from acp_retrieval.pipeline.teaching.captions import target_captions
from acp_retrieval.pipeline.workflow import open_run


def compare(plan: Plan, host: Host, seeds: int = 3) -> dict[str, Any]:
    """Each row's mean and standard deviation over `seeds` seeds. The current index is left as it is."""
    plan.require_evaluation()
    if plan.source is None:
        raise UserError("Without a `source` nothing is trained, so there is nothing to compare.")
    if seeds < 1:
        raise UserError(f"Compare over at least one seed, not {seeds}.")
    with open_run(plan, host) as run:
        items = run.need(TARGET_FEATURES).domain.items
        gallery = read_gallery(plan, items, target_captions(plan, items).captioned())
        examine = examiner(run, gallery)
        scores = defaultdict(list)
        for name, model in train_rows(run, comparison(plan.train, plan.backbones.aligned), seeds):
            scores[name].append(examine(model))
    rows = [{"name": name, **summarise(runs)} for name, runs in scores.items()]
    return {"queries": len(gallery.texts), "gallery": len(gallery.entries), "seeds": seeds, "rows": rows}


def train_rows(run: Run, rows: dict[str, TrainSettings], seeds: int) -> Iterator[tuple[str, Retriever]]:
    """Each row's name and model, for one seed after another."""
    from acp_retrieval.models.training.fit import train

    plan = run.plan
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


def examiner(run: Run, gallery: Gallery) -> Callable[[Retriever], Scores]:
    """A function that scores a model on `gallery`, whose features are read once."""
    target, job = run.need(TARGET_FEATURES), run.job(replace(EVALUATE, after=()))
    (vectors,) = extract_texts(job, gallery.texts, [run.plan.backbones.query_encoder]).product
    queries, widths = read_queries(gallery, vectors), encoder_widths(target, run.need(SOURCE_FEATURES))
    shown = [target.domain.items[row] for row in queries.items]
    queries = replace(queries, items=np.arange(len(shown)))
    visual, frames = target.vectors.joined(widths, shown), target.vectors.frames(widths, shown)

    def examine(model: Retriever) -> Scores:
        entries = queries.entries(model.embed_gallery(visual, frames.vectors, frames.counts))
        captions = queries.embedded(model)
        return score(model, captions, entries, captions)[0]

    return examine


def summarise(runs: list[Scores]) -> dict[str, dict[str, dict[str, float]]]:
    def spread(values: list[float]) -> dict[str, float]:
        return {"mean": statistics.mean(values), "std": statistics.stdev(values) if len(values) > 1 else 0.0}

    return {
        direction: {measure: spread([scores[direction][measure] for scores in runs]) for measure in MEASURES}
        for direction in DIRECTIONS
    }
