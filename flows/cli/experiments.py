"""`acp compare` and `acp runs`: tables of results, as text, CSV, Markdown or JSON."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from acp_retrieval.errors import UserError
from acp_retrieval.flows import operations
from acp_retrieval.flows.cli.options import Command, FilePath, json_option, takes_plan
from acp_retrieval.flows.cli.tables import Table, csv_table, markdown_table, text_table
from acp_retrieval.flows.cli.terminal import note, plain

if TYPE_CHECKING:
    from acp_retrieval.pipeline.plan import Plan

_SUFFIXES = {".csv": "csv", ".md": "markdown", ".json": "json"}
_EARLIER_TABLE = re.compile(
    r'(\| )?(method|run)\b.*T→V R@1|\{\n  "queries": .*\n  "gallery": |\[\n  \{\n    "run": '
)


def _table_options(command: Command) -> Command:
    for option in (
        json_option,
        click.option("--output", "-o", type=FilePath, help="Write to this .csv, .md or .json file."),
        click.option("--markdown", "form", flag_value="markdown", help="Print a Markdown table."),
        click.option("--csv", "form", flag_value="csv", help="Print CSV."),
    ):
        command = option(command)
    return command


@click.command()
@takes_plan
@click.option("--seeds", type=click.IntRange(min=1), default=3, help="Training runs for each row.")
@click.option("--grid", multiple=True, metavar="KEY=A,B", help="Try each value, as in train.hubness=0,0.5.")
@click.option("--rows", multiple=True, metavar="NAME,NAME", help="Only these methods or ablations.")
@_table_options
def compare(plan: Plan, seeds: int, grid: tuple[str, ...], rows: tuple[str, ...], **how: Any) -> None:
    """Compare the recall of methods, ablations or settings."""
    from acp_retrieval.flows.cli.result_tables import comparison_table

    names = [name.strip() for listed in rows for name in listed.split(",")]
    _tabulate(lambda: operations.compare(plan, seeds, grid, names), comparison_table, **how)


@click.command()
@takes_plan
@_table_options
def runs(plan: Plan, **how: Any) -> None:
    """List the workdir's results, with the settings that differ."""
    from acp_retrieval.flows.cli.result_tables import runs_table

    _tabulate(lambda: operations.runs(plan), runs_table, **how)


def _tabulate(
    compute: Callable[[], Any],
    tabulate: Callable[[Any, bool], Table],
    form: str | None,
    output: Path | None,
    as_json: bool,
) -> None:
    form = _form_of(output) if output else "json" if as_json else form
    with redirect_stdout(sys.stderr):
        found = compute()
    table = tabulate(found, form == "csv")
    if form == "json":
        text = json.dumps(found, indent=2)
    elif form == "csv":
        text = csv_table(table)
    else:
        body = markdown_table(table) if form else text_table(table.header, table.rows)
        text = f"{body}\n\n{table.caption}" if table.rows else table.caption
    if output:
        output.write_text(text + "\n", "utf-8-sig" if form == "csv" else "utf-8", "backslashreplace")
        note(f"Wrote {output}.")
    else:
        print(plain(text))


def _form_of(output: Path) -> str:
    """Checked before the work, which may take minutes."""
    if output.suffix.lower() not in _SUFFIXES or not output.absolute().parent.is_dir():
        raise UserError(f"--output {output}: name a .csv, .md or .json file in a folder that exists.")
    if output.exists() and output.stat().st_size:
        with output.open(encoding="utf-8-sig", errors="replace") as file:
            if not _EARLIER_TABLE.match(file.read(4096)):
                raise UserError(
                    f"--output {output} would overwrite a file of yours. Name another, or remove it."
                )
    return _SUFFIXES[output.suffix.lower()]
