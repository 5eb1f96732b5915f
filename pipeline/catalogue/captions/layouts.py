"""The table of layouts. To add one, write its function in `tables` or `records` and list it here."""

import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from acp_retrieval.pipeline.catalogue.captions import records, tables
from acp_retrieval.pipeline.catalogue.captions.entries import Entry, Request
from acp_retrieval.pipeline.catalogue.captions.json_values import looks_like_json, parse_json
from acp_retrieval.pipeline.catalogue.captions.text import MAX_CAPTION_CHARACTERS, MAX_CAPTIONS, Text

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

_FOLDER_TABLES = ("metadata.csv", "metadata.jsonl")  # Hugging Face's image and video folders
_TO_SPACES = dict.fromkeys({*range(32), *map(ord, "\xa0\u202f\ufeff")} - {ord("\t"), ord("\n")}, " ")


def read_file(request: Request) -> list[Entry]:
    """Every caption or id in a file, in the file's order."""
    return _checked(_recognised(Text(request)), request)


def read_folder(request: Request, names: list[str]) -> list[Entry]:
    """The captions among a folder's files: metadata tables if it has any, else a text beside each file."""
    paths = [PurePosixPath(name) for name in names]
    if found := [path for path in paths if path.name in _FOLDER_TABLES]:
        return [
            entry._replace(id=str(path.parent / entry.id))
            for path in found
            for entry in read_file(replace(request, path=request.path / path))
        ]
    entries = []
    for path in paths:
        if path.suffix.lower() in (".txt", ".caption") and path.stem.lower() not in ("readme", "license"):
            text = Text(replace(request, path=request.path / path))
            name = str(path.with_suffix(""))
            lines = (Entry(name, line.strip()) for _, line in text.lines() if line.strip())
            entries += _checked(lines, text.request)
    return entries


def _recognised(text: Text) -> Iterator[Entry]:
    if looks_like_json(text):
        value = parse_json(text)
        attempts = (layout(value, text.request) for layout in JSON_LAYOUTS if value)
    else:
        attempts = (layout(text) for layout in LINE_LAYOUTS if text.head)
    return next((entries for entries in attempts if entries is not None), iter(()))


def _checked(entries: Iterator[Entry], request: Request) -> list[Entry]:
    checked: list[Entry] = []
    for entry in entries:
        if len(checked) == MAX_CAPTIONS:
            raise request.mistake(f"it has more rows than the limit of {MAX_CAPTIONS:,}. Keep fewer.")
        if len(entry.text) > MAX_CAPTION_CHARACTERS:
            raise request.mistake(
                f"a caption of `{entry.id[:100]}` has {len(entry.text):,} characters, over the limit of "
                f"{MAX_CAPTION_CHARACTERS:,}. Shorten it: the text models read only its start."
            )
        if not (entry.text.isascii() and entry.text.isprintable()):
            # HDF5 can store neither a NUL nor half of a surrogate pair.
            storable = entry.text.translate(_TO_SPACES).encode(errors="ignore").decode()
            entry = entry._replace(text=unicodedata.normalize("NFC", storable).strip())
        checked.append(entry)
    return checked
