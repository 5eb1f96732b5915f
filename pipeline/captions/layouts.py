"""The table of layouts. To add one, write its function in `tables` or `records` and list it here."""

from collections.abc import Iterator

from acp_retrieval.pipeline.captions import records, tables
from acp_retrieval.pipeline.captions.entries import (
    MAX_CAPTION_CHARACTERS,
    MAX_CAPTIONS,
    Entry,
    Request,
    Text,
    storable,
)
from acp_retrieval.pipeline.captions.records import is_parquet, looks_like_json, parse_json, read_parquet

# The first that recognises a file reads it.
JSON_LAYOUTS = (
    records.coco,
    records.msrvtt,
    records.records,
    records.rows,
    records.wrapped_records,
    records.columns,
    records.split_lists,
    records.mapping,
)
LINE_LAYOUTS = (
    tables.timed_lines,
    tables.with_header,
    tables.without_header,
    tables.id_list,
    tables.id_and_text,
)


def read_file(request: Request) -> list[Entry]:
    """Read every caption or id in a file, in the file's order."""
    return checked(_recognised(request), request)


def _recognised(request: Request) -> Iterator[Entry]:
    text = Text(request)
    if (parquet := is_parquet(request)) or looks_like_json(text):
        value = read_parquet(request) if parquet else parse_json(text)
        attempts = (layout(value, request) for layout in JSON_LAYOUTS if value)
    else:
        attempts = (layout(text) for layout in LINE_LAYOUTS if text.head)
    return next((entries for entries in attempts if entries is not None), iter(()))


def checked(entries: Iterator[Entry], request: Request) -> list[Entry]:
    """Check the entries against the limits, and clean their text so that it can be stored."""
    kept: list[Entry] = []
    for entry in entries:
        if len(kept) == MAX_CAPTIONS:
            raise request.mistake(f"it has more rows than the limit of {MAX_CAPTIONS:,}. Keep fewer.")
        if len(entry.text) > MAX_CAPTION_CHARACTERS:
            raise request.mistake(
                f"a caption of `{entry.id[:100]}` has {len(entry.text):,} characters, over the limit of "
                f"{MAX_CAPTION_CHARACTERS:,}. Shorten it: the text models read only its start."
            )
        kept.append(entry if (text := storable(entry.text)) == entry.text else entry._replace(text=text))
    return kept
