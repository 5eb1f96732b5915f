"""Layouts of JSON, JSON Lines and Parquet. A layout's function returns None for any other."""

import json
import re
import reprlib
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from acp_retrieval.pipeline.captions.columns import caption_field, choose_columns, is_file_name, roles_named
from acp_retrieval.pipeline.captions.entries import MAX_CAPTIONS, MAX_FILE_BYTES, Entry, Request, Span, Text

_OPENING = re.compile(r"""\s*(\{\s*["'}/]|\[\s*[\[\]{"'/]|\[\s*\d+\s*,)""")
_BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")
_SAMPLE_RECORDS = 50
_MAX_FIELDS = 50  # an object with more keys is a mapping of ids
_SPAN_FIELDS = ("timestamps", "timestamp", "segment")
_KEY = "(key)"  # the field under which a mapping's key joins its record

_caption_field = lru_cache(64)(caption_field)


def looks_like_json(text: Text) -> bool:
    start = text.read(4096)
    named_so = text.request.path.suffix.lower() in (".json", ".jsonl")
    return bool(_OPENING.match(start) or (named_so and start.lstrip().startswith(("/", "`", "#", "{"))))


def parse_json(text: Text) -> Any:
    """Return the file's value, or a list if it has several. Numbers stay as written, since ids are text."""
    mistake = text.request.mistake

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        record = dict(pairs)
        if len(record) < len(pairs) and (lost := [key for key, value in pairs if record[key] != value]):
            raise mistake(f'"{lost[0][:100]}" is a key twice in one object. Give it once, with a list.')
        return record

    decoder = json.JSONDecoder(
        object_pairs_hook=unique, parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False
    )
    content, values, position = text.read(), [], 0
    try:
        while (position := _skip_space(content, position)) < len(content):
            value, position = decoder.raw_decode(content, position)
            values.append(value)
    except json.JSONDecodeError as error:
        advice = "JSON takes double quotes, no comments, and no comma before a closing bracket."
        if content.startswith("`", error.pos):
            advice = "Remove the backticks."
        elif error.pos >= len(content.rstrip()) or error.msg.startswith("Unterminated"):
            advice = "The file seems cut short: download or export it again."
        place = f"line {error.lineno}, column {error.colno}"
        raise mistake(f"not valid JSON: {error.msg.removesuffix(' at')}. {advice}", place) from None
    except RecursionError:
        raise mistake("this JSON is nested too deeply to hold captions.") from None
    return values[0] if len(values) == 1 else values


def _skip_space(content: str, position: int) -> int:
    match = _BETWEEN_VALUES.match(content, position)
    return match.end() if match else position


def is_parquet(request: Request) -> bool:
    try:
        if not request.path.is_file():
            return False
        with request.path.open("rb") as file:
            return file.read(5) == b"PAR1\x15"  # the mark, and the start of the first page's header
    except OSError:
        return False  # reading it as text says why


def read_parquet(request: Request) -> list[dict[str, Any]]:
    """Read the rows as records, without embedded pictures. Hugging Face stores their file names too."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(request.path) as file:
            wanted = {
                position: column.path
                for position, column in enumerate(file.schema)
                if column.physical_type != "BYTE_ARRAY" or column.logical_type.type != "NONE"
            }
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            size = sum(
                group.column(position).total_uncompressed_size for group in groups for position in wanted
            )
            if size > MAX_FILE_BYTES or file.metadata.num_rows > MAX_CAPTIONS:
                raise request.mistake(
                    f"it is over the limit of {MAX_CAPTIONS:,} rows and {MAX_FILE_BYTES >> 20} MB of text. "
                    "Keep only the rows and columns that you need."
                )
            table = file.read(list(wanted.values()))
    except (pyarrow.ArrowException, OSError) as error:
        raise request.mistake(f"this Parquet file is damaged ({error}). Download it again.") from None
    return [{name: _as_written(value) for name, value in row.items()} for row in table.to_pylist()]


def _as_written(value: Any) -> Any:
    """Turn numbers into text, since ids are text, and an embedded picture into its file name."""
    if isinstance(value, list):
        return list(map(_as_written, value))
    if isinstance(value, dict):
        if value.keys() == {"path"}:
            return value["path"]
        return {name: _as_written(each) for name, each in value.items()}
    if isinstance(value, float) and value.is_integer():  # pandas turns a column with a gap into floats
        return str(int(value))
    return None if value is None or value != value else str(value)


def coco(value: Any, request: Request) -> Iterator[Entry] | None:
    """`images` with their file names, and `annotations` that refer to them by number."""
    return _joined(value, request, "images", "id", "annotations", "image_id")


def msrvtt(value: Any, request: Request) -> Iterator[Entry] | None:
    """`videos` with their splits, and `sentences`. The videos' times refer to the uncut originals."""
    return _joined(value, request, "videos", "video_id", "sentences", "video_id")


