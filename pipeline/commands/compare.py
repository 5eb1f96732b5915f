"""`acp compare`: every method and ablation, trained on the cached features and scored alike."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from acp_retrieval.features.errors import UserError
from acp_retrieval.models.retriever import Retriever
from acp_retrieval.models.settings import TrainSettings, comparison
from acp_retrieval.pipeline.catalogue.gallery import Gallery, read_gallery
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.catalogue.sample import Sample, draw_sample
from acp_retrieval.pipeline.config.schema import Config
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.run import Run
from acp_retrieval.pipeline.extraction.filling import extract_texts
from acp_retrieval.pipeline.stages.evaluate import (
    DIRECTIONS,
    MEASURES,
    gallery_rows,
    require_evaluation,
    score,
)
from acp_retrieval.pipeline.stages.keels import read_keels, text_keels_step, visual_keels_step
from acp_retrieval.pipeline.stages.train import encoder_widths, training_data
from acp_retrieval.pipeline.tables import text_table
from acp_retrieval.pipeline.workflow import extract, open_run

Scores = dict[str, dict[str, float]]
_SHOWN = ("r1", "r5", "r10", "median_rank")


def compare(config: Config, host: Host, seeds: int = 3) -> dict[str, Any]:
    """Each row's mean and standard deviation over `seeds` seeds. The current index is left as it is."""
    require_evaluation(config)
    if config.source is None:
        raise UserError("Without a `source` nothing is trained, so there is nothing to compare.")
    if seeds < 1:
        raise UserError(f"Compare over at least one seed, not {seeds}.")
    with open_run(config, host) as run:
        catalogue = extract(run)
        sample = draw_sample(catalogue, config.train.max_items)
        gallery = read_gallery(config, catalogue.target.items)
        examine = examiner(run, sample, gallery, catalogue.target.items)
        scores = defaultdict(list)
        for name, model in train_rows(run, sample, comparison(config.train, config.aligned), seeds):
            scores[name].append(examine(model))
    rows = [{"name": name, **summarise(runs)} for name, runs in scores.items()]
    return {"queries": len(gallery.texts), "gallery": len(gallery.entries), "seeds": seeds, "rows": rows}


def train_rows(
    run: Run, sample: Sample, rows: dict[str, TrainSettings], seeds: int
) -> Iterator[tuple[str, Retriever]]:
    """Each row's name and model, for one seed after another."""
    from acp_retrieval.models.training import train

    config, data = run.config, training_data(run, sample)
    memo: dict[Any, Any] = {}
    for turn in range(seeds):
        seed = config.train.seed + turn
        keels = [
            read_keels(run.obtain(step(run, sample, seed))[0])
            for step in (text_keels_step, visual_keels_step)
        ]
        for done, (name, settings) in enumerate(rows.items(), start=turn * len(rows)):
            run.host.progress("compare", done, seeds * len(rows))
            yield (
                name,
                train(data, keels[0], keels[1], settings.model_copy(update={"seed": seed}), memo=memo).model,
            )
    run.host.progress("compare", seeds * len(rows), seeds * len(rows))


def examiner(run: Run, sample: Sample, gallery: Gallery, items: list[Item]) -> Callable[[Retriever], Scores]:
    """A function that scores a model on `gallery`, whose features are read once."""
    encoder = run.config.query_encoder()
    extract_texts(run, "evaluate", gallery.texts, [encoder])
    queries = run.vectors.texts(encoder, gallery.texts)
    shown = [items[row] for row in gallery_rows(gallery)]
    visual = run.vectors.joined(encoder_widths(run, sample), "target", shown)

    def examine(model: Retriever) -> Scores:
        embeddings = model.embed_items(visual)
        return score(model, gallery, model.embed_texts(queries), embeddings, model.item_bias(embeddings))

    return examine


def summarise(runs: list[Scores]) -> dict[str, dict[str, dict[str, float]]]:
    def spread(values: list[float]) -> dict[str, float]:
        return {"mean": statistics.mean(values), "std": statistics.stdev(values) if len(values) > 1 else 0.0}

    return {
        direction: {measure: spread([scores[direction][measure] for scores in runs]) for measure in MEASURES}
        for direction in DIRECTIONS
    }


def describe_comparison(found: dict[str, Any]) -> str:
    header = [
        f"{side} {MEASURES[m].replace('median rank', 'MedR')}" for side in ("T→V", "V→T") for m in _SHOWN
    ]
    rows = [
        [row["name"], *("{mean:.1f} ± {std:.1f}".format(**row[way][m]) for way in DIRECTIONS for m in _SHOWN)]
        for row in found["rows"]
    ]
    return (
        f"{found['queries']:,} queries, gallery of {found['gallery']:,}. "
        f"Mean ± standard deviation over {found['seeds']} seeds. T is text and V is visual.\n"
        + text_table(["method", *header], rows)
    )
