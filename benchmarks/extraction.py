"""`acp extract` against a plain float32 loop and ONNX Runtime, with the same weights and frames.

    python -m benchmarks.extraction DATA [--parts presets videos ...] [--device cpu] [--scale 1.0]

DATA holds coco/images, ucm/images, msrvtt/videos and flickr8k/captions.csv. The baselines are timed for
a few seconds each, and acp gets a minute of the plain loop's work. All commands share one Prefect server.
"""

import argparse
import csv
import os
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from acp_retrieval.features import encode
from acp_retrieval.features.decoding.pieces import Piece, Sampling, View
from acp_retrieval.features.decoding.pool import run_jobs
from acp_retrieval.features.files import MediaFile
from acp_retrieval.features.kernels.machine import has_vnni
from acp_retrieval.features.registry import TEXT_ENCODERS, find_expert
from acp_retrieval.flows.prefect.server import api_url, free_port, keep_prefect_private, own_server
from acp_retrieval.pipeline.config.presets import PRESETS
from benchmarks import extraction_media as media
from benchmarks.accuracy import NEAR_PAPER
from benchmarks.extraction_runs import Bench, baseline, print_table
from tests.features.media import write_video

COMPACT = {"preset": "compact", "experts": PRESETS["compact"].experts}
DEFAULT = {"preset": "siglip2", "experts": PRESETS["siglip2"].experts}
FOLDERS = {"images": "coco/images", "videos": "msrvtt/videos"}
BASELINE_SECONDS, ACP_PLAIN_SECONDS = 3, 60
SPEED_HEADER = (
    "Experts | Files | Plain loop, files/s | At its best batch | ONNX Runtime, best batch | acp | "
    "acp ÷ plain | ÷ best batch | ÷ ONNX Runtime | Start-up, plain | Start-up, acp | Peak memory, acp"
)


@dataclass(frozen=True)
class Job:
    data: Path
    bench: Bench
    scale: float

    def files(self, folder: str, count: float) -> list[Path]:
        return sorted((self.data / folder).iterdir())[: max(2, round(count * self.scale))]


def compare(job: Job, settings: dict[str, Any], kind: str, onnx: bool = False, **caps: str) -> list[str]:
    """A row of the table. The baselines run their experts one after another."""
    names = [name for name in settings["experts"] if kind == "videos" or not find_expert(name).video_only]
    files, device = job.files(FOLDERS[kind], 32 if kind == "images" else 4), job.bench.device
    onnx = onnx and device == "cpu"
    seconds, weights = BASELINE_SECONDS * job.scale, settings.get("weights", {})
    starts, timings = zip(
        *(baseline("expert", n, weights.get(n), files, device, seconds, onnx, **caps) for n in names),
        strict=True,
    )
    single = sum(timing["plain"][0] for timing in timings)
    best = sum(min(timing["plain"]) for timing in timings)
    exported = sum(min(timing["onnx"]) for timing in timings) if onnx else None
    count = max(2, round(ACP_PLAIN_SECONDS * job.scale / best))
    with tempfile.TemporaryDirectory(dir=job.bench.scratch) as folder:
        ours = job.bench.acp(settings, media.copies(files, count, Path(folder)), **caps)
    return [
        " + ".join(names),
        kind,
        *(f"{1 / each:,.2f}" if each else "" for each in (single, best, exported, ours.per_item)),
        *(f"{each / ours.per_item:.1f}×" if each else "" for each in (single, best, exported)),
        *(f"{startup:.1f} s" for startup in (sum(starts), ours.startup)),
        f"{ours.megabytes:,.0f} MB",
    ]


def presets(job: Job) -> None:
    rows = [compare(job, settings, "images", onnx=True) for settings in (DEFAULT, COMPACT)]
    print_table("The default preset and compact", SPEED_HEADER, rows)


def experts(job: Job) -> None:
    cases = [COMPACT | {"experts": [name]} for name in COMPACT["experts"]]
    print_table(
        "Compact's experts", SPEED_HEADER, [compare(job, case, "images", onnx=True) for case in cases]
    )


def videos(job: Job) -> None:
    print_table("Videos", SPEED_HEADER, [compare(job, settings, "videos") for settings in (DEFAULT, COMPACT)])


def paper(job: Job) -> None:
    from tests.features.checkpoints import write_paper_checkpoints

    weights = {name: str(path) for name, path in write_paper_checkpoints(job.bench.scratch).items()}
    # The text encoder is timed under `captions`.
    settings = {"preset": "compact", "experts": PRESETS["paper"].experts, "weights": weights}
    rows = [compare(job, settings, kind) for kind in FOLDERS]
    print_table("The paper's experts, seeded weights, default precision", SPEED_HEADER, rows)


