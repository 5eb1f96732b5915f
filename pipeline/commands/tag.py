"""`acp tag`: every item's tag and runners-up, from an index that is first brought up to date."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from acp_retrieval.errors import UserError
from acp_retrieval.models.teaching.tags import Tags
from acp_retrieval.pipeline import workflow
from acp_retrieval.pipeline.cells import csv_text, json_lines
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.inputs import TARGET, TARGET_FILES, scan_inputs
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.index import Index
from acp_retrieval.pipeline.search.pointer import has_whole_index, open_index
from acp_retrieval.pipeline.stages.teach import TEACH
from acp_retrieval.pipeline.tags import LiveTags
from acp_retrieval.pipeline.vocabulary import read_terms

# How the CSV and the JSON begin, by which a file is known to hold earlier tags.
TAGS_BEGINNING = re.compile(r'"id","path","tag","confidence",|\[\n\{"id": .*, "runners_up": \[')

_COLUMNS = ("id", "path", "tag", "confidence", "start", "end")
_RUNNERS_UP_IN_CSV = 2
_DECIMALS = 4
_BLOCK = 4096  # items that are in memory at a time, as records and as text

Record = dict[str, Any]


@dataclass(frozen=True)
class TaggedItems:
    """The items of an index with their tags, in the index's order."""

    index: Index
    tags: Tags

    def records(self) -> list[Record]:
        return list(chain.from_iterable(self._blocks()))

    def counts(self) -> dict[str | None, int]:
        """Return how many items each term tags, the commonest first. Items without a tag are under None."""
        counts = self.tags.counts.tolist()
        commonest = sorted(zip(self.tags.terms, counts, strict=True), key=lambda pair: -pair[1])
        return dict([*commonest, (None, len(self.tags.best) - sum(counts))])

    def as_json(self) -> Iterator[str]:
        return json_lines(self._blocks())

    def as_csv(self) -> Iterator[str]:
        """Yield the text of a CSV table, with one row for each item."""
        numbers = range(1, _RUNNERS_UP_IN_CSV + 1)
        yield csv_text(
            [[*_COLUMNS, *(f"{name}_{n}" for n in numbers for name in ("runner_up", "confidence"))]]
        )
        for records in self._blocks():
            yield csv_text(map(_cells, records))

    def _blocks(self) -> Iterator[list[Record]]:
        tags, fits = self.tags, self.tags.best >= 0
        for first in range(0, len(fits), _BLOCK):
            rows = slice(first, first + _BLOCK)
            confidences = tags.confidences[rows].astype(np.float64).round(_DECIMALS)
            block = zip(tags.choices[rows].tolist(), confidences.tolist(), fits[rows].tolist(), strict=True)
            yield [self._record(row, *each) for row, each in enumerate(block, first)]

    def _record(self, row: int, choices: list[int], confidences: list[float], fits: bool) -> Record:
        """Where no term `fits`, all the choices are runners-up, and the confidence is what they leave."""
        item, terms = self.index.item(row), self.tags.terms
        path = self.index.path(item)
        ranked = [{"tag": terms[n], "confidence": sure} for n, sure in zip(choices, confidences, strict=True)]
        best = ranked.pop(0) if fits else {"tag": None, "confidence": _remainder(confidences)}
        times = {} if item.start is None else {"start": item.start, "end": item.end}
        return {"id": item.id, "path": str(path) if path else None, **best, "runners_up": ranked, **times}


def tag(plan: Plan, host: Host) -> TaggedItems:
    """Tag the target as it is now. That may take what `acp index` does, or `acp run` if there is no model."""
    terms = read_terms(plan)
    if not plan.teaches():
        raise _no_terms(plan)
    if not has_whole_index(plan):
        with workflow.open_run(plan, host, early=True) as run:
            workflow.train(run)
    elif not _is_current(open_index(plan), plan, terms):
        with workflow.open_run(plan, host, source=False) as run:
            workflow.reindex(run)
    index = open_index(plan)
    if (tags := LiveTags(plan, index).get()) is None:
        raise _no_terms(plan)
    for notice in index.notices(plan):
        host.say(notice)
    return TaggedItems(index, tags)


def _is_current(index: Index, plan: Plan, terms: list[str]) -> bool:
    """Whether the index was made from the present target, vocabulary and captions."""
    now = scan_inputs(plan, source=False).hashes | TEACH.code()
    names = (TARGET, TARGET_FILES, *TEACH.reads, *TEACH.watches, *TEACH.code())
    return index.vocabulary == terms and all(index.hashes.get(name) == now[name] for name in names)


def _no_terms(plan: Plan) -> UserError:
    return UserError(
        f"There are no terms to tag with. Add `vocabulary: [river, forest]` under `target` in {plan.path}, "
        "or `vocabulary: terms.txt` for a file with one term on each line."
    )


def _remainder(confidences: list[float]) -> float:
    return round(max(0.0, 1 - sum(confidences)), _DECIMALS)


def _cells(record: Record) -> list[str | float | None]:
    cells = [record.get(name) for name in _COLUMNS]
    for runner_up in (record["runners_up"] + [{}] * _RUNNERS_UP_IN_CSV)[:_RUNNERS_UP_IN_CSV]:
        cells += [runner_up.get("tag"), runner_up.get("confidence")]
    return cells
