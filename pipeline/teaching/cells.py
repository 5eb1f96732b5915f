"""CSV for spreadsheets, in which text that looks like a formula stays text."""

import csv
import io
import re
from collections.abc import Iterable

# Text that already starts with apostrophes gets one more, so that `unescape` is an exact inverse.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def escape(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def csv_bytes(rows: Iterable[Iterable[str]], delimiter: str = ",") -> bytes:
    """With a byte-order mark, without which Excel does not read the file as UTF-8."""
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(map(escape, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")