def capped(job: Job) -> None:
    """ONNX Runtime has no such cap, so it is left out."""
    others = {"ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
    caps = ("AVX2_VNNI", "AVX2") if has_vnni() else ("AVX2",)
    rows = [[cap, *compare(job, DEFAULT, "images", False, ONEDNN_MAX_CPU_ISA=cap, **others)] for cap in caps]
    print_table("Both sides limited to a laptop's instructions", f"Cap | {SPEED_HEADER}", rows)


def captions(job: Job) -> None:
    with (job.data / "flickr8k/captions.csv").open(encoding="utf-8-sig") as table:
        texts = list(dict.fromkeys(row["caption"] for row in csv.DictReader(table)))
    rows = []
    for name, encoder in TEXT_ENCODERS.items():
        some = texts[: max(4, round(job.scale * 5000 / encoder.gflops))]
        startup, plain = baseline("encoder", name, some[: max(2, len(some) // 7)], job.bench.device)
        sentences = {"preset": "compact", "experts": ["dinov2"], "text_encoder": name}
        ours = job.bench.acp_captions(
            {"preset": name.removesuffix("-text")} if name.startswith("siglip") else sentences, some
        )
        rates = [f"{1 / seconds:,.0f}" for seconds in (plain, ours.per_item)]
        rows.append(
            [name, *rates, f"{plain / ours.per_item:.1f}×", f"{startup:.1f} s", f"{ours.startup:.1f} s"]
        )
    header = "Encoder | Its library, captions/s | acp | acp ÷ library | Start-up, library | Start-up, acp"
    print_table("Distinct captions (with SigLIP, acp also runs MiniLM on them)", header, rows)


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
        files = media.copies([path], max(2, round(count * job.scale)), folder)
        ours = job.bench.acp(COMPACT, files)
        alone = _decoding_seconds(Piece(MediaFile.at(path), video=path.suffix == ".mp4"))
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
    _fidelity(job, [(name, "auto") for name in ("siglip2", "siglip", "dinov2", "resnet50")])


def relatives(job: Job) -> None:
    """The smaller relatives of the paper's picture networks, in each precision that this CPU has."""
    names, precisions = NEAR_PAPER["experts"], encode.machine("cpu").precisions[::-1]
    _fidelity(job, list(product(names, precisions[1:])))
    pieces, rows = [Piece(MediaFile.at(path), False) for path in job.files("coco/images", 100)], []
    for name in names:
        seconds = defaultdict(list)
        for precision in precisions * 4:  # the best of each leaves out its loading
            began = time.perf_counter()
            list(encode.encode_media(pieces, [find_expert(name)], Sampling(), precision, "cpu"))
            seconds[precision].append(time.perf_counter() - began)
        rows.append([name, *(f"{min(seconds['float32']) / min(each):.2f}×" for each in seconds.values())])
    print_table("Speed against float32, decoding included", " | ".join(["Expert", *precisions]), rows)


def _fidelity(job: Job, precisions: list[tuple[str, str]]) -> None:
    from tests.features.references import cosines

    count = 24
    sets = {
        "Photos": job.files("coco/images", count),
        "Aerial": job.files("ucm/images", 420 / job.scale)[:: max(1, round(420 / count / job.scale))],
        "Single video frames": job.files("msrvtt/videos", count),
        "Drawings": media.drawings(job.bench.scratch, max(2, round(count * job.scale))),
    }
    rows = []
    for name, precision in precisions:
        expert = find_expert(name)
        rows.append([name, encode.resolve_precision(expert, precision, job.bench.device)])
        for paths in sets.values():
            pieces = [Piece(MediaFile.at(path), path.suffix == ".mp4") for path in paths]
            results = (
                encode.encode_media(pieces, [expert], Sampling(1, 1), way, job.bench.device)
                for way in ("float32", precision)
            )
            found = cosines(*(np.stack([row[name] for row in result]) for result in results))  # type: ignore[index]
            rows[-1].append(f"{found.min():.4f} / {found.mean():.4f}")
        encode.unload()
    header = " | ".join(
        ["Expert", "Precision", *(f"{label} ({len(paths)})" for label, paths in sets.items())]
    )
    print_table("Cosine to float32, worst / mean", header, rows)


PARTS = {
    part.__name__: part
    for part in (presets, experts, videos, capped, paper, captions, frames, decoding, fidelity, relatives)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=["presets"])
    parser.add_argument("--device", choices=("cpu", "cuda", "mps"), default="cpu")
    parser.add_argument("--scale", type=float, default=1.0, help="more files give steadier figures")
    arguments = parser.parse_args()
    keep_prefect_private()
    with tempfile.TemporaryDirectory() as scratch:
        port = free_port()
        os.environ.update(PREFECT_HOME=f"{scratch}/prefect", PREFECT_API_URL=api_url(port))
        (picture,) = media.drawings(Path(scratch), 1)
        bench = Bench(
            Path(scratch), picture, write_video(Path(scratch, "tiny.mp4"), frames=1), arguments.device
        )
        job = Job(arguments.data, bench, arguments.scale)
        with own_server(port, {}):
            bench.warm_up()
            for name in arguments.parts:
                PARTS[name](job)


if __name__ == "__main__":
    main()
