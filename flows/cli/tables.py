"""Plain-text tables for the terminal."""

from collections.abc import Sequence


def text_table(header: Sequence[str], rows: Sequence[Sequence[str | int | float]]) -> str:
    """Columns that start with a digit are set flush right. Floats get one decimal."""
    cells = [list(header), *([_text(value) for value in row] for row in rows)]
    columns = []
    for column in zip(*cells, strict=True):
        align = str.rjust if all(cell[:1].isdigit() for cell in column[1:]) else str.ljust
        width = max(map(len, column))
        columns.append([align(cell, width) for cell in column])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _text(value: str | int | float) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,}" if isinstance(value, int) else f"{value:,.1f}"
