"""What evaluation and validation search, and with which queries. Nothing else reads their captions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.captions.entries import Span
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.catalogue.matching import Names
from acp_retrieval.pipeline.catalogue.selection import ORPHANS, select
from acp_retrieval.pipeline.config.messages import listed
from acp_retrieval.pipeline.inputs import Note, warning
from acp_retrieval.pipeline.plan import Dataset, Plan


@dataclass(frozen=True)
class EvaluationSet:
    """An entry is an image or a whole video, which is scored by the best of its windows."""

    entries: list[list[int]]  # each entry's rows of the target's items
    names: list[str]
    texts: list[str]
    owners: list[int]  # each text's entry
    orphans: int  # captions that fit no target item
    spans: dict[int, Span] = field(default_factory=dict)  # of those texts that describe a moment of a video
    left_out: int = 0  # entries that were taught or validated on


def read_evaluation_set(plan: Plan, items: Sequence[Item], captioned: Sequence[int] = ()) -> EvaluationSet:
    """The items in `evaluation.split`, or without one those that have an evaluation caption.

    `captioned` are the rows that were taught. They are left out with the rest of their videos, as are the
    items of `train.validation`.
    """
    seen = {items[row].whole for row in captioned}
    seen.update(read_validation_set(plan, items).names if plan.validation else ())
    gallery = _read(plan, plan.require_evaluation(), items, seen)
    if not gallery.texts:
        keys = "`train.validation`, `target.captions`" if plan.validation else "`target.captions`"
        raise UserError(
            "Every item with an evaluation caption also has a caption that trains, so nothing is left to "
            f"evaluate on. Keep {keys} and `evaluation.captions` to different items, or remove `evaluation`."
        )
    return gallery


def read_validation_set(plan: Plan, items: Sequence[Item]) -> EvaluationSet:
    assert plan.validation
    gallery = _read(plan, plan.validation, items, set())
    if len(gallery.entries) < 2:
        raise UserError("`train.validation` describes one item, and ranking takes more. Caption 30 or more.")
    return gallery


def _read(plan: Plan, dataset: Dataset, items: Sequence[Item], without: set[str]) -> EvaluationSet:
    windows = defaultdict(list)
    for row, item in enumerate(items):
        windows[item.whole].append(row)
    names = list(windows)
    selection = select(plan, dataset, Names.of(plan, dataset, names))
    chosen = selection.rows if dataset.split else sorted(selection.captions)
    rows = [row for row in chosen if names[row] not in without]
    queries = [(entry, each) for entry, row in enumerate(rows) for each in selection.captions.get(row, ())]
    entries = [windows[names[row]] for row in rows]
    return EvaluationSet(
        entries=entries,
        names=[names[row] for row in rows],
        texts=[caption.text for _, caption in queries],
        owners=[entry for entry, _ in queries],
        orphans=len(selection.left_out[ORPHANS]),
        spans={
            text: caption.span
            for text, (entry, caption) in enumerate(queries)
            if caption.span and items[entries[entry][0]].video
        },
        left_out=len(chosen) - len(rows),
    )


def gallery_notes(gallery: EvaluationSet, items: Sequence[Item], trained_on: set[str]) -> list[str]:
    """What anyone reading the metrics should know. `items` are those that the set was read for."""
    notes: list[str] = []
    shared = [items[rows[0]].whole for rows in gallery.entries if items[rows[0]].content in trained_on]
    if shared:
        same, verdict = ("content", "so") if items[0].file else ("id", "and if they are the same items")
        notes.append(
            warning(
                f"{len(shared):,} of the {len(gallery.entries):,} gallery items are also in the "
                f"source, with the same {same} ({listed(shared)}), {verdict} recall is inflated. "
                "Keep them apart with `source.split` or `evaluation.split`."
            )
        )
    if gallery.left_out:
        notes.append(
            Note(f"Captioned items left out of the evaluation's queries and gallery: {gallery.left_out:,}.")
        )
    if gallery.orphans:
        notes.append(Note(f"Evaluation captions without a target item are left out: {gallery.orphans:,}."))
    return notes
