"""Quick questions about files, answered by decoder processes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from acp_retrieval.features.decoding.pieces import Failure, Probe
from acp_retrieval.features.decoding.pool import Signal, run_jobs, usable_cores

__all__ = ["Probe", "first_timestamp", "probe", "were_misread"]

_FILES_PER_PROCESS = 100  # about what one could probe in the time it takes to start another


def probe(paths: Sequence[str]) -> Iterator[Probe | Failure]:
    """For each path in order, whether it is a video, and how long."""
    return _ask("probe", paths)


def were_misread(paths: Sequence[str]) -> Iterator[bool | Failure]:
    """For each picture in order, whether a row in a format 1 shard was made from other pixels."""
    return _ask("misread", paths)


def first_timestamp(path: str) -> float:
    """Where a video's own clock starts, in seconds. Players go by that clock. 0 if it cannot be read."""
    (answer,) = _ask("origin", [path])
    return 0.0 if isinstance(answer, Failure) else answer


def _ask(question: str, paths: Sequence[str]) -> Iterator[Any]:
    jobs = [(question, (str(Path(path).absolute()),)) for path in paths]
    processes = min(usable_cores(), 16, 1 + len(jobs) // _FILES_PER_PROCESS)
    return (answer for answer in run_jobs(jobs, processes) if answer is not Signal.DONE)
