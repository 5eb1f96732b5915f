"""Finding out whether files are videos, and how long, without decoding them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from acp_retrieval.features.decoding.pieces import Failure, Probe
from acp_retrieval.features.decoding.pool import Signal, run_jobs, usable_cores

__all__ = ["Probe", "first_timestamp", "probe"]

_FILES_PER_PROCESS = 100  # about what one could probe in the time it takes to start another


def probe(paths: Sequence[str]) -> Iterator[Probe | Failure]:
    """One answer for each path, in order."""
    jobs = [("probe", (str(Path(path).absolute()),)) for path in paths]
    processes = min(usable_cores(), 16, 1 + len(jobs) // _FILES_PER_PROCESS)
    return (answer for answer in run_jobs(jobs, processes) if answer is not Signal.DONE)


def first_timestamp(path: str) -> float:
    """Where a video's own clock starts, in seconds. Players go by that clock. 0 if it cannot be read."""
    answer, *_ = run_jobs([("origin", (str(Path(path).absolute()),))], processes=1)
    return 0.0 if isinstance(answer, Failure) else answer
