"""Every method on five domain shifts, for sentences and for words. docs/benchmarks.md describes DATA.

python -m benchmarks.accuracy DATA WORK [--presets siglip2] [--shifts coco ucm-source-200] [--rows acp-plus]

A shift that ends in -source-N or -target-N keeps N random files of that side. The preset `near-paper` is
`paper` with smaller relatives of its picture networks.
"""

import argparse
import csv
import json
import random
import statistics
import sys
from collections import defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from acp_retrieval.models.evaluation.retrieval import text_to_visual
from acp_retrieval.models.settings import TrainSettings, comparison, recipe
from acp_retrieval.pipeline.catalogue.evaluation_set import EvaluationSet, read_evaluation_set
from acp_retrieval.pipeline.commands.compare import train_rows
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.run import Run
from acp_retrieval.pipeline.evaluation import Queries, read_queries
from acp_retrieval.pipeline.extraction.extract import extract_texts
from acp_retrieval.pipeline.plan import Plan, load_plan
from acp_retrieval.pipeline.stages.evaluate import EVALUATE
from acp_retrieval.pipeline.stages.features import SOURCE_FEATURES, TARGET_FEATURES
from acp_retrieval.pipeline.stages.train import encoder_widths
from acp_retrieval.pipeline.workflow import open_run
from benchmarks import words

SHIFTS = ("coco", "msrvtt", "ucm", "mixed-source-300", "topics")
MIXED = {"coco/images": 400, "ucm/images": 420, "msrvtt/videos": 200}
NEAR_PAPER = {"preset": "paper", "experts": ["timm/resnext50_32x4d.a1h_in1k", "timm/densenet121.ra_in1k"]}
ALSO_WITHOUT_FRAMES = ("zero-shot", "acp-plus")
HIDDEN_WIDTH, DEEP_LEARNING_RATE = 1024, 2e-3

Results = dict[str, dict[str, list[dict[str, float]]]]  # by row and kind of query, each seed's metrics


def topic_sides(data: Path) -> tuple[list[str], list[str]]:
    """Even topics and odd topics. Clips cut from one video follow the first of them."""
    sides: tuple[list[str], list[str]] = ([], [])
    side_of: dict[str, int] = {}
    with (data / "msrvtt/categories.csv").open() as file:
        for clip in csv.DictReader(file):
            sides[side_of.setdefault(clip["url"], int(clip["category_id"]) % 2)].append(clip["video"])
    return sides


def first_captions(data: Path, work: Path) -> Path:
    """A file of each MSR-VTT clip's first five captions, as many as a Flickr8k photo has."""
    by_clip = defaultdict(list)
    with (data / "msrvtt/captions.csv").open() as file:
        for row in csv.DictReader(file):
            by_clip[row["video"]].append(row["caption"])
    path = work.resolve() / "msrvtt-captions.json"
    path.write_text(json.dumps({clip: captions[:5] for clip, captions in by_clip.items()}))
    return path


def mixed_library(data: Path, work: Path) -> Path:
    """A folder of links to everyday photos, aerial photos and clips. Only the first have queries."""
    folder = work.resolve() / "mixed"
    folder.mkdir(exist_ok=True)
    for part, count in MIXED.items():
        for path in random.Random(0).sample(sorted((data / part).iterdir()), count):
            if not (folder / path.name).is_symlink():
                (folder / path.name).symlink_to(path)
    return folder


def domains(data: Path, work: Path, shift: str) -> dict[str, dict[str, Any]]:
    name, _, small = shift.partition("-")
    source: dict[str, Any] = {"media": data / "flickr8k/images", "captions": data / "flickr8k/captions.csv"}
    target: dict[str, Any] = {"media": data / name / "images"}
    queries = data / name / "captions.csv"
    if name == "msrvtt":
        target["media"], queries = data / "msrvtt/videos", data / "msrvtt/MSRVTT_JSFUSION_test.csv"
    if name == "clips":  # the same, with all twenty captions of each
        target["media"], queries = data / "msrvtt/videos", data / "msrvtt/captions.csv"
    if name == "mixed":
        target["media"], queries = mixed_library(data, work), data / "coco/captions.csv"
    if name == "topics":
        (even, odd), queries = topic_sides(data), first_captions(data, work)
        source = {"media": data / "msrvtt/videos", "captions": queries, "split": even}
        target = {"media": data / "msrvtt/videos", "split": odd}
    if small:
        side, count = small.split("-")
        domain = source if side == "source" else target
        domain["split"] = random.Random(0).sample(
            sorted(p.name for p in domain["media"].iterdir()), int(count)
        )
    return {"source": source, "target": target, "evaluation": {"captions": queries}}


def write_config(data: Path, work: Path, preset: str, shift: str, precision: str) -> Plan:
    path = work / f"{preset}-{shift}-{precision}.yaml"
    backbones = NEAR_PAPER if preset == "near-paper" else {"preset": preset}
    settings = backbones | {"store": f"store-{precision}", "precision": precision}
    path.write_text(json.dumps(settings | domains(data, work, shift), default=str, indent=1))
    return load_plan(path)


