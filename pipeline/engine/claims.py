"""What each way of running a workdir needs, so that `acp clean` spares it.

A claimant is a config file with its overrides, so a trial with `--set` takes nothing from the plain config.
It holds what it used when it last published an index, and what it has used since.
"""

import io
import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import orjson
import xxhash

from acp_retrieval.errors import UserError
from acp_retrieval.features.store import Table
from acp_retrieval.pipeline.engine.cache import require_known_format
from acp_retrieval.pipeline.engine.journal import read_journal
from acp_retrieval.pipeline.engine.workdir import CLAIMS, STAGES, write_record
from acp_retrieval.pipeline.plan import Plan

FORMAT_VERSION = 2
_FILE = f"{CLAIMS}/claimants.json"


@dataclass
class Claimant:
    """Each claim is a path from the workdir: a stage's output, or a file of the store's keys."""

    config: str  # from the workdir
    overrides: list[str]
    published: dict[str, str] = field(default_factory=dict)
    latest: dict[str, str] = field(default_factory=dict)
    current: bool = False  # whether the current index is its own


class Claims:
    """One run's claims. Each is written before the work that it covers, so half-done work is kept too."""

    def __init__(self, plan: Plan, trial: bool = False) -> None:
        self._plan = plan
        self._prefix = "trial " if trial else ""

    def add(self, stage: str, path: Path) -> None:
        claimants = self._with_own_last()
        name = f"{self._prefix}{stage} {path.relative_to(self._plan.workdir).parts[0]}"
        claimants[-1].latest[name] = path.relative_to(self._plan.workdir).as_posix()
        self._write(claimants)

    def add_rows(self, stage: str, wanted: dict[Table, np.ndarray]) -> None:
        arrays = {f"{table.folder.name}/{'+'.join(table.precisions)}": keys for table, keys in wanted.items()}
        archive = io.BytesIO()
        np.savez(archive, allow_pickle=False, **arrays)
        path = self._plan.workdir / CLAIMS / f"{xxhash.xxh3_128_hexdigest(archive.getbuffer())}.npz"
        write_record(path, archive.getvalue())
        self.add(stage, path)

    def settle(self) -> None:
        """An index has been published, so what this run used takes the place of what its last one did."""
        claimants = self._with_own_last()
        claimants[-1].published |= claimants[-1].latest
        for claimant in claimants:
            claimant.current = claimant is claimants[-1]
        self._write(claimants)

    def _with_own_last(self) -> list[Claimant]:
        try:
            claimants = read_claimants(self._plan.workdir, _config_name(self._plan))
        except DamagedClaims:
            claimants = []
        own = [claimant for claimant in claimants if _is_of(claimant, self._plan)]
        new = Claimant(_config_name(self._plan), list(self._plan.overrides))
        return [claimant for claimant in claimants if claimant not in own] + (own or [new])

    def _write(self, claimants: list[Claimant]) -> None:
        record = {"format_version": FORMAT_VERSION, "claimants": claimants}
        write_record(self._plan.workdir / _FILE, orjson.dumps(record, option=orjson.OPT_INDENT_2))


class DamagedClaims(UserError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged. Run that workdir's config again, then clean.")


def read_claimants(workdir: Path, config: str = "") -> list[Claimant]:
    """The last to have run comes last. Format 1 had one claimant, which is taken to be the plain `config`."""
    path = workdir / _FILE
    try:
        record = orjson.loads(path.read_bytes())
        require_known_format(record, FORMAT_VERSION, path)
        return [Claimant(**claimant) for claimant in record["claimants"]]
    except (ValueError, KeyError, TypeError):
        raise DamagedClaims(path) from None
    except FileNotFoundError:
        held = {f"{keys.stem} {CLAIMS}": f"{CLAIMS}/{keys.name}" for keys in workdir.glob(f"{CLAIMS}/*.npz")}
        for stage, entry in read_journal(workdir).items():
            outputs = (Path(file).parent.as_posix() for file in entry.files if file.startswith(f"{STAGES}/"))
            held |= {f"{stage} {STAGES}": output for output in outputs}
        return [Claimant(config, [], held)] if held else []


def claimed_paths(workdir: Path, asking: Plan | None = None) -> set[Path]:
    """What plain configs hold, and the trials that ran last, published last or are `asking`."""
    claimants = read_claimants(workdir)
    kept = [
        each
        for each in claimants
        if not each.overrides or each.current or each is claimants[-1] or (asking and _is_of(each, asking))
    ]
    return {workdir / path for each in kept for path in (*each.published.values(), *each.latest.values())}


def claimed_rows(path: Path) -> dict[str, np.ndarray]:
    """The keys in a claimed file, by the folder under the store whose shards may hold them."""
    try:
        with np.load(path) as archive:
            arrays = dict(archive)
    except Exception:
        raise DamagedClaims(path) from None
    tables = ((*name.split("/"), keys) for name, keys in arrays.items())
    return {f"{table}/{one}": keys for table, precisions, keys in tables for one in precisions.split("+")}


def _config_name(plan: Plan) -> str:
    return ascii(os.path.relpath(plan.path, plan.workdir))[1:-1]


def _is_of(claimant: Claimant, plan: Plan) -> bool:
    return (claimant.config, tuple(claimant.overrides)) == (_config_name(plan), plan.overrides)