def records(value: Any, request: Request) -> Iterator[Entry] | None:
    """A list of records, or JSON Lines."""
    if isinstance(value, dict) and len(value) <= _MAX_FIELDS:  # JSON Lines of one line
        scalars = [name for name, each in value.items() if isinstance(each, str)]
        is_record = roles_named(scalars, request) and roles_named(list(value), request) == 2
        value = [value] if is_record and not _wrapped(value, request) else value
    return _entries(value, request) if _is_list_of(value, dict) else None


def rows(value: Any, request: Request) -> Iterator[Entry] | None:
    """A list of ids, or of `[id, caption]` pairs."""
    if _is_list_of(value, str):
        return (Entry(name.strip()) for name in value)
    if _is_list_of(value, list) and all(len(row) == 2 for row in value):
        return _entries([{"id": name, "caption": caption} for name, caption in value], request)
    return None


def wrapped_records(value: Any, request: Request) -> Iterator[Entry] | None:
    """Records under one key, as Karpathy's `images`, or under the names of splits."""
    found = _wrapped(value, request)
    if not found:
        return None
    return (
        entry if entry.split or len(found) == 1 else entry._replace(split=key)
        for key, each in found.items()
        for entry in _entries(each, request)
    )


def columns(value: Any, request: Request) -> Iterator[Entry] | None:
    """Each field with all its values, as pandas writes a table."""
    if not isinstance(value, dict) or len(value) > _MAX_FIELDS or roles_named(list(value), request) < 2:
        return None
    fields = [list(field.values()) if isinstance(field, dict) else field for field in value.values()]
    if not _is_list_of(fields, list) or len(set(map(len, fields))) > 1:
        return None
    return _entries([dict(zip(value, row, strict=True)) for row in zip(*fields, strict=True)], request)


def split_lists(value: Any, request: Request) -> Iterator[Entry] | None:
    """`{"train": [ids], "test": [ids]}`."""
    if not request.ids_only or not isinstance(value, dict) or not {"train", "val", "test"} & value.keys():
        return None
    lists = {split: ids for split, ids in value.items() if _is_list_of(ids, str)}
    return (Entry(name.strip(), split=split) for split, ids in lists.items() for name in ids)


def mapping(value: Any, request: Request) -> Iterator[Entry] | None:
    """An id mapped to its caption, its captions, or a record such as ActivityNet's timed sentences."""
    if not isinstance(value, dict):
        return None
    value = value["database"] if isinstance(value.get("database"), dict) else value
    keyed = [
        (each if isinstance(each, dict) else {"caption": each}) | {_KEY: name} for name, each in value.items()
    ]
    has_own_names = keyed and {"file_name", "filename"} & keyed[0].keys()
    return _entries(
        keyed, request if request.id_column or has_own_names else replace(request, id_column=_KEY)
    )


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, kind) for each in value)


def _lists_of_records(value: Any) -> dict[str, list[Any]]:
    if not isinstance(value, dict) or len(value) > _MAX_FIELDS:
        return {}
    return {key: each for key, each in value.items() if _is_list_of(each, dict)}


