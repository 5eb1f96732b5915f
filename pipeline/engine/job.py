"""What a stage's work is given: the plan, the store, and the cache of its own outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from acp_retrieval.features.files import digest
from acp_retrieval.pipeline.engine.cache import Output, build_output, find_output
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.stage import InputHashes, Outcome, Stage
from acp_retrieval.pipeline.engine.store import Store
from acp_retrieval.pipeline.plan import Plan


@dataclass(frozen=True)
class Job:
    stage: Stage[Any]
    inputs: list[Any]  # the products of `stage.after`
    hashes: InputHashes  # all that the result depends on, through earlier stages too
    plan: Plan
    host: Host
    store: Store
    folder: Path  # of the stage's outputs
    forced: bool

    def progress(self, done: float, total: float) -> None:
        self.host.progress(self.stage.name, done, total)

    def key(self, *data: object) -> str:
        """A hash of what the stage declares, and of any `data` that its inputs' fingerprints leave out."""
        inputs = [product and product.fingerprint for product in self.inputs]
        return digest(self.stage.own_hashes(self.hashes), inputs, data)[:16]

    def cached(self, count: int, build: Callable[[Path], None], *data: object) -> Outcome[Output]:
        """The intact output under `key(*data)`, or else what `build` writes. It covers `count` items."""
        key = self.key(*data)
        found = None if self.forced else find_output(self.folder, key)
        output = found or build_output(self.folder, key, build)
        self.store.claims.add(self.stage.name, output.folder)
        files = {output.folder / file: checksum for file, checksum in output.checksums.items()}
        return Outcome(output, 0, count, files) if found else Outcome(output, count, 0, files)
