"""Kill real runs at random moments, and check that running again gives the unbroken run's result.

    python -m benchmarks.faults [--kills 50] [--seed 0]

Each series starts from nothing, is stopped several times by `kill -9` or Ctrl-C, and then finishes.
Its export, model and search results must equal an unbroken run's exactly, and no process may be left over.
"""

import argparse
import collections
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import psutil
from safetensors.numpy import load_file

import acp_retrieval
from acp_retrieval.flows.prefect.server import api_url, free_port, keep_prefect_private, own_server
from acp_retrieval.pipeline.commands.export import export
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.record import read_sound_record
from acp_retrieval.pipeline.search.index import MODEL
from acp_retrieval.pipeline.workflow import STAGES
from tests.projects import COLOURS, SHAPES, Project, make_project, shape, write_video

ACP = str(Path(sys.executable).with_name("acp"))
QUERIES = ("a red circle", "something green", "a triangle drawn in blue")
STARTUP = "start-up"
PHASES = (STARTUP, *(stage.name for stage in STAGES[1:]))  # the catalogue is built during start-up
KILLS_PER_SERIES = 5
PAUSE_SECONDS = 15  # the time between two training checkpoints
PYTHON_SECONDS = 0.3  # until then Ctrl-C may meet Python itself starting, which prints a traceback
MARK = "ACP_FAULTS_MARK"


@dataclass(frozen=True)
class Stopped:
    stage: str
    code: int
    output: str


def marked_processes(mark: str) -> list[psutil.Process]:
    """The live descendants of commands that were started with this mark, whoever their parent now is."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(MARK) == mark:
                found.append(process)
    return found


def leftovers(mark: str, patience: float = 30) -> list[str]:
    deadline = time.monotonic() + patience
    while (found := marked_processes(mark)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return [" ".join(process.cmdline()) for process in found]


@contextmanager
def started(
    project: Project, environment: dict[str, str], *arguments: str
) -> Iterator[subprocess.Popen[str]]:
    """`acp run` as a terminal would start it: in a process group of its own."""
    with subprocess.Popen(
        [ACP, "run", *arguments],
        cwd=project.folder,
        env=os.environ | environment | {MARK: str(project.folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def running_stage(project: Project, since: float) -> str | None:
    """The stage that the run record shows as running, if it was written after `since`."""
    with suppress(OSError):
        if (project.workdir / "journal.json").stat().st_mtime > since:
            for name, entry in read_sound_record(project.workdir).stages.items():
                if entry.state == "running" and name in PHASES:
                    return name
    return None


def interrupt(
    project: Project, environment: dict[str, str], how: signal.Signals, due: Callable[[str], bool]
) -> Stopped | None:
    """Start a run, and stop it as soon as `due(stage)` holds. None if it finished first."""
    stage, began = STARTUP, time.time()
    with started(project, environment) as process:
        while process.poll() is None:
            stage = running_stage(project, began) or stage
            if due(stage):
                # Ctrl-C goes to the whole group. `kill -9` spares the children, which is the harder case.
                (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)
                break
            time.sleep(0.002)
        output = process.communicate(timeout=60)[0]
    return Stopped(stage, process.returncode, output) if process.returncode else None


def outcome(project: Project) -> dict[str, object]:
    """Everything that a user gets from a run, in a form that compares exactly."""
    found: dict[str, object] = {}

    def keep(name: str, node: object) -> None:
        if isinstance(node, h5py.Dataset):
            found[f"export {name}"] = node[()].tolist()

    export(project.plan(), project.folder / "export.h5", Host())
    with h5py.File(project.folder / "export.h5") as file:
        file.visititems(keep)
    searcher = acp_retrieval.load(project.path)
    weights = load_file(searcher.index.output.folder / MODEL)
    found |= {f"model {name}": values.tobytes() for name, values in weights.items()}
    found["search"] = [[(hit.id, hit.score) for hit in hits] for hits in searcher.search_many(QUERIES)]
    found["failures"] = acp_retrieval.status(project.path)["failures"]
    return found


def differences(found: dict[str, object], expected: dict[str, object]) -> list[str]:
    return sorted(name for name in found.keys() | expected.keys() if found.get(name) != expected.get(name))


def make_collection(folder: Path, steps: int) -> Project:
    """Enough pictures for two source shards, with videos and an unreadable file in the target."""
    project, rng = make_project(folder), np.random.default_rng(0)

    def picture(colour: str, kind: str) -> object:
        return shape(colour, kind, tuple(rng.integers(128, 256, 3).tolist()), int(rng.integers(4, 20)))

    with (folder / "source.csv").open("a") as captions:
        for number in range(600):
            colour, kind = COLOURS[number % 4], SHAPES[number % 3]
            picture(colour, kind).save(folder / "source" / f"{number}.png")
            captions.write(f"{number}.png,picture {number} shows a {colour} {kind}\n")
    for number in range(100):
        picture(COLOURS[number % 4], SHAPES[number % 3]).save(folder / "target" / f"{number}.png")
    for colour in COLOURS:
        write_video(folder / "target" / f"{colour}.mp4", [picture(colour, "circle") for _ in range(12)])
    (folder / "target" / "broken.jpg").write_bytes(b"not a picture")
    with project.path.open("a") as config:
        config.write(f"train: {{steps: {steps}}}\n")
    return project


def time_stages(project: Project, environment: dict[str, str]) -> dict[str, float]:
    """Run without a break. Returns each stage's seconds."""
    seen: dict[str, list[float]] = collections.defaultdict(list)
    if stopped := interrupt(
        project, environment, signal.SIGKILL, lambda s: bool(seen[s].append(time.time()))
    ):
        sys.exit(f"The unbroken run failed:\n{stopped.output}")
    return {stage: times[-1] - times[0] for stage, times in seen.items()}


