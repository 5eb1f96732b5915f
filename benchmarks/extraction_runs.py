"""Timing `acp extract` and the plain loop as separate processes, for `benchmarks.extraction`."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

ACP = Path(sys.executable).with_name("acp")


@dataclass(frozen=True)
class Timing:
    startup: float  # seconds until the first vector; for acp, the whole command on one tiny file
    per_item: float  # seconds for each further file or caption
    megabytes: float = 0  # the peak of all the command's processes together


@dataclass
class Bench:
    scratch: Path
    tiny_picture: Path
    tiny_video: Path
    device: str
    _startups: dict[str, float] = field(default_factory=dict)

    def acp(self, settings: dict[str, Any], files: Sequence[Path], **environment: str) -> Timing:
        """The time per file is what the files take beyond a run on one tiny file of their kind."""
        tiny = self.tiny_video if files[0].suffix == ".mp4" else self.tiny_picture
        # The long run goes first, so that a cold disk cache counts against acp's throughput, not for it.
        seconds, megabytes = self._extract(settings, files, ["a picture"], environment)
        key = json.dumps([settings["experts"], environment, tiny.name])
        if key not in self._startups:
            self._startups[key], _ = self._extract(settings, [tiny], ["a picture"], environment)
        return Timing(self._startups[key], (seconds - self._startups[key]) / len(files), megabytes)

    def acp_captions(self, settings: dict[str, Any], texts: Sequence[str]) -> Timing:
        seconds, megabytes = self._extract(settings, [self.tiny_picture], texts, {})
        startup, _ = self._extract(settings, [self.tiny_picture], texts[:1], {})
        return Timing(startup, (seconds - startup) / (len(texts) - 1), megabytes)

    def warm_up(self) -> None:
        """A new Prefect server is slow to record its first run."""
        self._extract({"preset": "compact"}, [self.tiny_video], ["a picture"], {})

    def _extract(
        self,
        settings: dict[str, Any],
        files: Sequence[Path],
        texts: Sequence[str],
        environment: dict[str, str],
    ) -> tuple[float, float]:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        for name, paths in (("source", [self.tiny_picture]), ("target", files)):
            (folder / name).mkdir()
            for path in paths:
                (folder / name / path.name).symlink_to(path.absolute())
        with (folder / "captions.csv").open("w", newline="") as table:
            csv.writer(table).writerows([("image", "caption"), *((self.tiny_picture.name, t) for t in texts)])
        config = {
            "source": {"media": "source", "captions": "captions.csv"},
            "target": {"media": "target", "window_seconds": "off"},
            "device": self.device,
        }
        (folder / "acp.yaml").write_text(json.dumps(config | settings))
        with (folder / "log").open("w+") as log:
            began, peak = time.perf_counter(), 0
            command = subprocess.Popen(
                [ACP, "extract", "acp.yaml"], cwd=folder, env=os.environ | environment, stdout=log, stderr=log
            )
            while True:
                try:
                    if command.wait(0.25):
                        sys.exit(f"acp extract failed:\n{(folder / 'log').read_text()}")
                    return time.perf_counter() - began, peak / 1e6
                except subprocess.TimeoutExpired:
                    peak = max(peak, _resident_bytes(command.pid))


def _resident_bytes(pid: int) -> int:
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        return sum(process.memory_info().rss for process in (parent, *parent.children(recursive=True)))
    return 0


def baseline(function: str, *arguments: Any, **environment: str) -> tuple[float, Any]:
    """The start-up and the timings of a function in `extraction_baseline`."""
    began = time.time()
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.extraction_baseline"],
        input=json.dumps([function, arguments], default=str),
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"The baseline failed:\n{done.stderr}")
    result = json.loads(done.stdout.splitlines()[-1])
    return result["ready"] - began, result["seconds"]


def print_table(title: str, header: str, rows: Sequence[Sequence[object]]) -> None:
    columns = header.split(" | ")
    lines = [columns, ["---"] * len(columns), *rows]
    print(f"\n### {title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)
