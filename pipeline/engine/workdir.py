"""The names that a run owns in its workdir, and taking hold of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from acp_retrieval.errors import UserError
from acp_retrieval.features.files import remove_partials, write_atomically
from acp_retrieval.pipeline.engine.locks import READ_ONLY, WORKDIR_LOCK, locked
from acp_retrieval.pipeline.plan import Plan

POINTER, RECORD, SETTINGS, REPORT = "current.json", "journal.json", "config.json", "report.html"
STAGES, PARTIAL = "stages", ".partial-index"

_REWRITTEN = (POINTER, RECORD, SETTINGS, REPORT)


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
    ours = ours or any(workdir.glob("claims/*.npz"))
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
