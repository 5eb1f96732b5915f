"""Recall of every method on four domain shifts, and with little data. docs/benchmarks.md describes DATA.

python benchmarks/accuracy.py DATA WORK [--presets compact siglip] [--shifts coco ucm] [--rows acp-plus]
"""

import argparse
import csv
import json
import random
import sys
import zlib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from acp_retrieval.models.settings import comparison
from acp_retrieval.pipeline.catalogue.gallery import Gallery, read_gallery
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.evaluation.trials import examiner, summarise, train_rows
from acp_retrieval.pipeline.plan import Plan, load_plan
from acp_retrieval.pipeline.stages.features import TARGET_FEATURES
from acp_retrieval.pipeline.workflow import extract, open_run

SEEDS = 3
SHIFTS = {"coco": "→ COCO", "msrvtt": "→ MSR-VTT", "ucm": "→ UCM", "topics": "video → video"}
SMALL = {
    "coco-source-200": "200 → COCO",
    "msrvtt-source-200": "200 → MSR-VTT",
    "ucm-source-200": "200 → UCM",
    "coco-target-50": "→ 50 of COCO",
    "msrvtt-target-50": "→ 50 of MSR-VTT",
    "ucm-target-50": "→ 50 of UCM",
}
SMALL_ROWS = ("source-only", "zero-shot", "acp-plus")

Results = dict[str, dict[str, dict[str, Any]]]  # by shift, row, and "whole" or "held out"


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


def domains(data: Path, work: Path, shift: str) -> dict[str, dict[str, Any]]:
    name, _, small = shift.partition("-")
    source: dict[str, Any] = {"media": data / "flickr8k/images", "captions": data / "flickr8k/captions.csv"}
    target: dict[str, Any] = {"media": data / name / "images"}
    queries = data / name / "captions.csv"
    if name == "msrvtt":
        target["media"], queries = data / "msrvtt/videos", data / "msrvtt/MSRVTT_JSFUSION_test.csv"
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
    settings = {"preset": preset, "store": f"store-{precision}", "precision": precision}
    path.write_text(json.dumps(settings | domains(data, work, shift), default=str, indent=1))
    return load_plan(path)


def held_out(gallery: Gallery) -> Gallery:
    """The queries of the half of the items that no default was chosen on, against the whole gallery."""
    kept = [n for n, owner in enumerate(gallery.owners) if zlib.crc32(gallery.names[owner].encode()) % 2]
    return replace(gallery, texts=[gallery.texts[n] for n in kept], owners=[gallery.owners[n] for n in kept])


def measure(config: Plan, only: tuple[str, ...] | None) -> dict[str, dict[str, Any]]:
    rows = {
        name: row
        for name, row in comparison(config.train, config.backbones.aligned).items()
        if not only or name in only
    }
    with open_run(config, Host(say=lambda line: print(line, file=sys.stderr))) as run:
        extract(run)
        items = run.need(TARGET_FEATURES).domain.items
        gallery = read_gallery(config, items)
        halves = {"whole": gallery, "held out": held_out(gallery)}
        examiners = {half: examiner(run, queries) for half, queries in halves.items()}
        scores: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
        for name, model in train_rows(run, rows, SEEDS):
            for half, examine in examiners.items():
                scores[name][half].append(examine(model)[0])
    return {name: {half: summarise(runs) for half, runs in row.items()} for name, row in scores.items()}


def markdown(results: Results, titles: dict[str, str], direction: str, with_half: bool) -> str:
    def cell(row: dict[str, Any]) -> str:
        half = f" ({row['held out'][direction]['r1']['mean']:.1f})" if with_half else ""
        return "{mean:.1f} ± {std:.1f}".format(**row["whole"][direction]["r1"]) + half

    shifts = [shift for shift in titles if shift in results]
    lines = [["Method", *(titles[shift] for shift in shifts)], ["---"] * (1 + len(shifts))]
    lines += [[name, *(cell(results[shift][name]) for shift in shifts)] for name in results[shifts[0]]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("work", type=Path, help="where features and full results are kept")
    parser.add_argument("--presets", nargs="+", default=["compact", "siglip"])
    parser.add_argument(
        "--shifts", nargs="+", default=[*SHIFTS, *SMALL], choices=[*SHIFTS, *SMALL], metavar="SHIFT"
    )
    parser.add_argument("--rows", nargs="+", help="methods to train; by default all")
    parser.add_argument("--precision", default="auto")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    for preset in options.presets:
        results: Results = {}
        for shift in options.shifts:
            config = write_config(options.data, options.work, preset, shift, options.precision)
            results[shift] = measure(config, options.rows or (SMALL_ROWS if shift in SMALL else None))
            config.path.with_suffix(".json").write_text(json.dumps(results[shift], indent=1))
        for titles in (SHIFTS, SMALL):
            for direction in ("text_to_visual", "visual_to_text") if results.keys() & titles else ():
                print(f"\n`{preset}`, {direction.replace('_', ' ')} R@1\n")
                with_half = titles is SHIFTS and direction == "text_to_visual"
                print(markdown(results, titles, direction, with_half), flush=True)


if __name__ == "__main__":
    main()
