"""Layouts of JSON. Each function gives None for a value of another kind."""

import reprlib
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from acp_retrieval.pipeline.catalogue.captions.columns import (
    caption_field,
    choose_columns,
    is_file_name,
    roles_named,
)
from acp_retrieval.pipeline.catalogue.captions.entries import Entry, Request, Span

_SAMPLE_RECORDS = 50
_MAX_FIELDS = 50  # an object with more keys is a mapping of ids
_SPAN_FIELDS = ("timestamps", "timestamp", "segment")
_KEY = "(key)"  # the field under which a mapping's key joins its record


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
    """From a text, a list of texts, or a list of records that each hold one."""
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


_caption_field = lru_cache(64)(caption_field)


def _spans(times: list[Any], count: int, request: Request, place: str) -> list[Span | None]:
    pairs = times if _is_list_of(times, list) else [times] * count
    if len(pairs) != count or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise request.mistake(
            f"give one [start, end] for each of its {count} sentences, "
            f"or set `{request.section}.timed: false` to ignore times.",
            place,
        )
    return [request.span(start, end, place) for start, end in pairs]
