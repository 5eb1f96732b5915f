"""The one column of texts in a table that needs no ids, such as a file of queries."""

import re
from collections.abc import Iterator
from itertools import dropwhile

from acp_retrieval.pipeline.catalogue.captions.columns import caption_field, is_file_name, simplified
from acp_retrieval.pipeline.catalogue.captions.delimited import DELIMITERS, Row, split_rows
from acp_retrieval.pipeline.catalogue.captions.tables import could_be_header
from acp_retrieval.pipeline.catalogue.captions.text import Text

_QUERY = re.compile("(search)?(query|queries)(text)?")
_NUMBERED = re.compile(r"\S*\d\S*")
_MAX_TITLE_ROWS = 5

_Header = tuple[int, list[str], int]  # its line or else 0, its names, and the column of texts


def read_column(text: Text) -> list[str]:
    """By its name, or else as the only column that holds no numbers or file names."""
    tables = {delimiter: list(split_rows(text.head, delimiter)) for delimiter in DELIMITERS}
    for recognise in (_named, _beside_ids):
        found = {delimiter: header for delimiter, rows in tables.items() if (header := recognise(rows))}
        if found:
            delimiter = max(found, key=lambda delimiter: len(found[delimiter][1]))
            return list(_cells(text, delimiter, *found[delimiter]))
    for line, cells in tables[","][:_MAX_TITLE_ROWS]:
        is_first = line == text.head[0][0] and caption_field(cells) and could_be_header(cells)
        if len(cells) == 1 and (is_first or _QUERY.fullmatch(simplified(cells[0]))):
            return list(_cells(text, ",", line, cells, 0))
    if any(rows and 2 * sum(len(cells) > 1 for _, cells in rows) > len(rows) for rows in tables.values()):
        raise text.request.mistake(
            "it has several columns. Head the one to search for `query`, or save the queries as a .txt file "
            "with one on each line."
        )
    if 2 * sum(cells[0].strip(" ;\t|").isdecimal() for _, cells in tables[","]) > len(tables[","]):
        raise text.request.mistake("it holds only numbers. Put the texts in a column headed `query`.")
    return [each.rstrip(";") for each in _cells(text, ",", 0, [""], 0)]


def _named(rows: list[Row]) -> _Header | None:
    for line, cells in rows[:_MAX_TITLE_ROWS][::-1]:  # a title may look like a header too
        if len(cells) > 1 and could_be_header(cells):
            name = next((cell for cell in cells if _QUERY.fullmatch(simplified(cell))), caption_field(cells))
            if name:
                return line, cells, cells.index(name)
    return None


def _beside_ids(rows: list[Row]) -> _Header | None:
    """The first row of several cells is a header, in whatever language, unless it has an id."""
    body = list(dropwhile(lambda row: len(row[1]) < 2, rows))
    if len(rows) - len(body) > _MAX_TITLE_ROWS:
        return None
    body = body[1:] if body and not any(map(_is_id, body[0][1])) else body
    full = [cells for _, cells in body if len(cells) > 1]
    if 2 * len(full) <= len(body):
        return None
    width = min(map(len, full))
    texts = [
        at for at in range(width) if not all(_is_id(cells[at]) or not cells[at].strip() for cells in full)
    ]
    return (body[0][0] - 1, [""] * width, texts[0]) if len(texts) == 1 else None


def _is_id(cell: str) -> bool:
    return bool(_NUMBERED.fullmatch(cell.strip())) or is_file_name(cell)


def _cells(text: Text, delimiter: str, header: int, names: list[str], column: int) -> Iterator[str]:
    lines = dropwhile(lambda pair: pair[0] <= header, text.lines())
    for line, cells in split_rows(lines, delimiter, len(names)):
        if len(cells) > len(names) > column + 1:
            raise text.request.mistake(
                f"this row has {len(cells)} cells and the table has {len(names)} columns. "
                f"Put a text that holds {delimiter!r} in double quotes.",
                f"line {line}",
            )
        if cells != names:  # joined files repeat their header
            yield delimiter.join(cells[column:] if column == len(names) - 1 else cells[column : column + 1])
