"""The names that a run owns in its workdir, and the locks on a workdir, a store and a config.

The system frees a lock when its holder dies.
"""

import errno
import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from acp_retrieval.errors import UserError
from acp_retrieval.features.files import remove_partials, write_atomically
from acp_retrieval.pipeline.plan import Plan

POINTER, RECORD, SETTINGS, REPORT = "current.json", "journal.json", "config.json", "report.html"
STEPS = "training-steps.csv"
STAGES, PARTIAL = "stages", ".partial-index"

_REWRITTEN = (POINTER, RECORD, SETTINGS, STEPS, REPORT)

# They differ so that one folder can be both.
WORKDIR_LOCK = ".workdir.lock"
STORE_LOCK = ".store.lock"

READ_ONLY = (errno.EROFS, errno.EACCES, errno.EPERM)


@contextmanager
def holding(plan: Plan, say: Callable[[str], None]) -> Iterator[bool]:
    """Lock the workdir, and clear what killed commands left in it. Yields whether it had to wait."""
    workdir = plan.workdir
    require_own_names(plan)
    with locked(workdir / WORKDIR_LOCK, say) as waited:
        with unless_read_only():
            remove_partials(workdir, *workdir.glob(f"{STAGES}/*"))
        yield waited


def require_own_names(plan: Plan) -> None:
    """A folder becomes a workdir, which its lock file shows, only if that costs the user no file."""
    workdir, inputs = plan.workdir, {path.resolve() for path in plan.inputs()}
    ours = (workdir / WORKDIR_LOCK).exists() or any(workdir.glob(f"{STAGES}/*/*-*/manifest.json"))
    for path in (workdir / name for name in _REWRITTEN):
        if path.resolve() in inputs or (path.exists() and not ours):
            raise UserError(
                f"A run would overwrite {path}, which is yours. Move it, or set `workdir` to a folder of "
                f"its own, such as runs/{plan.path.stem}."
            )


def write_record(path: Path, content: bytes) -> None:
    """Bring a file of bookkeeping up to date. A run that has nothing to compute can do without that."""
    if not path.is_file() or path.read_bytes() != content:
        with unless_read_only():
            write_atomically(path, content)


@contextmanager
def unless_read_only() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in READ_ONLY:
            raise


@contextmanager
def locked(
    path: Path, say: Callable[[str], None] = lambda message: None, shared: bool = False
) -> Iterator[bool]:
    """Hold the lock at `path`, first waiting for any other holder and saying so. Yields if it waited."""
    with _opened(path) as (file, kind):
        kind = fcntl.LOCK_SH if shared else kind
        waited = file is not None and not _lock(path, file, kind | fcntl.LOCK_NB)
        if file is not None and waited:
            say(f"Waiting for another run that is using {path.parent}.")
            _lock(path, file, kind)
            say("The other run has finished with it. Continuing.")
        yield waited


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return not _lock(path, file.fileno(), fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False


@contextmanager
def starting(plan: Plan) -> Iterator[None]:
    """Show that a run is under way before it takes its workdir, by a shared lock on its config.

    A run may download weights and list files for minutes first, and a mistake must leave no trace.
    """
    with ExitStack() as held:
        with suppress(OSError):
            if plan.path.is_file():
                fcntl.flock(held.enter_context(plan.path.open("rb")), fcntl.LOCK_SH | fcntl.LOCK_NB)
        yield


def run_under_way(plan: Plan) -> bool:
    with suppress(OSError):
        if plan.path.is_file():
            with plan.path.open("rb") as config:
                try:
                    fcntl.flock(config, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return True
    return is_locked(plan.workdir / WORKDIR_LOCK)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[int | None, int]]:
    """A descriptor and the kind of lock to take. One who may not write there only keeps writers waiting."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise
        raise UserError(
            f"Cannot make the folder {path.parent}: {error.strerror}. Set another `workdir` or `store`."
        ) from None
    file: int | None
    try:
        file, kind = os.open(path, os.O_RDWR | os.O_CREAT, 0o666), fcntl.LOCK_EX
    except OSError as error:
        if error.errno not in READ_ONLY:
            raise
        file, kind = os.open(path, os.O_RDONLY) if path.exists() else None, fcntl.LOCK_SH
    try:
        yield file, kind
    finally:
        if file is not None:
            os.close(file)


def _lock(path: Path, file: int, operation: int) -> bool:
    try:
        fcntl.flock(file, operation)
    except BlockingIOError:
        return False
    except OSError as error:
        raise UserError(
            f"The file system of {path.parent} cannot lock files ({error.strerror}), so two runs could "
            "damage each other's work. Put `workdir` and `store` on one that can, or mount it with locking."
        ) from None
    return True
