"""Layouts with a caption or an id on each line. Each function gives None for a file of another kind."""

import re
from collections.abc import Iterable, Iterator
from itertools import dropwhile, islice

from acp_retrieval.pipeline.catalogue.captions.columns import (
    MEDIA_SUFFIX,
    choose_columns,
    is_file_name,
    roles_named,
)
from acp_retrieval.pipeline.catalogue.captions.delimited import DELIMITERS, Row, split_rows
from acp_retrieval.pipeline.catalogue.captions.entries import Entry
from acp_retrieval.pipeline.catalogue.captions.text import Text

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
