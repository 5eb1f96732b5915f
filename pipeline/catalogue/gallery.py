"""What evaluation searches, and with which queries. Nothing else reads the evaluation captions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from acp_retrieval.features.errors import UserError
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.catalogue.matching import Names
from acp_retrieval.pipeline.catalogue.selection import ORPHANS, select
from acp_retrieval.pipeline.config.schema import Config


@dataclass(frozen=True)
class Gallery:
    """An entry is an image or a whole video, which is scored by the best of its windows."""

    entries: list[list[int]]  # each entry's rows of the target's items
    names: list[str]
    texts: list[str]
    owners: list[int]  # each text's entry
    orphans: int  # captions that fit no target item
    timed: int = 0  # captions whose times are not used


def read_gallery(config: Config, items: Sequence[Item]) -> Gallery:
    """The items in `evaluation.split`, or without one those that have an evaluation caption."""
    if config.evaluation is None:
        raise UserError(
            f"{config.path} has no `evaluation` section. Give captions for some target items as "
            "`evaluation.captions`; they are used for nothing else."
        )
    windows = defaultdict(list)
    for row, item in enumerate(items):
        windows[item.whole].append(row)
    names = list(windows)
    selection = select(config, "evaluation", Names(names, config.target.media))
    rows = selection.rows if config.evaluation.split else sorted(selection.captions)
    queries = [(entry, each) for entry, row in enumerate(rows) for each in selection.captions.get(row, ())]
    return Gallery(
        entries=[windows[names[row]] for row in rows],
        names=[names[row] for row in rows],
        texts=[caption.text for _, caption in queries],
        owners=[entry for entry, _ in queries],
        orphans=len(selection.left_out[ORPHANS]),
        timed=sum(caption.span is not None for _, caption in queries),
    )