class RandomMoment:
    """A random time within a stage, or else the first instant at which the stage has a file half written."""

    def __init__(self, project: Project, stage: str, seconds: float, rng: random.Random) -> None:
        self.project, self.stage = project, stage
        self.delay = rng.uniform(PYTHON_SECONDS if stage == STARTUP else 0, seconds)
        self.on_write = stage != STARTUP and rng.random() < 0.3
        self.entered: float | None = None

    def __call__(self, current: str) -> bool:
        if current != self.stage:
            return PHASES.index(current) > PHASES.index(self.stage)
        self.entered = self.entered or time.monotonic()
        if self.on_write:
            return self._exists("stages/*/.*.partial") or self._exists("store/*/*/.*.partial")
        if time.monotonic() - self.entered < self.delay:
            return False
        if self.stage == "train":
            self._provoke_checkpoint()
        return True

    def _exists(self, pattern: str) -> bool:
        with suppress(OSError):
            return any(self.project.workdir.glob(pattern))
        return False

    def _provoke_checkpoint(self) -> None:
        """This training is too short to write one, unless time passes while it stands still."""
        for run in sorted(marked_processes(str(self.project.folder)), key=psutil.Process.create_time)[:1]:
            run.suspend()
            time.sleep(PAUSE_SECONDS)
            run.resume()
        deadline = time.monotonic() + 1
        while not self._exists("stages/train/*.checkpoint") and time.monotonic() < deadline:
            time.sleep(0.002)


def run_series(
    project: Project, environment: dict[str, str], moments: list[RandomMoment], rng: random.Random
) -> tuple[list[tuple[str, str]], list[str]]:
    """Stop a run at each moment, then let it finish. Returns the kills that landed, and the problems."""
    kills, problems = [], []
    for due in moments:
        how = rng.choice((signal.SIGKILL, signal.SIGINT))
        if stopped := interrupt(project, environment, how, due):
            saved = stopped.stage == "train" and any(project.workdir.glob("stages/train/*.checkpoint"))
            manner = "kill -9" if how == signal.SIGKILL else "Ctrl-C"
            kills.append((stopped.stage, manner + " after a checkpoint" * saved))
            if stopped.code not in (-how, 128 + how) or "Traceback" in stopped.output:
                problems.append(f"{kills[-1]} gave exit {stopped.code} and:\n{stopped.output}")
        problems += [f"left running: {name}" for name in leftovers(str(project.folder))]
    if stopped := interrupt(project, environment, signal.SIGKILL, lambda stage: False):
        problems.append(f"the last run failed:\n{stopped.output}")
    return kills, problems + [f"left running: {name}" for name in leftovers(str(project.folder))]


def campaign(folder: Path, url: str, kills: int, rng: random.Random) -> tuple[list[tuple[str, str]], int]:
    """Run series until there have been enough kills. Returns them, and how many series went wrong."""
    shared, alone = {"PREFECT_API_URL": url}, {"PREFECT_API_URL": api_url(free_port())}
    blank = make_collection(folder / "blank", steps=400)
    unbroken = blank.copy(folder / "unbroken")
    seconds, expected = time_stages(unbroken, shared), outcome(unbroken)
    landed: list[tuple[str, str]] = []
    wrong = number = 0
    while len(landed) < kills:
        number += 1
        project, counts = blank.copy(folder / f"series-{number}"), collections.Counter(s for s, _ in landed)
        neglected = sorted(PHASES, key=lambda stage: (counts[stage], rng.random()))
        chosen = neglected[: min(KILLS_PER_SERIES, kills - len(landed))]
        stages = [stage for stage in PHASES if stage in chosen]
        moments = [RandomMoment(project, stage, seconds.get(stage, 0), rng) for stage in stages]
        # Every fifth series starts its own Prefect server each time, which must die with it.
        done, problems = run_series(project, alone if number % 5 == 1 else shared, moments, rng)
        problems += [f"differs: {name}" for name in differences(outcome(project), expected)]
        landed, wrong = landed + done, wrong + bool(problems)
        print(f"{', '.join(f'{how} in {stage}' for stage, how in done)}: {'WRONG' if problems else 'same'}")
        print(*problems, sep="\n", end="\n" * bool(problems), flush=True)
        shutil.rmtree(project.folder)
    return landed, wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options, began = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PREFECT_HOME"] = f"{scratch}/prefect"
        keep_prefect_private()
        port = free_port()
        with own_server(port, {"PREFECT_UI_ENABLED": "0"}):
            landed, wrong = campaign(Path(scratch), api_url(port), options.kills, random.Random(options.seed))
    for stage in PHASES:
        hows = collections.Counter(how for where, how in landed if where == stage)
        print(f"{stage:<18}", ", ".join(f"{count} by {how}" for how, count in sorted(hows.items())))
    print(f"{len(landed)} kills in {(time.monotonic() - began) / 60:.1f} minutes; {wrong} series went wrong.")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
