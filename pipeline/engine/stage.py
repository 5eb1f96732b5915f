"""What a stage declares, what its work is given, and what that gives back.

A stage's place in the order, its cache key and its status all follow from its declaration.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from acp_retrieval.errors import UserError
from acp_retrieval.features.files import digest
from acp_retrieval.pipeline.engine.cache import Output, build_output, find_output
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.store import Store
from acp_retrieval.pipeline.inputs import InputHashes, Inputs
from acp_retrieval.pipeline.plan import Plan


@dataclass(frozen=True)
class Outcome[Product]:
    """What a stage's work gives. A product that a cached stage reads has a `fingerprint` of its content."""

    product: Product
    computed: int
    reused: int
    files: dict[Path, str] = field(default_factory=dict)  # what it rests on, with checksums
    failures: list[tuple[str, str]] = field(default_factory=list)
    metrics: dict[str, Any] | None = None
    also_read: tuple[str, ...] = ()  # settings that matter only to some data, and did to this
    repeatable: bool = True  # false if another try with the same inputs might end otherwise

    def giving[Other](self, product: Other) -> Outcome[Other]:
        return replace(cast(Outcome[Other], self), product=product)


@dataclass(frozen=True, eq=False)
class Stage[Product]:
    """`work` takes a `Job`, then the product of each stage in `after`: None where it does not apply.

    `reads` and `watches` name inputs from pipeline/inputs.py.
    """

    name: str
    version: int  # raise it when a change to the code moves the result
    reads: tuple[str, ...]  # settings, which go into its cache key
    after: tuple[Stage[Any], ...]
    work: Callable[..., Outcome[Product]]
    applies: Callable[[Plan], object] = lambda plan: True
    watches: tuple[str, ...] = ()  # files. They count for its status, while its key goes by their content
    inherited: bool = True  # whether later stages depend on all its inputs, or else declare their share

    def code(self) -> InputHashes:
        return {f"the code of the stage {self.name}": str(self.version)}


@dataclass(frozen=True)
class Job:
    """What a stage's work is given: the plan, the store, and the cache of the stage's own outputs."""

    stage: Stage[Any]
    products: list[Any]  # of `stage.after`
    hashes: InputHashes  # of all that the result depends on, through earlier stages too
    plan: Plan
    inputs: Inputs
    host: Host
    store: Store
    folder: Path  # of the stage's outputs
    forced: bool

    def progress(self, done: float, total: float) -> None:
        self.host.progress(self.stage.name, done, total)

    def key(self, *data: object) -> str:
        """A hash of what the stage declares, and of any `data` that its products' fingerprints leave out."""
        declared = {name: self.hashes[name] for name in self.stage.reads} | self.stage.code()
        return digest(declared, [product and product.fingerprint for product in self.products], data)[:16]

    def cached(self, count: int, build: Callable[[Path], None], *data: object) -> Outcome[Output]:
        """The intact output under `key(*data)`, or else what `build` writes. It covers `count` items."""
        key = self.key(*data)
        found = None if self.forced else find_output(self.folder, key)
        output = found or build_output(self.folder, key, build)
        self.store.need(f"{self.stage.name} output", [output.folder])
        files = {output.folder / file: checksum for file, checksum in output.checksums.items()}
        return Outcome(output, 0, count, files) if found else Outcome(output, count, 0, files)


class StageFailed(UserError):
    """A stage stopped because of the listed files."""

    def __init__(self, message: str, failures: Iterable[tuple[str, str]] = ()) -> None:
        super().__init__(message)
        self.failures = list(failures)


def leading_to(last: Stage[Any]) -> list[Stage[Any]]:
    """`last` and every stage that it needs, in the order in which they run."""
    return [*dict.fromkeys(stage for earlier in last.after for stage in leading_to(earlier)), last]
