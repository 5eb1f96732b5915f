"""Finding out whether files are videos, and how long, without decoding them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from acp_retrieval.features.decoding.pieces import Failure, Probe
from acp_retrieval.features.decoding.pool import Signal, run_jobs, usable_cores

__all__ = ["Probe", "probe"]

_FILES_PER_PROCESS = 100  # about what one could probe in the time it takes to start another


def probe(paths: Sequence[str]) -> Iterator[Probe | Failure]:
    """One answer for each path, in order."""
    jobs = [("probe", (str(Path(path).absolute()),)) for path in paths]
    processes = min(usable_cores(), 16, 1 + len(jobs) // _FILES_PER_PROCESS)
    return (answer for answer in run_jobs(jobs, processes) if answer is not Signal.DONE)