def _wrapped(value: Any, request: Request) -> dict[str, list[Any]]:
    needed = 1 if request.ids_only else 2
    return {
        key: each
        for key, each in _lists_of_records(value).items()
        if key in ("images", "videos", "data")
        or (not is_file_name(key) and key != "licenses" and roles_named(list(each[0]), request) >= needed)
    }


def _joined(
    value: Any, request: Request, items: str, key: str, captions: str, reference: str
) -> Iterator[Entry] | None:
    lists = _lists_of_records(value)
    if items not in lists or key not in lists[items][0]:
        return None
    if not request.ids_only and reference not in lists.get(captions, [{}])[0]:
        return None
    own_name = "file_name" if "file_name" in lists[items][0] else None
    about_items = replace(request, ids_only=True, id_column=request.id_column or own_name)
    mentions = _entries(lists[items], about_items)
    if request.ids_only:
        return mentions
    known = {str(record.get(key)): entry for entry, record in zip(mentions, lists[items], strict=True)}

    def joined() -> Iterator[Entry]:
        for entry in _entries(lists[captions], replace(request, id_column=reference, split_column=None)):
            item = known.get(entry.id, entry)
            yield Entry(item.id, entry.text, item.split, entry.span)

    return joined()


def _entries(each: list[dict[Any, Any]], request: Request) -> Iterator[Entry]:
    sample = each[:_SAMPLE_RECORDS]
    names = list(dict.fromkeys(name for record in sample for name in record))
    cells = [[str(record.get(name) or "")[:300] for name in names] for record in sample]
    chosen = choose_columns(names, cells, request)
    id_name, caption_names = names[chosen.id], [names[at] for at in chosen.captions]
    split_name = None if chosen.split is None else names[chosen.split]
    span_name = next((name for name in _SPAN_FIELDS if name in names and caption_names), None)
    for number, record in enumerate(each, start=1):
        place = f"record {number}"
        if not isinstance(name := record.get(id_name), str):
            raise request.mistake(f"{reprlib.repr(record)} has no `{id_name}`. Give it one.", place)
        name, split = name.strip(), str(record.get(split_name) or "").strip()
        captions = [pair for field in caption_names for pair in _captions(record.get(field), request, place)]
        if chosen.times:
            start, end = (record.get(names[at]) for at in chosen.times)
            span = request.span(start, end, place)
            captions = [(text, span) for text, _ in captions]
        elif span_name and isinstance(times := record.get(span_name), list) and times and request.timed:
            spans = _spans(times, len(captions), request, f"{place} ({name})")
            captions = [(text, span) for (text, _), span in zip(captions, spans, strict=True)]
        for text, span in captions or [("", None)]:
            yield Entry(name, text, split, span)


def _captions(value: Any, request: Request, place: str) -> list[tuple[str, Span | None]]:
    """Read the captions in a field: a text, a list of texts, or a list of records that each hold one."""
    if isinstance(value, str):
        return [(value.strip(), None)]
    found = []
    for each in value if isinstance(value, list) else [value]:
        text, span = each, None
        if isinstance(each, dict):
            text = each.get(_caption_field(tuple(each)), each)
            times = each.get("segment") or [each.get("start"), each.get("end")]
            [span] = _spans([times], 1, request, place)
        elif _is_list_of(each, str):
            text = " ".join(map(str, each))  # a caption already split into words
        if not isinstance(text, str | None):
            raise request.mistake(
                f"{reprlib.repr(each)} is not a caption. Set `{request.section}.caption_column`.",
                place,
            )
        found.append(((text or "").strip(), span))
    return found


def _spans(times: list[Any], count: int, request: Request, place: str) -> list[Span | None]:
    pairs = times if _is_list_of(times, list) else [times] * count
    if len(pairs) != count or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise request.mistake(
            f"give one [start, end] for each of its {count} sentences, "
            f"or set `{request.section}.timed: false` to ignore times.",
            place,
        )
    return [request.span(start, end, place) for start, end in pairs]