def word_queries(gallery: EvaluationSet, data: Path, shift: str) -> EvaluationSet:
    """Each word as a caption of every item that is relevant to it."""
    if shift.startswith("ucm"):
        relevant = words.by_class(data / "ucm/images")
    elif shift.startswith(("coco", "mixed")):
        relevant = words.by_captions(data / "coco/captions.csv", mentions=1)
    else:
        relevant = words.by_captions(data / "msrvtt/captions.csv", mentions=3)
    entries = {name: entry for entry, name in enumerate(gallery.names)}
    pairs = [(word, entries[name]) for word, names in relevant.items() for name in names if name in entries]
    return replace(gallery, texts=[word for word, _ in pairs], owners=[entry for _, entry in pairs])


def encoded(run: Run, gallery: EvaluationSet) -> Queries:
    job = run.job(replace(EVALUATE, after=()))
    (vectors,) = extract_texts(job, gallery.texts, [run.plan.backbones.query_encoder]).product
    return read_queries(gallery, vectors)


def chosen_rows(plan: Plan, only: list[str] | None, depths: list[int]) -> dict[str, TrainSettings]:
    """Each method with linear heads, and again with each number of hidden layers in `depths`."""
    rows = comparison(plan.train, plan.backbones.aligned)
    rows = {name: row for name, row in rows.items() if not only or name in only}
    for depth, (name, row) in product(depths, list(rows.items())):
        rate = min(DEEP_LEARNING_RATE, recipe(row, plan.backbones.aligned).learning_rate)
        deeper = {"hidden_layers": (HIDDEN_WIDTH,) * depth, "learning_rate": rate}
        rows[f"{name}, {depth} hidden"] = row.model_copy(update=deeper)
    return rows


def measure(run: Run, data: Path, shift: str, rows: dict[str, TrainSettings], seeds: int) -> Results:
    plan, target = run.plan, run.ensure(TARGET_FEATURES)
    items, widths = target.domain.items, encoder_widths(target, run.ensure(SOURCE_FEATURES))
    gallery = read_evaluation_set(plan, items)
    kinds = {"sentences": gallery, "words": word_queries(gallery, data, shift)}
    queries = {kind: encoded(run, own) for kind, own in kinds.items()}
    visual, frames = target.vectors.joined(widths, items), target.vectors.frames(widths, items)
    results: Results = defaultdict(lambda: defaultdict(list))
    for name, model in train_rows(run, rows, seeds):
        embedded = {name: model.embed_gallery(visual, frames.vectors, frames.counts)}
        if name in ALSO_WITHOUT_FRAMES and frames.counts.any():
            embedded[f"{name}, frames averaged"] = model.embed_gallery(visual)
        for row, searched in embedded.items():
            for kind, own in queries.items():
                metrics, _ = text_to_visual(model.scoring, own.searched(model), own.entries(searched))
                results[row][kind].append(metrics)
    return results


def markdown(by_shift: dict[str, Results]) -> str:
    def spread(runs: list[dict[str, float]], measure: str) -> str:
        values = [metrics[measure] for metrics in runs]
        return f"{statistics.mean(values):.1f} ± {statistics.stdev(values) if len(values) > 1 else 0:.1f}"

    def cells(row: dict[str, list[dict[str, float]]] | None) -> list[str]:
        if row is None:
            return ["", ""]
        return [spread(row["sentences"], "r1"), spread(row["words"], "map")]

    header = ["Method", *(f"{shift}, {kind}" for shift in by_shift for kind in ("sentences", "words"))]
    lines = [header, ["---"] * len(header)]
    for name in dict.fromkeys(name for results in by_shift.values() for name in results):
        lines.append([name, *(cell for results in by_shift.values() for cell in cells(results.get(name)))])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("work", type=Path, help="where features and full results are kept")
    parser.add_argument("--presets", nargs="+", default=["siglip2", "siglip", "compact"])
    parser.add_argument("--shifts", nargs="+", default=SHIFTS, help=f"of {', '.join(SHIFTS)} and clips")
    parser.add_argument("--rows", nargs="+", help="methods to train; by default all")
    parser.add_argument("--depths", nargs="+", type=int, default=[], help="also with so many hidden layers")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--precision", default="auto")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    for preset in options.presets:
        by_shift = {}
        for shift in options.shifts:
            plan = write_config(options.data, options.work, preset, shift, options.precision)
            rows = chosen_rows(plan, options.rows, options.depths)
            with open_run(plan, Host(say=lambda line: print(line, file=sys.stderr))) as run:
                by_shift[shift] = measure(run, options.data, shift, rows, options.seeds)
            plan.path.with_suffix(".json").write_text(json.dumps(by_shift[shift], indent=1))
        print(f"\n`{preset}`: R@1 of sentences, and mAP of words\n")
        print(markdown(by_shift), flush=True)


if __name__ == "__main__":
    main()
