"""JSON and JSON Lines as one Python value."""

import json
import re
from typing import Any

from acp_retrieval.pipeline.catalogue.captions.text import Text

_OPENING = re.compile(r"""\s*(\{\s*["'}/]|\[\s*[\[\]{"'/]|\[\s*\d+\s*,)""")
_BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")


def looks_like_json(text: Text) -> bool:
    start = text.read(4096)
    named_so = text.request.path.suffix.lower() in (".json", ".jsonl")
    return bool(_OPENING.match(start) or (named_so and start.lstrip().startswith(("/", "`", "#", "{"))))


def parse_json(text: Text) -> Any:
    """The file's value, or a list of them if it has several. Numbers stay as written, since ids are text."""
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
