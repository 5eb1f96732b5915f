"""`acp compare`: methods, ablations and a grid of settings, trained on cached features and scored alike."""

import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from acp_retrieval.errors import UserError
from acp_retrieval.models.evaluation.metrics import RankCounts, interval, percentage_interval
from acp_retrieval.models.retriever import Retriever, load_retriever
from acp_retrieval.models.settings import TrainSettings, comparison, is_import_path
from acp_retrieval.pipeline.catalogue.evaluation_set import EvaluationSet, read_evaluation_set
from acp_retrieval.pipeline.config.messages import suggest
from acp_retrieval.pipeline.config.own_method import imported_method
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.run import Run
from acp_retrieval.pipeline.evaluation import (
    DIRECTIONS,
    MEASURES,
    Scores,
    read_queries,
    recall_samples,
    score,
)
from acp_retrieval.pipeline.extraction.extract import extract_texts
from acp_retrieval.pipeline.inputs import scan_inputs
from acp_retrieval.pipeline.plan import Plan, load_plan
from acp_retrieval.pipeline.search.index import MODEL
from acp_retrieval.pipeline.stages.evaluate import EVALUATE
from acp_retrieval.pipeline.stages.features import CAPTION_FEATURES, SOURCE_FEATURES, TARGET_FEATURES
from acp_retrieval.pipeline.stages.keels import TEXT_KEELS, VISUAL_KEELS, read_keels
from acp_retrieval.pipeline.stages.train import TRAIN, encoder_widths, training_data, validation_data
from acp_retrieval.pipeline.teaching import target_captions
from acp_retrieval.pipeline.workflow import open_run

MAX_SETTINGS = 1000
_BETWEEN_VALUES = re.compile(r",(?![^\[{]*[\]}])")  # a comma outside brackets


@dataclass(frozen=True)
class _Row:
    name: str
    settings: dict[str, str]
    gallery: EvaluationSet
    scores: list[Scores]  # for each seed
    hits: np.ndarray  # (Q,) each query's R@1, averaged over the seeds


def compare(
    plan: Plan, host: Host, seeds: int = 3, grid: Sequence[str] = (), rows: Sequence[str] = ()
) -> dict[str, Any]:
    """Score each of `rows` under each combination in `grid`, whose entries are like `train.hubness=0,0.5`.

    By default the rows are every method and ablation, or with a grid the plan's own method.
    Nothing is published, so the current index stays.
    """
    plan.require_evaluation()
    if plan.model:
        raise UserError(
            "`acp compare` trains models, and this config has a `model`. `acp evaluate` scores it."
        )
    if seeds < 1:
        raise UserError(f"Compare over at least one seed, not {seeds}.")
    variants = [(settings, _varied(plan, settings)) for settings in _combinations(grid)]
    chosen = [_chosen_rows(variant, rows, every=not grid) for _, variant in variants]
    with open_run(plan, host) as run:
        measured: list[_Row] = []
        for (settings, variant), own_rows in zip(variants, chosen, strict=True):
            pinned = replace(variant, backbones=variant.backbones.pinned())
            varied = run.variant(pinned, scan_inputs(pinned)) if settings else run
            measured += _measure(varied, settings, own_rows, seeds)
    first = measured[0]
    return {
        "queries": len(first.gallery.texts),
        "gallery": len(first.gallery.entries),
        "seeds": seeds,
        "rows": [_summary(row, first) for row in measured],
    }


def _combinations(grid: Sequence[str]) -> list[dict[str, str]]:
    choices: dict[str, list[str]] = defaultdict(list)
    for entry in grid:
        key, _, values = entry.partition("=")
        if not values.strip():
            raise UserError(f"--grid {entry}: write KEY=VALUE,VALUE, such as train.hubness=0,0.5.")
        choices[key.strip()] += [value.strip() for value in _BETWEEN_VALUES.split(values)]
    if (count := np.prod([float(len(values)) for values in choices.values()])) > MAX_SETTINGS:
        raise UserError(f"The grid has {count:,.0f} combinations, and {MAX_SETTINGS:,} is the most.")
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def _varied(plan: Plan, settings: dict[str, str]) -> Plan:
    variant = load_plan(plan.path, [*plan.overrides, *(f"{key}={value}" for key, value in settings.items())])
    if (variant.workdir, variant.store) != (plan.workdir, plan.store):
        raise UserError("A grid cannot vary `workdir` or `store`.")
    variant.require_evaluation()
    return replace(variant, overrides=plan.overrides)  # so that what it needs is recorded as this command's


