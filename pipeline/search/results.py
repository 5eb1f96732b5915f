"""The results of many queries, as CSV or JSON."""

import csv
import json
import unicodedata
from collections.abc import Sequence
from typing import TextIO

from acp_retrieval.pipeline.search.searcher import Hit

_COLUMNS = ("query", "rank", "id", "path", "score", "start", "end")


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
            names = map(_inert, (hit.id, hit.path or ""))
            writer.writerow([_inert(query), rank, *names, round(hit.score, 6), hit.start, hit.end])


def _inert(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    first = unicodedata.normalize("NFKC", text).lstrip()[:1]
    return f"'{text}" if first in ("=", "+", "-", "@") or text.startswith(("\t", "\r")) else text
