"""`acp tag`: every item's tag as CSV or JSON, and a count for each tag."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from acp_retrieval.flows import operations
from acp_retrieval.flows.cli.options import FilePath, json_option, takes_plan
from acp_retrieval.flows.cli.output import Destination
from acp_retrieval.flows.cli.terminal import note

if TYPE_CHECKING:
    from acp_retrieval.pipeline.plan import Plan

_COUNTED_TAGS = 100


@click.command()
@takes_plan
@click.option("--output", "-o", type=FilePath, help="Write the tags to this .csv or .json file.")
@json_option
def tag(plan: Plan, output: Path | None, as_json: bool) -> None:
    """Say which term of the vocabulary each item shows, as CSV."""
    from acp_retrieval.pipeline.commands.tag import TAGS_BEGINNING

    destination = Destination(output, as_json)
    destination.require_writable(plan.inputs(), TAGS_BEGINNING)
    with redirect_stdout(sys.stderr):  # whatever a library prints on the way
        tagged = operations.tagged_items(plan)
    destination.require_writable(plan.inputs(), TAGS_BEGINNING)  # a first run can take hours
    destination.write(tagged.as_json() if destination.as_json else tagged.as_csv())
    sys.stdout.flush()
    note(describe_counts(tagged.counts()))


def describe_counts(counts: dict[str | None, int]) -> str:
    """Return a line for each of the commonest tags, one for the others, and one for the untagged items."""
    lines = [(term, count) for term, count in counts.items() if term is not None]
    if len(lines) > _COUNTED_TAGS + 1:
        others = lines[_COUNTED_TAGS:]
        lines[_COUNTED_TAGS:] = [(f"({len(others):,} other terms)", sum(count for _, count in others))]
    return "\n".join(f"{count:>9,}  {term}" for term, count in [*lines, ("(no tag)", counts[None])])
