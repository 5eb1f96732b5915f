"""Tables as CSV for spreadsheets, in which text that looks like a formula stays text, or as JSON."""

import csv
import io
import json
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any


def escape(text: str) -> str:
    """Put an apostrophe before a formula, even after other apostrophes, so that `unescape` is exact."""
    return f"'{text}" if _is_formula(text.lstrip("'")) else text


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _is_formula(cell.lstrip("'")) else cell


def _is_formula(text: str) -> bool:
    first = unicodedata.normalize("NFKC", text).lstrip()[:1]
    return first in ("=", "+", "-", "@") or text.startswith(("\t", "\r"))


def csv_bytes(rows: Iterable[Iterable[str | float]], delimiter: str = ",") -> bytes:
    """Write rows as CSV with a byte-order mark, without which Excel does not read the file as UTF-8."""
    return _written(rows, delimiter=delimiter).encode("utf-8-sig")


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """Write rows as a command prints them, with all text in quotes."""
    return _written(rows, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")


def json_lines(blocks: Iterable[Iterable[dict[str, Any]]]) -> Iterator[str]:
    """Yield the text of one JSON list of all the blocks' records, with one record on each line."""
    yield "["
    for number, records in enumerate(blocks):
        yield (",\n" if number else "\n") + ",\n".join(map(json.dumps, records))
    yield "\n]\n"


def _written(rows: Iterable[Iterable[Any]], **dialect: Any) -> str:
    text = io.StringIO()
    cells = ([escape(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(text, **dialect).writerows(cells)
    return text.getvalue()
