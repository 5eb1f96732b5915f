"""Time and memory of every stage at 100,000 and 1,000,000 target items, and of queries.

    python benchmarks/scale.py [--sizes 100000 1000000]
    python benchmarks/scale.py --videos --sizes 125000    # a million frames

The larger size needs about 15 GB of temporary disk.
"""

import argparse
import multiprocessing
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
TEXTS = [f"a dog beside {number} red cars" for number in range(20)] + [
    "dog",
    "kitchen",
    "snow",
    "boat",
    "red",
]


def first_run(config: Plan) -> dict[str, float]:
    return {f"{result.name} (s)": result.seconds for result in run_with_drawn_features(config)} | _peak("run")


def rerun(config: Plan) -> dict[str, float]:
    began = time.perf_counter()
    assert all(result.cached for result in run_with_drawn_features(config))
    return {"rerun with nothing to do (s)": time.perf_counter() - began}


def add_files(size: int, config: Plan) -> dict[str, float]:
    write_files(config.path.parent, "target", range(size, size + ADDED))
    began = time.perf_counter()
    run_with_drawn_features(config, reindex)
    return {f"`acp index` with {ADDED} new files (s)": time.perf_counter() - began}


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
