"""Layouts with a caption or an id on each line. Each layout's function gives None for any other."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import dropwhile, islice

from acp_retrieval.pipeline.captions.columns import (
    MEDIA_SUFFIX,
    caption_field,
    choose_columns,
    is_file_name,
    roles_named,
    simplified,
)
from acp_retrieval.pipeline.captions.entries import Entry, Text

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


_MAX_TITLE_ROWS = 20
_ID_AND_TEXT = re.compile(rf"(.{{1,255}}?(?:{MEDIA_SUFFIX})(?:#\d+)?|\S+?)(?::?\s+(.*))?", re.IGNORECASE)
_TIMED_LINE = re.compile(r"(\S+) (\S+) (\S+)##(.*)")


def with_header(text: Text) -> Iterator[Entry] | None:
    """CSV, TSV, semicolons or pipes under column names, perhaps below a title."""
    candidates: list[tuple[int, int, int, str, list[str]]] = []  # the greatest is the likeliest header
    for delimiter in DELIMITERS:
        widest, roles = 1, 0
        for number, cells in islice(split_rows(text.head, delimiter), _MAX_TITLE_ROWS):
            if any(map(is_file_name, cells)):
                break
            roles, above = roles_named(cells, text.request), roles
            if roles == above == 2:  # the row above was a title such as "Photos, captions"
                candidates.pop()
            if roles == 2 or (roles == 1 and len(cells) > widest and could_be_header(cells)):
                candidates.append((roles, len(cells), -number, delimiter, cells))
            widest = max(widest, len(cells))
    if not candidates:
        return None
    _, width, line, delimiter, names = max(candidates)

    def body(lines: Iterable[tuple[int, str]]) -> Iterator[Row]:
        rows = split_rows(dropwhile(lambda pair: pair[0] <= -line, lines), delimiter, width)
        return (row for row in rows if row[1] != names)  # joined files repeat their header

    sample = [cells for _, cells in body(text.head)]
    return _entries(text, names, sample, body(text.lines()), delimiter)


def without_header(text: Text) -> Iterator[Entry] | None:
    """`name#n<TAB>text`, `url<TAB>text`, LSMDC's id, four times and text, and the like."""
    for delimiter in DELIMITERS:
        rows = [cells for _, cells in split_rows(_uncommented(text.head), delimiter)]
        sample = [cells for cells in rows if len(cells) > 1]
        # `id text` lines have commas too, but there the first cell holds words.
        led_by_ids = [len(cells[0].split()) == 1 or any(map(is_file_name, cells)) for cells in sample]
        if 2 * (len(sample) if delimiter == "\t" else sum(led_by_ids)) > len(rows):
            width = min(map(len, sample[1:] or sample))
            body = split_rows(_uncommented(text.lines()), delimiter, width)
            names = [""] * width
            if _is_unknown_header(sample) and len(sample[0]) == width:
                names = sample.pop(0)
                body = (row for row in body if row[1] != names)
            return _entries(text, names, sample, body, delimiter)
    return None


def id_list(text: Text) -> Iterator[Entry] | None:
    """One id on each line, perhaps under a column name."""
    lines = [line.strip() for _, line in _uncommented(text.head)]
    if not text.request.ids_only or all(len(line.split()) > 1 and not is_file_name(line) for line in lines):
        return None
    ids = (cells[0].strip().rstrip(",;") for _, cells in split_rows(_uncommented(text.lines()), "\t"))
    has_header = roles_named(lines[:1], text.request)
    return (Entry(name) for name in islice(ids, has_header, None) if name)


def timed_lines(text: Text) -> Iterator[Entry] | None:
    """Charades-STA's `id start end##text`."""
    if not all(_TIMED_LINE.fullmatch(line) for _, line in text.head):
        return None

    def entry(number: int, line: str) -> Entry:
        if not (match := _TIMED_LINE.fullmatch(line)):
            raise text.request.mistake("write it as the others are: `id start end##text`.", f"line {number}")
        return Entry(match[1], match[4].strip(), span=text.request.span(match[2], match[3], f"line {number}"))

    return (entry(number, line) for number, line in text.lines() if line.strip())


def id_and_text(text: Text) -> Iterator[Entry] | None:
    """MSVD's `id text`. An id with spaces in it needs its extension."""
    matches = (_ID_AND_TEXT.fullmatch(line.strip()) for _, line in _uncommented(text.lines()))
    return (Entry(match[1], match[2] or "") for match in matches if match)


def _uncommented(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    return (pair for pair in lines if not pair[1].startswith("# ") and pair[1] != "#")


def _is_unknown_header(sample: list[list[str]]) -> bool:
    has_file = [any(map(is_file_name, cells)) for cells in sample]
    is_short = all(len(cell.split()) == 1 for cell in sample[0])
    return is_short and not has_file[0] and len(sample) > 1 and all(has_file[1:])


def could_be_header(cells: list[str]) -> bool:
    """Unlike captions, column names are short, and unlike most ids the first has no digit."""
    return all(len(cell.split()) <= 2 for cell in cells) and not re.search(r"\d", cells[0])


def _entries(
    text: Text, names: list[str], sample: list[list[str]], rows: Iterator[Row], delimiter: str
) -> Iterator[Entry]:
    request, width = text.request, len(names)
    columns = choose_columns(names, sample, request)
    for number, cells in rows:
        if len(cells) < width:
            cells += [""] * (width - len(cells))
        elif len(cells) > width and not request.ids_only:
            if columns.captions != [width - 1]:
                raise request.mistake(
                    f"this row has {len(cells)} cells and the table has {width} columns. "
                    f"Put a caption that holds {delimiter!r} in double quotes.",
                    f"line {number}",
                )
            cells[width - 1] = delimiter.join(cells[width - 1 :])
        name = cells[columns.id].strip()
        split = "" if columns.split is None else cells[columns.split].strip()
        span = None
        if columns.times:
            start, end = (cells[at].strip() for at in columns.times)
            span = request.span(start, end, f"line {number}")
        texts = [caption for at in columns.captions if (caption := cells[at].strip())]
        for caption in texts or [""]:
            yield Entry(name, caption, split, span)


_QUERY = re.compile("(search)?(query|queries)(text)?")
_NUMBERED = re.compile(r"\S*\d\S*")
_MAX_ROWS_ABOVE_COLUMN = 5

_Header = tuple[int, list[str], int]  # its line or else 0, its names, and the column of texts


def read_column(text: Text) -> list[str]:
    """By its name, or else as the only column that holds no numbers or file names."""
    tables = {delimiter: list(split_rows(text.head, delimiter)) for delimiter in DELIMITERS}
    for recognise in (_named, _beside_ids):
        found = {delimiter: header for delimiter, rows in tables.items() if (header := recognise(rows))}
        if found:
            delimiter = max(found, key=lambda delimiter: len(found[delimiter][1]))
            return list(_cells(text, delimiter, *found[delimiter]))
    for line, cells in tables[","][:_MAX_ROWS_ABOVE_COLUMN]:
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
    for line, cells in rows[:_MAX_ROWS_ABOVE_COLUMN][::-1]:  # a title may look like a header too
        if len(cells) > 1 and could_be_header(cells):
            name = next((cell for cell in cells if _QUERY.fullmatch(simplified(cell))), caption_field(cells))
            if name:
                return line, cells, cells.index(name)
    return None


def _beside_ids(rows: list[Row]) -> _Header | None:
    """The first row of several cells is a header, in whatever language, unless it has an id."""
    body = list(dropwhile(lambda row: len(row[1]) < 2, rows))
    if len(rows) - len(body) > _MAX_ROWS_ABOVE_COLUMN:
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
