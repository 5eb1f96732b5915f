"""What a stage declares. Its place in the order, its cache key and its status all follow from this."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.plan import Plan

Product = TypeVar("Product", covariant=True)
Other = TypeVar("Other")
InputHashes = dict[str, str]  # hashes, by the names in pipeline/inputs.py


@dataclass(frozen=True)
class Outcome(Generic[Product]):
    """What a stage's work gives. A product that a cached stage reads has a `fingerprint` of its content."""

    product: Product
    computed: int
    reused: int
    files: dict[Path, str] = field(default_factory=dict)  # what it rests on, with checksums
    failures: list[tuple[str, str]] = field(default_factory=list)
    metrics: dict[str, Any] | None = None
    verdict: dict[str, Any] | None = None
    unused_facts: tuple[str, ...] = ()  # settings that this data makes irrelevant
    settled: bool = True  # false if another try with the same inputs might end otherwise
    lasting_notes: Sequence[str] = ()  # of what was said, that which holds for as long as the inputs do

    def giving(self, product: Other) -> "Outcome[Other]":
        return replace(cast(Outcome[Other], self), product=product)


@dataclass(frozen=True, eq=False)
class Stage(Generic[Product]):
    """`work` takes a `Job`, then the product of each stage in `after`: None where it does not apply."""

    name: str
    version: int  # raise it when a change to the code moves the result
    reads: tuple[str, ...]  # facts about settings
    after: tuple["Stage[Any]", ...]
    work: Callable[..., Outcome[Product]]
    applies: Callable[[Plan], object] = lambda plan: True
    watches: tuple[str, ...] = ()  # facts about files. They count for status; keys go by content

    def own_hashes(self, hashes: InputHashes) -> InputHashes:
        return {fact: hashes[fact] for fact in self.reads} | self.code()

    def code(self) -> InputHashes:
        return {f"the code of the stage {self.name}": str(self.version)}


class StageFailed(UserError):
    """A stage stopped because of the listed files."""

    def __init__(self, message: str, failures: Iterable[tuple[str, str]] = ()) -> None:
        super().__init__(message)
        self.failures = list(failures)


def leading_to(last: Stage[Any]) -> list[Stage[Any]]:
    """`last` and every stage that it needs, in the order in which they run."""
    return [*dict.fromkeys(stage for earlier in last.after for stage in leading_to(earlier)), last]


def changed(then: InputHashes, now: InputHashes) -> list[str]:
    """The facts that both know and that differ."""
    return [fact for fact, value in then.items() if now.get(fact, value) != value]
