"""Whether a run is under way, even one that has not taken its workdir yet.

A run may download weights and list files for minutes first, and must leave no trace if it finds a mistake.
So for that time it holds a shared lock on its config. Nothing depends on this but how long a server waits.
"""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from acp_retrieval.pipeline.engine.locks import WORKDIR_LOCK, is_locked
from acp_retrieval.pipeline.plan import Plan


@contextmanager
def starting(plan: Plan) -> Iterator[None]:
    with ExitStack() as held:
        with suppress(OSError):
            if plan.path.is_file():
                fcntl.flock(held.enter_context(plan.path.open("rb")), fcntl.LOCK_SH | fcntl.LOCK_NB)
        yield


def run_under_way(plan: Plan) -> bool:
    return _is_starting(plan) or is_locked(plan.workdir / WORKDIR_LOCK)


def _is_starting(plan: Plan) -> bool:
    try:
        if plan.path.is_file():
            with plan.path.open("rb") as config:
                fcntl.flock(config, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
