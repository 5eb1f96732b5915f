"""Queries as users type them, one at a time or in a file."""

import csv
import io
from pathlib import Path

import orjson

from acp_retrieval.features.errors import UserError

MAX_QUERY_CHARACTERS = 10_000
MAX_FILE_BYTES = 64 << 20
_COLUMNS = ("query", "queries", "text", "caption", "sentence")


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
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is over {MAX_FILE_BYTES >> 20} MB. Split it into smaller files.")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UserError(f"Cannot read the queries in {path}: {error.strerror}.") from None
    match path.suffix.lower():
        case ".csv" | ".tsv":
            found = _table_column(text, path)
        case ".json":
            found = _json_list(text, path)
        case _:
            found = text.split("\n")
    if queries := [query.strip() for query in found if query.strip()]:
        return queries
    raise UserError(f"{path} holds no queries. Write one on each line.")


def _table_column(text: str, path: Path) -> list[str]:
    try:
        tables = [
            [row for row in csv.reader(io.StringIO(text), delimiter=delimiter) if "".join(row).strip()]
            for delimiter in ("\t" if path.suffix.lower() == ".tsv" else ",;")
        ]
    except csv.Error as error:
        raise UserError(f"{path} is not a valid table: {error}.") from None
    for header, *rows in filter(None, tables):
        names = [name.strip().lower() for name in header]
        column = next((names.index(name) for name in _COLUMNS if name in names), None)
        if column is not None and all(len(row) <= len(names) for row in rows):
            return [row[column] for row in rows if column < len(row)]
    if any(len(row) > 1 for row in tables[0]):
        raise UserError(
            f"{path} has several columns. Head the one to search for `query`, and quote any that holds a "
            "comma, or save the queries as a .txt file with one on each line."
        )
    return [row[0] for row in tables[0]]


def _json_list(text: str, path: Path) -> list[str]:
    try:
        values = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from None
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise UserError(f'{path} should hold a list of queries, such as ["a dog", "a red car"].')
    return values
