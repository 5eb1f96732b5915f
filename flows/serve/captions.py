"""The user's captions as the page shows them."""

from collections import defaultdict
from dataclasses import dataclass, field

from acp_retrieval.flows.errors import explain
from acp_retrieval.pipeline.errors import UserError
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.index import Index
from acp_retrieval.pipeline.teaching.caption_file import read_captions
from acp_retrieval.pipeline.teaching.captions import TargetCaptions, target_captions


@dataclass(frozen=True)
class Captions:
    typed: dict[str, list[str]] = field(default_factory=dict)  # by id; only these can be edited on the page
    matched: TargetCaptions | None = None  # those, and `target.captions`
    by_row: dict[int, list[str]] = field(default_factory=dict)
    unlearnt: bool = False  # whether they differ from those that the index was taught
    problem: str | None = None

    def __len__(self) -> int:
        return len(self.matched.texts) if self.matched else 0


def read_all_captions(plan: Plan, index: Index) -> Captions:
    """A file that cannot be read is a `problem`, and must not stop searches."""
    try:
        typed, matched = read_captions(plan), target_captions(plan, index.items if plan.teaches() else [])
    except (UserError, OSError) as error:
        return Captions(problem=explain(error) or str(error))
    by_row = defaultdict(list)
    for text, rows in zip(matched.texts, matched.rows, strict=True):
        for row in rows:
            by_row[row].append(text)
    unlearnt = index.teaching.captions != matched.fingerprint if index.teaching else bool(matched.texts)
    return Captions(typed, matched, dict(by_row), unlearnt)