def _chosen_rows(plan: Plan, names: Sequence[str], every: bool) -> dict[str, TrainSettings]:
    known = comparison(plan.train, plan.backbones.aligned)
    if not plan.source:  # the other methods would have nothing to train on
        known = {name: known[name] for name in ("zero-shot", "acp-plus")}
    else:
        known |= {
            name: plan.train.model_copy(update={"method": name}) for name in filter(is_import_path, names)
        }
    for name in set(names).difference(known):
        raise UserError(f"--rows: there is no row `{name}` for these settings. {suggest(name, known)}")
    if names or every:
        return {name: known[name] for name in names or known}
    return {plan.train.method: plan.train}


def _measure(
    run: Run, settings: dict[str, str], rows: dict[str, TrainSettings], seeds: int
) -> Iterator[_Row]:
    items = run.ensure(TARGET_FEATURES).domain.items
    gallery = read_evaluation_set(run.plan, items, target_captions(run.plan, items).captioned())
    examine, examined = examiner(run, gallery), defaultdict(list)
    for name, model in train_rows(run, rows, seeds):
        examined[name].append(examine(model))
    for name, each in examined.items():
        hits = 100 * np.mean([rank_counts.found_within(1) for _, rank_counts in each], axis=0)
        yield _Row(name, settings, gallery, [scores for scores, _ in each], hits)


def _summary(row: _Row, first: _Row) -> dict[str, Any]:
    """A row's figures. Its gain over the `first` row is paired by query, if both have the same queries."""
    samples, summary = recall_samples(row.gallery), summarise(row.scores)
    paired = row is not first and (row.gallery.texts, row.gallery.names) == (
        first.gallery.texts,
        first.gallery.names,
    )
    gains = row.hits - first.hits if paired else None
    return {
        "name": row.name,
        "settings": row.settings,
        **summary,
        "r1_interval": percentage_interval(row.hits, samples),
        "r1_gain": None
        if gains is None
        else {"mean": float(gains.mean()), "interval": interval(gains, samples)},
    }


def train_rows(run: Run, rows: dict[str, TrainSettings], seeds: int) -> Iterator[tuple[str, Retriever]]:
    """Each row's name and model, for one seed after another."""
    from acp_retrieval.models.training.fit import train

    plan = run.plan
    if not plan.source:
        for name, settings in rows.items():
            varied = replace(plan, train=settings)
            trained = run.variant(varied, run.inputs.with_settings(varied)).ensure(TRAIN)
            yield name, load_retriever(trained.verified(MODEL))
        return
    target, source = run.ensure(TARGET_FEATURES), run.ensure(SOURCE_FEATURES)
    validation = validation_data(run.job(replace(TRAIN, after=())), target, encoder_widths(target, source))
    data = replace(training_data(plan, target, source, run.ensure(CAPTION_FEATURES)), validation=validation)
    memo: dict[Any, Any] = {}
    for turn in range(seeds):
        seed = {"seed": plan.train.seed + turn}
        seeded = replace(plan, train=plan.train.model_copy(update=seed))
        reseeded = run.variant(seeded, run.inputs.with_settings(seeded))
        keels = read_keels(reseeded.ensure(TEXT_KEELS)), read_keels(reseeded.ensure(VISUAL_KEELS))
        for done, (name, settings) in enumerate(rows.items(), start=turn * len(rows)):
            run.host.progress("compare", done, seeds * len(rows))
            with imported_method(settings.method, plan.path.parent) as method:
                fitted = train(data, *keels, settings.model_copy(update=seed), own_method=method, memo=memo)
            yield name, fitted.model
    run.host.progress("compare", seeds * len(rows), seeds * len(rows))


def examiner(run: Run, gallery: EvaluationSet) -> Callable[[Retriever], tuple[Scores, RankCounts]]:
    """A function that scores a model on `gallery`, whose features are read once."""
    target, job = run.ensure(TARGET_FEATURES), run.job(replace(EVALUATE, after=()))
    (vectors,) = extract_texts(job, gallery.texts, [run.plan.backbones.query_encoder]).product
    source = run.ensure(SOURCE_FEATURES) if run.plan.source else None
    queries, widths = read_queries(gallery, vectors), encoder_widths(target, source)
    shown = [target.domain.items[row] for row in queries.items]
    queries = replace(queries, items=np.arange(len(shown)))
    visual, frames = target.vectors.joined(widths, shown), target.vectors.frames(widths, shown)

    def examine(model: Retriever) -> tuple[Scores, RankCounts]:
        entries = queries.entries(model.embed_gallery(visual, frames.vectors, frames.counts))
        return score(model, queries.embedded(model), entries, queries.searched(model))

    return examine


def summarise(runs: list[Scores]) -> dict[str, dict[str, dict[str, float]]]:
    def spread(values: list[float]) -> dict[str, float]:
        return {"mean": statistics.mean(values), "std": statistics.stdev(values) if len(values) > 1 else 0.0}

    return {
        direction: {measure: spread([scores[direction][measure] for scores in runs]) for measure in MEASURES}
        for direction in DIRECTIONS
    }
