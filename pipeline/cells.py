"""CSV for spreadsheets, in which text that looks like a formula stays text."""

import csv
import io
import unicodedata
from collections.abc import Iterable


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
    text = io.StringIO()
    cells = ([escape(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(text, delimiter=delimiter).writerows(cells)
    return text.getvalue().encode("utf-8-sig")
