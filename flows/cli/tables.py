"""Tables as plain text, Markdown and CSV."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from acp_retrieval.pipeline.cells import csv_bytes

Cell = str | int | float
_MARKUP = re.compile(r"[\\|<>*`\[\]&]")


class Table(NamedTuple):
    header: list[str]
    rows: list[list[Cell]]
    caption: str

    @classmethod
    def of(cls, records: list[dict[str, Cell]], caption: str) -> "Table":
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
