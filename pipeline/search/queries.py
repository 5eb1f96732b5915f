"""Queries as users type them, one at a time or in a file."""

from contextlib import suppress
from pathlib import Path

from acp_retrieval.features.errors import UserError
from acp_retrieval.pipeline.catalogue.captions.entries import Request
from acp_retrieval.pipeline.catalogue.captions.json_values import parse_json
from acp_retrieval.pipeline.catalogue.captions.single_column import read_column
from acp_retrieval.pipeline.catalogue.captions.text import Text

MAX_QUERY_CHARACTERS = 10_000
MAX_FILE_BYTES = 64 << 20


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
            found = read_column(Text(request))
        case ".json":
            found = parse_json(Text(request, once=True))
            if not isinstance(found, list) or not all(isinstance(value, str) for value in found):
                raise UserError(f'{path} should hold a list of queries, such as ["a dog", "a red car"].')
        case _:
            found = Text(request, once=True).read().split("\n")
    if queries := [" ".join(query.split()) for query in found if query.strip()]:
        return queries
    raise UserError(f"{path} holds no queries. Write one on each line.")
