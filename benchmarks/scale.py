"""Time and memory of every stage at 100,000 and 1,000,000 target items, and of a warm query.

    python benchmarks/scale.py [--sizes 100000 1000000]

The larger size needs about 15 GB of temporary disk.
"""

import argparse
import multiprocessing
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from synthetic import run_with_drawn_features, write_collection

from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.searcher import Searcher


def first_run(config: Plan) -> dict[str, float]:
    return {f"{result.name} (s)": result.seconds for result in run_with_drawn_features(config)} | _peak("run")


def rerun(config: Plan) -> dict[str, float]:
    began = time.perf_counter()
    assert all(result.cached for result in run_with_drawn_features(config))
    return {"rerun with nothing to do (s)": time.perf_counter() - began}


def queries(config: Plan) -> dict[str, float]:
    searcher, seconds = Searcher(config), []
    for number in range(31):
        began = time.perf_counter()
        searcher.search(f"a dog beside {number} red cars")
        seconds.append(time.perf_counter() - began)
    return {"warm query, median of 30 (ms)": 1000 * statistics.median(seconds[1:])} | _peak("search")


def _peak(what: str) -> dict[str, float]:
    return {f"peak memory of the {what} (GB)": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}


def in_fresh_process(work: Callable[[Plan], dict[str, float]], config: Plan) -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, config).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", nargs=2, type=int, default=[100_000, 1_000_000])
    sizes = parser.parse_args().sizes
    columns = []
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            config = write_collection(Path(folder), source=size // 10, target=size)
            parts = [in_fresh_process(work, config) for work in (first_run, rerun, queries)]
        columns.append({name: value for part in parts for name, value in part.items()})
    print(f"| | {sizes[0]:,} items | {sizes[1]:,} items | Ratio |\n|---|---|---|---|")
    for name, small in columns[0].items():
        print(f"| {name} | {small:.1f} | {columns[1][name]:.1f} | {columns[1][name] / small:.1f} |")


if __name__ == "__main__":
    main()
