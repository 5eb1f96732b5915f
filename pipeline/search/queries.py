"""Queries as users type them, one at a time or in a file, and the results of many as CSV or JSON."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.captions.entries import Request, Text
from acp_retrieval.pipeline.captions.records import parse_json
from acp_retrieval.pipeline.captions.tables import Heading, read_column
from acp_retrieval.pipeline.cells import csv_text
from acp_retrieval.pipeline.search.hits import Hit

MAX_QUERY_CHARACTERS = 10_000
MAX_FILE_BYTES = 64 << 20

# How the CSV and the JSON begin, by which a file is known to hold earlier results.
RESULTS_BEGINNING = re.compile(
    r'"query","rank","id","path","score",|\[\n  \{\n    "query": .*,\n    "results": \['
)

_HEADING = Heading("query", ("(search)?(query|queries)(text)?",))
_COLUMNS = ("query", "rank", "id", "path", "score", "start", "end", "time", "copies", "offline")


def clean_query(text: str) -> str:
    """The query with single spaces between its words."""
    if len(text) > MAX_QUERY_CHARACTERS:
        raise UserError(f"A query may have {MAX_QUERY_CHARACTERS:,} characters, and this has {len(text):,}.")
    cleaned = " ".join(text.encode(errors="replace").decode().split())
    if not cleaned:
        raise UserError("The query is empty. Describe what you are looking for.")
    return cleaned


def read_queries(path: Path) -> list[str]:
    """One query a line, or a column of a .csv or .tsv table, or a .json list. Blank ones are skipped."""
    with suppress(OSError):  # reading it says why
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is over {MAX_FILE_BYTES >> 20} MB. Split it into smaller files.")
    request = Request(path, "--queries")
    match path.suffix.lower():
        case ".csv" | ".tsv":
            found = read_column(Text(request), _HEADING)
        case ".json":
            found = parse_json(Text(request, once=True))
            if not isinstance(found, list) or not all(isinstance(value, str) for value in found):
                raise UserError(f'{path} should hold a list of queries, such as ["a dog", "a red car"].')
        case _:
            found = Text(request, once=True).read().split("\n")
    if queries := [" ".join(query.split()) for query in found if query.strip()]:
        return queries
    raise UserError(f"{path} holds no queries. Write one on each line.")


def write_results(queries: Sequence[str], hits: Sequence[Sequence[Hit]], stream: TextIO, form: str) -> None:
    """Write one CSV row for each result, or one JSON object for each query."""
    answers = zip(queries, hits, strict=True)
    if form == "json":
        records = [{"query": query, "results": [hit.as_json() for hit in found]} for query, found in answers]
        stream.write(json.dumps(records, indent=2) + "\n")
        return
    stream.write(csv_text([_COLUMNS]))
    for query, found in answers:
        stream.write(csv_text(_cells(query, rank, hit) for rank, hit in enumerate(found, start=1)))


def _cells(query: str, rank: int, hit: Hit) -> list[object]:
    times, copies = (hit.start, hit.end, hit.time), "\n".join(hit.copies)
    offline = "true" if hit.offline else ""
    return [query, rank, hit.id, hit.path or "", round(hit.score, 6), *times, copies, offline]
