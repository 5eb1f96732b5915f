"""The results of many queries, as CSV or JSON."""

import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from acp_retrieval.pipeline.cells import escape
from acp_retrieval.pipeline.search.hits import Hit
from acp_retrieval.pipeline.search.queries import MAX_QUERY_CHARACTERS

_COLUMNS = ("query", "rank", "id", "path", "score", "start", "end", "time", "copies")
_BEGINNING = re.compile(r'"query","rank","id","path","score",|\[\n  \{\n    "query": .*,\n    "results": \[')


def write_results(queries: Sequence[str], hits: Sequence[Sequence[Hit]], stream: TextIO, form: str) -> None:
    """Write one CSV row for each result, or one JSON object for each query."""
    answers = zip(queries, hits, strict=True)
    if form == "json":
        records = [{"query": query, "results": [hit.as_json() for hit in found]} for query, found in answers]
        stream.write(json.dumps(records, indent=2) + "\n")
        return
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for query, found in answers:
        for rank, hit in enumerate(found, start=1):
            names = map(escape, (hit.id, hit.path or ""))
            times, copies = (hit.start, hit.end, hit.time), escape("\n".join(hit.copies))
            writer.writerow([escape(query), rank, *names, round(hit.score, 6), *times, copies])


def holds_results(path: Path) -> bool:
    """Whether a file begins as those from `write_results` do."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return _BEGINNING.match(file.read(12 * MAX_QUERY_CHARACTERS + 100)) is not None
