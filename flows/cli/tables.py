"""The tables of `acp compare` and `acp runs`, as plain text, Markdown and CSV."""

import json
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

from acp_retrieval.errors import UserError
from acp_retrieval.flows.cli.terminal import note, plain
from acp_retrieval.pipeline.cells import csv_bytes
from acp_retrieval.pipeline.evaluation import DIRECTIONS, MEASURES

Cell = str | int | float
_MARKUP = re.compile(r"[\\|<>*`\[\]&]")

_SIDES = dict(zip(DIRECTIONS, ("T→V", "V→T"), strict=True))
_ALL = {(way, key): f"{side} {name}" for way, side in _SIDES.items() for key, name in MEASURES.items()}
_MAIN = [("text_to_visual", key) for key in ("r1", "r5", "r10", "map")] + [("visual_to_text", "r1")]


_SUFFIXES = {".csv": "csv", ".md": "markdown", ".json": "json"}
_EARLIER_TABLE = re.compile(
    r'(\| )?(method|run)\b.*T→V R@1|\{\n  "queries": .*\n  "gallery": |\[\n  \{\n    "run": '
)


class Table(NamedTuple):
    header: list[str]
    rows: list[list[Cell]]
    caption: str

    @classmethod
    def of(cls, records: list[dict[str, Cell]], caption: str) -> Table:
        return cls(
            list(records[0]) if records else [], [list(record.values()) for record in records], caption
        )


def markdown_table(table: Table) -> str:
    lines: list[Sequence[Cell]] = [table.header, ["---"] * len(table.header), *table.rows]
    cells = ([_MARKUP.sub(r"\\\g<0>", " ".join(_text(cell).split())) for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def csv_table(table: Table) -> str:
    rows = ([round(cell, 4) if isinstance(cell, float) else cell for cell in row] for row in table.rows)
    return csv_bytes([table.header, *rows]).decode("utf-8-sig").replace("\r\n", "\n").rstrip("\n")


def text_table(header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    """Columns that start with a digit are set flush right. Floats get one decimal."""
    cells = [list(header), *([_text(value) for value in row] for row in rows)]
    columns = []
    for column in zip(*cells, strict=True):
        align = str.rjust if all(cell[:1].isdigit() for cell in column[1:]) else str.ljust
        width = max(map(len, column))
        columns.append([align(cell, width) for cell in column])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _text(value: Cell) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,}" if isinstance(value, int) else f"{value:,.1f}"


def comparison_table(found: dict[str, Any], spreadsheet: bool) -> Table:
    describe = _numbers if spreadsheet else _figures
    return Table.of(
        [{"method": row["name"], **row["settings"], **describe(row)} for row in found["rows"]],
        f"{found['queries']:,} queries, gallery of {found['gallery']:,}. T is text and V is visual. "
        f"± is the standard deviation over {found['seeds']} seeds.\n"
        "The intervals are 95%, over queries, for T→V R@1 and for its gain over the first row.",
    )


def runs_table(runs: list[dict[str, Any]], spreadsheet: bool) -> Table:
    rows = []
    for run in runs:
        row = {"run": run["run"], "made": run["made"][:16].replace("T", " "), "current": "*" * run["current"]}
        row |= {key: _setting(value) for key, value in run["settings"].items()}
        row |= {"items": run["items"], "captions": run["captions"]}
        metrics = run["metrics"] or {}
        for way, key in _ALL if spreadsheet else _MAIN[:-1]:
            row[_ALL[way, key]] = metrics[way][key] if metrics else ""
        rows.append(row | {"unadapted R@1": metrics["unadapted"]["text_to_visual"]["r1"] if metrics else ""})
    if not rows:
        return Table.of(rows, "This workdir has no results yet. `acp run` makes one.")
    return Table.of(rows, "* marks the index that searches use. Only the settings that differ are shown.")


def _figures(row: dict[str, Any]) -> dict[str, Cell]:
    gain = row["r1_gain"]
    return {
        **{_ALL[way, key]: "{mean:.1f} ± {std:.1f}".format(**row[way][key]) for way, key in _MAIN},
        "R@1 interval": "{:.1f} to {:.1f}".format(*row["r1_interval"]) if row["r1_interval"] else "",
        "gain": "{:+.1f} ({:+.1f} to {:+.1f})".format(gain["mean"], *gain["interval"])
        if gain and gain["interval"]
        else "",
    }


def _numbers(row: dict[str, Any]) -> dict[str, Cell]:
    cells: dict[str, Cell] = {}
    for (way, key), title in _ALL.items():
        cells |= {title: row[way][key]["mean"], f"{title} std": row[way][key]["std"]}
    gain = row["r1_gain"] or {"mean": "", "interval": None}
    cells |= dict(zip(("R@1 low", "R@1 high"), row["r1_interval"] or ("", ""), strict=True))
    bounds = zip(("gain low", "gain high"), gain["interval"] or ("", ""), strict=True)
    return cells | {"gain": gain["mean"]} | dict(bounds)


def _setting(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_setting, value))}]"
    return "default" if value is None else str(value)


def show_table(
    compute: Callable[[], Any],
    tabulate: Callable[[Any, bool], Table],
    form: str | None,
    output: Path | None,
    as_json: bool,
) -> None:
    """Compute a result, and print it or write it to `output` in the form that the options ask for."""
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
    """The format that `output`'s suffix names. A bad path is refused before the work, which is slow."""
    if output.suffix.lower() not in _SUFFIXES or not output.absolute().parent.is_dir():
        raise UserError(f"--output {output}: name a .csv, .md or .json file in a folder that exists.")
    if output.exists() and output.stat().st_size:
        with output.open(encoding="utf-8-sig", errors="replace") as file:
            if not _EARLIER_TABLE.match(file.read(4096)):
                raise UserError(
                    f"--output {output} would overwrite a file of yours. Name another, or remove it."
                )
    return _SUFFIXES[output.suffix.lower()]
