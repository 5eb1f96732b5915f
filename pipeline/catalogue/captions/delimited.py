"""Lines into cells, for files that quote their cells and for files that never heard of quoting."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator

from acp_retrieval.pipeline.catalogue.captions.columns import is_file_name

DELIMITERS = "\t,;|"

_MAX_LINES_IN_A_CELL = 200
_PADDED_END = re.compile(r'"(?<!"") +$')

Row = tuple[int, list[str]]  # a line's number and its cells


def split_rows(lines: Iterable[tuple[int, str]], delimiter: str, width: int | None = None) -> Iterator[Row]:
    """The rows that are not blank. A quote that opens no well-formed cell is part of the text.

    Hand-made files start captions with quotation marks, and a CSV parser alone would join
    all rows up to the next one into one caption. Only the first `width` cells can be quoted.
    """
    remaining = iter(lines)
    ahead: deque[tuple[int, str]] = deque()

    def continued(first: str) -> Iterator[str]:
        yield _PADDED_END.sub('"', first) + "\n"
        for position in range(_MAX_LINES_IN_A_CELL):
            if position == len(ahead):
                if (pair := next(remaining, None)) is None:
                    return
                ahead.append(pair)
            line = ahead[position][1]
            if delimiter in line and is_file_name(line.partition(delimiter)[0]):
                return
            yield _PADDED_END.sub('"', line) + "\n"

    while pair := ahead.popleft() if ahead else next(remaining, None):
        number, line = pair
        cells = line.split(delimiter)
        if '"' in line and any(cell.lstrip(" ").startswith('"') for cell in cells[:width]):
            reader = csv.reader(continued(line), delimiter=delimiter, strict=True, skipinitialspace=True)
            try:
                cells = next(reader)
            except csv.Error:
                pass
            else:
                for _ in range(reader.line_num - 1):
                    ahead.popleft()
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield number, cells
