"""One command at a time in a workdir or store. The system frees a lock when its holder dies."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from acp_retrieval.features.errors import UserError

# They differ so that one folder can be both.
WORKDIR_LOCK = ".workdir.lock"
STORE_LOCK = ".store.lock"


@contextmanager
def locked(path: Path, say: Callable[[str], None]) -> Iterator[bool]:
    """Hold the lock at `path`, first waiting for any other holder and saying so. Yields if it waited."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise UserError(
            f"Cannot make the folder {path.parent}: {error.strerror}. Set another `workdir` or `store`."
        ) from None
    lock = FileLock(path, thread_local=False)
    waited = False
    try:
        lock.acquire(blocking=False)
    except Timeout:
        waited = True
        say(f"Waiting for another run that is using {path.parent}.")
        lock.acquire(poll_interval=0.2)
        say("The other run has finished with it. Continuing.")
    try:
        yield waited
    finally:
        lock.release()


def is_locked(path: Path) -> bool:
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True
