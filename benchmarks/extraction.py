"""`acp extract` against a plain float32 loop, with the same weights and frames, as Markdown tables.

    python -m benchmarks.extraction DATA [--parts experts paper ...] [--scale 1.0]

DATA holds coco/images, ucm/images, msrvtt/videos and flickr8k/captions.csv. The plain loop is slow, so
it is timed on the first of the files that acp gets. All commands share one Prefect server.
"""

import argparse
import csv
import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from acp_retrieval.features import encode
from acp_retrieval.features.decoding.pieces import Piece, Sampling, View
from acp_retrieval.features.decoding.pool import run_jobs
from acp_retrieval.features.experts import TEXT_ENCODERS, find_expert
from acp_retrieval.flows.prefect.server import api_url, free_port, keep_prefect_private, own_server
from acp_retrieval.pipeline.config.presets import PRESETS
from benchmarks import extraction_media as media
from benchmarks.extraction_runs import Bench, baseline, print_table
from tests.features.media import write_video

COMPACT = {"preset": "compact", "experts": PRESETS["compact"].experts}
BATCHES = [1, 4, 16]
FRAMES = {"images": 1, "videos": 8}  # per file, with the default sampling
ACP_GFLOPS, PLAIN_GFLOPS = 10_000, 500  # the work in one timing: about ten seconds' and two seconds'
SPEED_HEADER = (
    "Experts | Files | Plain loop, frames/s | At its best batch | acp | acp ÷ plain | acp ÷ best batch | "
    "Start-up, plain | Start-up, acp | Peak memory, acp"
)


@dataclass(frozen=True)
class Job:
    data: Path
    bench: Bench
    scale: float

    def files(self, folder: str, count: float) -> list[Path]:
        return sorted((self.data / folder).iterdir())[: max(2, round(count * self.scale))]

    def workload(self, kind: str, names: Sequence[str], gflops: float) -> list[Path]:
        per_file = FRAMES[kind] * sum(find_expert(name).gflops for name in names)
        return self.files({"images": "coco/images", "videos": "msrvtt/videos"}[kind], gflops / per_file)


def compare(
    job: Job,
    cases: Sequence[Sequence[str]],
    kinds: Sequence[str],
    settings: dict[str, Any],
    **environment: str,
) -> list[list[str]]:
    """A row for each set of experts and kind of file. The plain loop runs its experts one after another."""
    plain = {}
    for name in dict.fromkeys(name for names in cases for name in names):
        usable = [kind for kind in kinds if kind == "videos" or not find_expert(name).video_only]
        files = {kind: job.workload(kind, [name], PLAIN_GFLOPS) for kind in usable}
        weights = settings.get("weights", {}).get(name)
        plain[name] = baseline("expert", name, weights, files, BATCHES, **environment)
    rows = []
    for names in cases:
        for kind in kinds:
            used = [name for name in names if kind in plain[name][1]]
            work = ACP_GFLOPS / (4 if environment else 1)  # AVX2 is that much slower
            ours = job.bench.acp(settings | {"experts": names}, job.workload(kind, used, work), **environment)
            single = sum(plain[name][1][kind][0] for name in used)
            best = sum(min(plain[name][1][kind]) for name in used)
            rates = [f"{FRAMES[kind] / seconds:.1f}" for seconds in (single, best, ours.per_item)]
            ratios = [f"{seconds / ours.per_item:.1f}×" for seconds in (single, best)]
            startups = [
                f"{seconds:.1f} s" for seconds in (sum(plain[name][0] for name in used), ours.startup)
            ]
            rows.append([" + ".join(used), kind, *rates, *ratios, *startups, f"{ours.megabytes:,.0f} MB"])
    return rows


def experts(job: Job) -> None:
    cases = [["resnet50"], ["dinov2"], PRESETS["compact"].experts, PRESETS["siglip"].experts]
    rows = compare(job, cases, list(FRAMES), {"preset": "compact"})
    print_table("Published weights, default settings", SPEED_HEADER, rows)


def paper(job: Job) -> None:
    from tests.features.checkpoints import write_paper_checkpoints

    weights = {name: str(path) for name, path in write_paper_checkpoints(job.bench.scratch).items()}
    settings = {"preset": "compact", "weights": weights}  # the text encoder is timed under `captions`
    rows = compare(job, [PRESETS["paper"].experts], list(FRAMES), settings)
    print_table("The paper's experts, seeded weights, default precision", SPEED_HEADER, rows)


def avx2(job: Job) -> None:
    caps = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
    rows = compare(job, [PRESETS["compact"].experts], ["images"], {"preset": "compact"}, **caps)
    print_table("Both sides limited to AVX2, so without bfloat16 or int8", SPEED_HEADER, rows)


