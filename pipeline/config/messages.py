"""Pydantic's complaints about a config, reworded to name the file, the key and the fix."""

import reprlib
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import islice
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from acp_retrieval.errors import did_you_mean
from acp_retrieval.pipeline.config.file import Document, Key

MAX_PROBLEMS = 8


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `word`, or else all of them."""
    choices = list(choices)
    return did_you_mean(word, choices).strip() or f"The choices are {listed(choices, 20)}."


def listed(names: Iterable[str], most: int = 3) -> str:
    """The first few names, for a message."""
    shown = [name if len(name) <= 120 else f"{name[:120]}..." for name in islice(names, most + 1)]
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most))


def explain(error: ValidationError, schema: type[BaseModel], document: Document) -> str:
    problems = error.errors()
    # A misspelt key also shows up as a missing one, which would only distract.
    unknown = [problem for problem in problems if problem["type"] == "extra_forbidden"]
    keys = list(_keys(schema, ()))
    lines: dict[Key, str] = {}
    for problem in unknown or problems:
        key = _written_key(problem, document)
        lines.setdefault(key, f"{document.place(key)}: {_describe(problem, key, keys)}")
    return "\n".join(list(lines.values())[:MAX_PROBLEMS])


def _written_key(problem: ErrorDetails, document: Document) -> Key:
    """The problem's key, with the number of a section in a list but without pydantic's other additions."""
    key: Key = ()
    for part in problem["loc"]:
        if isinstance(part, str):
            key = (*key, part)
        elif (*key, str(part + 1)) in document.places:
            key = (*key, str(part + 1))
    while key and problem["type"] != "missing" and key not in document.places:
        key = key[:-1]
    return key


def _describe(problem: ErrorDetails, key: Key, keys: list[Key]) -> str:
    name, key = ".".join(key), tuple(part for part in key[:-1] if not part.isdecimal()) + key[-1:]
    given = reprlib.repr(problem["input"])
    match problem["type"]:
        case "extra_forbidden":
            return f"unknown key `{name}`. {_nearest_key(key, keys)}"
        case "missing":
            return f"`{name}` is missing. Add it."
        case "value_error":
            reason = problem["msg"].removeprefix("Value error, ")
            return f"`{name}`: {reason}" if name else reason
        case "model_type" | "dict_type":
            return f"`{name}` should hold `key: value` lines ({', '.join(_under(key, keys))}), not {given}."
        case "literal_error":
            choices = [
                choice.strip("' ") for choice in problem["ctx"]["expected"].replace(" or ", ",").split(",")
            ]
            return f"`{name}` cannot be {given}. {suggest(str(problem['input']), choices)}"
    return f"`{name}` cannot be {given}. {problem['msg']}."


def _nearest_key(key: Key, keys: list[Key]) -> str:
    siblings = _under(key[:-1], keys)
    elsewhere = [f"`{'.'.join(other)}`" for other in keys if other[-1] == key[-1].rpartition(".")[2]]
    if elsewhere and not get_close_matches(key[-1], siblings, cutoff=0.8):
        return f"Did you mean {' or '.join(elsewhere[:3])}? Indent a key under its section."
    return suggest(key[-1], siblings)


def _under(section: Key, keys: list[Key]) -> list[str]:
    return [
        key[-1]
        for key in keys
        if len(key) == len(section) + 1 and all(a in (b, "NAME") for a, b in zip(key, section, strict=False))
    ] or ["by name"]


def _keys(annotation: Any, section: Key) -> Iterator[Key]:
    """Every key that a schema accepts, with NAME for a name of the user's choosing."""
    if get_origin(annotation) is dict:
        yield from _keys(get_args(annotation)[1], (*section, "NAME"))
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            if not field.exclude:
                yield (*section, name)
                yield from _keys(field.annotation, (*section, name))
    else:
        for argument in get_args(annotation):
            yield from _keys(argument, section)
