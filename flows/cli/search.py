"""`acp search`: its queries, its filters, and the forms of its results."""

import io
import json
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from acp_retrieval.errors import UserError
from acp_retrieval.flows import operations
from acp_retrieval.flows.cli.options import FilePath, json_option, read_plan, set_option, split_config
from acp_retrieval.flows.cli.output import Destination
from acp_retrieval.flows.cli.summary import short
from acp_retrieval.flows.cli.terminal import note, one_line, plain

if TYPE_CHECKING:
    from acp_retrieval.pipeline.search.hits import Hit

_OTHER_FORMS = "For a playlist or a list of files, use `--paths > FILE`."
_SHOWN_COPIES = 3


@click.command()
@click.argument("words", nargs=-1, metavar="[CONFIG] TEXT")
@click.option("--top", "-k", type=click.IntRange(min=1), default=10, help="Results for each query.")
@click.option("--like", metavar="FILE", help="An image, a video or an item's id, in place of TEXT.")
@click.option("--queries", type=FilePath, help="A file of queries in place of TEXT. Gives CSV, or JSON.")
@click.option("--type", type=click.Choice(["image", "video"]), help="Only images, or only videos.")
@click.option(
    "--folder", multiple=True, metavar="PATH", help="Only items under this folder. Repeat for more."
)
@click.option("--after", metavar="DATE", help="Only items from this day on: 2024-06-30, 2024-06 or 2024.")
@click.option("--before", metavar="DATE", help="Only items from before this day.")
@click.option("--tag", metavar="TERM", help="Only items with this tag. `acp tag` lists the tags.")
@click.option("--right", multiple=True, metavar="ID", help="A result that fits TEXT. Repeat for more.")
@click.option("--wrong", multiple=True, metavar="ID", help="A result that does not. Both re-rank the rest.")
@click.option("--paths", is_flag=True, help="Print only the files' paths, one a line.")
@click.option("--print0", "-0", is_flag=True, help="Print only paths, each ended by a NUL, for `xargs -0`.")
@click.option("--output", "-o", type=FilePath, help="Write the results to this .csv or .json file.")
@set_option
@json_option
def search(
    words: tuple[str, ...],
    top: int,
    like: str | None,
    queries: Path | None,
    right: tuple[str, ...],
    wrong: tuple[str, ...],
    paths: bool,
    print0: bool,
    output: Path | None,
    overrides: tuple[str, ...],
    as_json: bool,
    **filters: Any,
) -> None:
    """Find the target items that best match a text or an example."""
    from acp_retrieval.pipeline.search.queries import RESULTS_BEGINNING, read_queries

    config, words = (words[0], words[1:]) if (queries or like) and words else split_config(words)
    text = " ".join(words)
    if sum(map(bool, (text.strip(), like, queries))) != 1:
        raise click.UsageError("Give either a text to search for, --like FILE or --queries FILE.")
    if (right or wrong) and (like or queries):
        raise click.UsageError("--right and --wrong mark the results of one TEXT.")
    if (paths or print0) and (output or as_json):
        raise click.UsageError("Bare paths do not go with --json or --output. To save them, add `> FILE`.")
    plan = read_plan(config, overrides)
    destination, inputs = Destination(output, as_json), [*plan.inputs(), *([queries] if queries else [])]
    destination.require_writable(inputs, RESULTS_BEGINNING, _OTHER_FORMS)
    asked = read_queries(queries) if queries else [like or text]
    with redirect_stdout(sys.stderr):  # whatever a library prints on the way
        searcher = operations.load(plan)
        if like:
            found = [searcher.like(like, top, **filters)]
        elif queries:
            found = searcher.search_many(asked, top, **filters)
        else:
            found = [searcher.search(text, top, right=right, wrong=wrong, **filters)]
    if not any(found):
        note("No item is left to show. Try without --type, --folder, --after, --before or --tag.")
    if paths or print0:
        _print_paths([hit for hits in found for hit in hits], "\0" if print0 else "\n")
    elif queries or output:
        destination.write([_table(asked, found, destination.as_json)])
    elif as_json:
        print(json.dumps([hit.as_json() for hit in found[0]], indent=2))
    elif found[0]:
        print(plain("\n".join(_describe(rank, hit) for rank, hit in enumerate(found[0], 1))))


def _describe(rank: int, hit: Hit) -> str:
    line = f"{rank:>3}  {hit.score:6.3f}  {hit.id}"
    if hit.time is not None:
        line += f"  at {timedelta(seconds=int(hit.time))}"
    if hit.start is not None and hit.end is not None:
        line += f" ({timedelta(seconds=int(hit.start))} to {timedelta(seconds=int(hit.end))})"
    if hit.offline:
        line += "  offline"
    if hit.copies:
        line += "  also " + ", ".join(short(Path(copy)) for copy in hit.copies[:_SHOWN_COPIES])
        line += f" and {len(hit.copies) - _SHOWN_COPIES:,} more" if len(hit.copies) > _SHOWN_COPIES else ""
    return one_line(line)


def _table(asked: Sequence[str], found: list[list[Hit]], as_json: bool) -> str:
    from acp_retrieval.pipeline.search.queries import write_results

    table = io.StringIO()
    write_results(asked, found, table, "json" if as_json else "csv")
    return table.getvalue()


def _print_paths(hits: Sequence[Hit], ending: str) -> None:
    """Print each file once, in the very bytes of its name."""
    paths = list(dict.fromkeys(hit.path for hit in hits if hit.path))
    if hits and not paths:
        raise UserError("These items have features but no files. Set `target.media`, or use --json for ids.")
    for path in paths:
        if ending in path:  # the next tool would take it for two files
            raise UserError(f"{path!r} has a line break in its name. Use --print0, with `xargs -0`.")
    listing = "".join(path + ending for path in paths)
    sys.stdout.buffer.write(os.fsencode(plain(listing) if sys.stdout.isatty() else listing))