def captions(job: Job) -> None:
    with (job.data / "flickr8k/captions.csv").open(encoding="utf-8-sig") as table:
        texts = list(dict.fromkeys(row["caption"] for row in csv.DictReader(table)))
    rows = []
    for name, encoder in TEXT_ENCODERS.items():
        some = texts[: max(4, round(job.scale * 5000 / encoder.gflops))]
        startup, plain = baseline("encoder", name, some[: max(2, len(some) // 7)])
        sentences = {"preset": "compact", "experts": ["dinov2"], "text_encoder": name}
        ours = job.bench.acp_captions({"preset": "siglip"} if name == "siglip-text" else sentences, some)
        rates = [f"{1 / seconds:,.0f}" for seconds in (plain, ours.per_item)]
        rows.append(
            [name, *rates, f"{plain / ours.per_item:.1f}×", f"{startup:.1f} s", f"{ours.startup:.1f} s"]
        )
    header = "Encoder | Its library, captions/s | acp | acp ÷ library | Start-up, library | Start-up, acp"
    print_table("Distinct captions (with siglip-text, acp also runs MiniLM on them)", header, rows)


def frames(job: Job) -> None:
    rows = []
    for most in (8, 2):
        settings = COMPACT | {"sampling": {"max_frames": most}}
        timing = job.bench.acp(settings, job.files("msrvtt/videos", 240 / most))
        rows.append([most, f"{1 / timing.per_item:.1f}"])
    print_table("Fewer frames, apart from every other gain (compact)", "sampling.max_frames | Videos/s", rows)


def decoding(job: Job) -> None:
    photos, folder = job.files("coco/images", 60), job.bench.scratch
    full_hd = (1920, 1080)
    cases = {
        "12-megapixel JPEG": (media.twelve_megapixels(photos, folder / "photo.jpg"), 100),
        "1080p, 10 s, a keyframe a second": (
            media.panning_video(photos, folder / "a.mp4", full_hd, 10, 30),
            16,
        ),
        "1080p, 10 s, one in 5 s": (media.panning_video(photos, folder / "b.mp4", full_hd, 10, 150), 10),
        "720p, 10 min, one in 5 s": (
            media.panning_video(photos, folder / "c.mp4", (1280, 720), 600, 150),
            12,
        ),
    }
    rows = []
    for label, (path, count) in cases.items():
        files = media.copies(path, max(2, round(count * job.scale)))
        ours = job.bench.acp(COMPACT, files)
        alone = _decoding_seconds(Piece(str(path), video=path.suffix == ".mp4"))
        share = alone / (ours.per_item * (os.cpu_count() or 1))
        cells = [f"{ours.per_item * 1e3:,.0f} ms", f"{alone * 1e3:,.0f} ms", f"{share:.0%}"]
        rows.append([label, f"{path.stat().st_size / 1e6:.1f} MB", *cells, f"{ours.megabytes:,.0f} MB"])
    header = "File | Size | acp, per file | Decoding, on one core | Its share of the machine | Peak memory"
    print_table("Large files (compact)", header, rows)


def _decoding_seconds(piece: Piece) -> float:
    views = (View(235, (224, 224), "bicubic"), View(256, (224, 224), "bicubic"))
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        list(run_jobs([("inputs", (piece, views, Sampling()))], processes=1))
        seconds.append(time.perf_counter() - began)
    return min(seconds)


def fidelity(job: Job) -> None:
    from tests.features.references import cosines

    count = 24
    sets = {
        "Photos": job.files("coco/images", count),
        "Aerial": job.files("ucm/images", 420 / job.scale)[:: max(1, round(420 / count / job.scale))],
        "Single video frames": job.files("msrvtt/videos", count),
        "Drawings": media.drawings(job.bench.scratch, max(2, round(count * job.scale))),
    }
    rows = []
    for name in ("resnet50", "dinov2", "siglip"):
        expert = find_expert(name)
        rows.append([name, encode.resolve_precision(expert, "auto")])
        for paths in sets.values():
            pieces = [Piece(str(path), path.suffix == ".mp4") for path in paths]
            results = (
                encode.encode_media(pieces, [expert], Sampling(1, 1), way) for way in ("float32", "auto")
            )
            found = cosines(*(np.stack([row[name] for row in result]) for result in results))  # type: ignore[index]
            rows[-1].append(f"{found.min():.4f} / {found.mean():.4f}")
        encode.unload()
    header = " | ".join(
        ["Expert", "Precision", *(f"{label} ({len(paths)})" for label, paths in sets.items())]
    )
    print_table("Cosine of the default precision to float32, worst / mean", header, rows)


PARTS = {part.__name__: part for part in (experts, paper, captions, frames, decoding, avx2, fidelity)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--scale", type=float, default=1.0, help="more files give steadier figures")
    arguments = parser.parse_args()
    keep_prefect_private()
    with tempfile.TemporaryDirectory() as scratch:
        port = free_port()
        os.environ.update(PREFECT_HOME=f"{scratch}/prefect", PREFECT_API_URL=api_url(port))
        (picture,) = media.drawings(Path(scratch), 1)
        bench = Bench(Path(scratch), picture, write_video(Path(scratch, "tiny.mp4"), frames=1))
        job = Job(arguments.data, bench, arguments.scale)
        with own_server(port, {}):
            bench.warm_up()
            for name in arguments.parts:
                PARTS[name](job)


if __name__ == "__main__":
    main()
