"""Time and memory of every stage at 100,000 and 1,000,000 target items, and of queries.

    python benchmarks/scale.py [--sizes 100000 1000000]
    python benchmarks/scale.py --videos --sizes 125000    # a million frames

The larger size needs about 15 GB of temporary disk.
"""

import argparse
import multiprocessing
import operator
import os
import resource
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from synthetic import run_with_drawn_features, write_collection, write_files

from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.searcher import Searcher
from acp_retrieval.pipeline.workflow import reindex

ADDED = 100
ROUNDS = 3
TEXTS = [f"a dog beside {number} red cars" for number in range(20)] + [
    "dog",
    "kitchen",
    "snow",
    "boat",
    "topic 7",
]


def first_run(config: Plan) -> dict[str, float]:
    walk = _bare_walk(config, "source", "target")
    seconds = {result.name: result.seconds for result in run_with_drawn_features(config)}
    figures = {"baseline: scandir and stat (s)": walk, "catalogue (× baseline)": seconds["catalogue"] / walk}
    return figures | {f"{name} (s)": each for name, each in seconds.items()} | _peak("run")


def rerun(config: Plan) -> dict[str, float]:
    def idle() -> None:
        assert all(result.cached for result in run_with_drawn_features(config))

    idle()  # the first run's newest files were too young for it to be repeated
    return _against_walk("rerun with nothing to do", [idle] * ROUNDS, config, "source", "target")


def add_files(size: int, config: Plan) -> dict[str, float]:
    def add(turn: int) -> None:
        write_files(config.path.parent, "target", range(size + turn * ADDED, size + (turn + 1) * ADDED))
        run_with_drawn_features(config, reindex)

    rounds = [partial(add, turn) for turn in range(ROUNDS)]
    return _against_walk(f"`acp index` with {ADDED} new files", rounds, config, "target")


def _against_walk(
    name: str, rounds: list[Callable[[], None]], config: Plan, *folders: str
) -> dict[str, float]:
    """The median time of the rounds, and of their ratios to a bare walk of the same folders just before."""
    walks, times = zip(*((_bare_walk(config, *folders), _seconds(work)) for work in rounds), strict=True)
    ratios = map(operator.truediv, times, walks, strict=True)
    return {f"{name} (s)": statistics.median(times), f"{name} (× baseline)": statistics.median(ratios)}


def _bare_walk(config: Plan, *folders: str) -> float:
    """The seconds that `os.scandir` and a `stat` of each file take, once the system has cached the tree."""

    def walk(folder: Path | str) -> None:
        for entry in os.scandir(folder):
            walk(entry.path) if entry.is_dir() else entry.stat()

    return min(_seconds(lambda: [walk(config.path.parent / each) for each in folders]) for _ in range(2))


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def queries(config: Plan) -> dict[str, float]:
    began = time.perf_counter()
    searcher = Searcher(config)
    searcher.search("a cat")
    figures = {"first query, with loading (s)": time.perf_counter() - began}
    figures["warm query, median (ms)"], figures["warm query, slowest (ms)"] = _timed(searcher.search)
    narrowed = partial(searcher.search, folder=["1", "2", "3"], after="2000")
    figures["with a folder and a date, median (ms)"], _ = _timed(narrowed)
    figures |= _peak("search")
    ranking = searcher.index.adapted

    def scan(text: str) -> list[int]:
        (scores,) = ranking.model.scoring.scores(searcher.embed_texts(text), ranking.gallery)
        best = np.argpartition(-scores, 10)[:10]
        return best[np.argsort(-scores[best])].tolist()

    same = [[hit.row for hit in searcher.search(text)] == scan(text) for text in TEXTS]
    figures["baseline: an exact scan, median (ms)"], _ = _timed(scan)
    return figures | {"top tens equal to the scan's (%)": 100 * statistics.mean(same)}


def _timed(answer: Callable[[str], object]) -> tuple[float, float]:
    """The median and the longest time over the texts, in milliseconds. Each includes encoding the text."""
    times = [1000 * timeit.timeit(partial(answer, text), number=1) for text in TEXTS]
    return statistics.median(times), max(times)


def _peak(what: str) -> dict[str, float]:
    return {f"peak memory of the {what} (GB)": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}


def in_fresh_process(work: Callable[[Plan], dict[str, float]], config: Plan) -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, config).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--videos", action="store_true", help="make each target item a video of 8 frames")
    options = parser.parse_args()
    columns = []
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as folder:
            config = write_collection(Path(folder), size // 10, size, options.videos)
            steps = (first_run, rerun, queries, partial(add_files, size))
            parts = [in_fresh_process(work, config) for work in steps]
        columns.append({name: value for part in parts for name, value in part.items()})
    print("| |", *(f"{size:,} items |" for size in options.sizes), "Last over first |")
    print("|---" * (len(columns) + 2) + "|")
    for name, first in columns[0].items():
        cells = [*(column[name] for column in columns), columns[-1][name] / first]
        print(f"| {name} |", *(f"{cell:.1f} |" for cell in cells))


if __name__ == "__main__":
    main()
