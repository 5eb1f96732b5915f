"""Which column of a table, or field of a record, holds what."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from acp_retrieval.features.decoding.formats import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from acp_retrieval.pipeline.captions.entries import Request
from acp_retrieval.pipeline.config.messages import listed

MEDIA_SUFFIX = "|".join(re.escape(suffix) for suffix in sorted(IMAGE_SUFFIXES | VIDEO_SUFFIXES))
_FILE_NAME = re.compile(rf"({MEDIA_SUFFIX})(#\d+|#t=.*)?\s*$", re.IGNORECASE)

# Patterns over simplified names, the surest first. Two columns that fit one pattern cannot be told apart.
_MEDIUM = "(image|img|photo|picture|video|vid|clip|gif|media|file)"
_ID = (f"{_MEDIUM}s?(file)?(name|path)?|path", f"{_MEDIUM}id")
_VAGUE_ID = (f"{_MEDIUM}?url", "id", "name|key")
_CAPTION = (
    r"(caption|text|sentence|comment|description)s?\d*",
    r"\w*(caption|sentence|description)(?!\w*(id|ids|number|index|count|length)$)\w*|encap|raw|annotations",
    "title|alt|alttext|prompt|query|desc",
)
_CAPTION_WORDS = "cap|text|sentence|comment|desc|raw|annot|title|alt|prompt|query"  # what `_CAPTION` needs
_SPLIT = ("split|subset|partition",)
_START = ("(start|begin)(time|s|sec|secs|seconds)?",)
_END = ("(end|stop)(time|s|sec|secs|seconds)?",)


class Columns(NamedTuple):
    """The position of each column that is read."""

    id: int
    captions: list[int]
    split: int | None
    times: tuple[int, int] | None


def simplified(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def is_file_name(value: str) -> bool:
    return _FILE_NAME.search(value) is not None


def mostly(answers: list[bool]) -> bool:
    return 2 * sum(answers) > len(answers)


def roles_named(names: Sequence[str], request: Request) -> int:
    """Count 1 if `names` has an id column, and 1 if it has a caption column. At 2 they are a header."""
    present = set(map(simplified, names))
    has_id = (request.id_column and simplified(request.id_column) in present) or _fitting(
        names, _ID + _VAGUE_ID
    )
    has_caption = present & set(map(simplified, request.caption_column)) or _fitting(names, _CAPTION)
    return bool(has_id) + bool(has_caption)


def caption_words(request: Request) -> re.Pattern[str]:
    """A pattern that occurs in any line, in lower case, that names a column of captions."""
    return re.compile(
        "|".join([_CAPTION_WORDS, *(re.escape(name.lower()) for name in request.caption_column)])
    )


def caption_field(names: Sequence[str]) -> str | None:
    """The field that holds the text, in a record that is itself one caption."""
    return next((names[position] for position in _fitting(names, _CAPTION)), None)


def choose_columns(names: Sequence[str], sample: Sequence[Sequence[str]], request: Request) -> Columns:
    """Choose by the config, else by the `names` (blank without a header), else by the `sample` of rows."""
    values = [[row[at] for row in sample if at < len(row) and row[at].strip()] for at in range(len(names))]
    filled = [at for at, column in enumerate(values) if column]

    def label(at: int) -> str:
        return names[at].strip() or f"{at + 1} ({values[at][0].strip()[:30] if values[at] else 'empty'})"

    def given(key: str, name: str | None) -> list[int]:
        if name is None:
            return []
        found = [at for at, other in enumerate(names) if other.strip() == name] or [
            at for at, other in enumerate(names) if simplified(other) == simplified(name) != ""
        ]
        if not found and name.isdecimal() and 1 <= int(name) <= len(names):
            return [int(name) - 1]
        if not found:
            raise request.mistake(
                f"there is no column `{name}` for `{request.section}.{key}`. "
                f"The columns are {listed(map(label, range(len(names))), 20)}."
            )
        return found

    def require_one(key: str, role: str, found: list[int], several: bool = False) -> list[int]:
        if len(found) == 1 or (found and several):
            return found
        raise request.mistake(
            f"cannot tell which column holds the {role}: {listed(map(label, found or filled), 20)}. "
            f"Name it, or give its number, as `{request.section}.{key}`."
        )

    captions = [at for name in request.caption_column for at in given("caption_column", name)]
    named_captions = captions or _fitting(names, _CAPTION)
    others = [at for at in filled if at not in named_captions]
    ids = (
        given("id_column", request.id_column)
        or _fitting(names, _ID)
        or [at for at in others if mostly([is_file_name(v) and "://" not in v for v in values[at]])]
        or _fitting(names, _VAGUE_ID)
        or (others if len(others) == 1 else [])
        or ([] if any(names) else [at for at in others if not _is_prose(values[at])][:1])
    )
    [id_at] = require_one("id_column", "file names or ids", _fullest(ids, values))

    if request.ids_only:
        captions = []
    elif not captions:
        others = [at for at in filled if at != id_at]
        found = [at for at in named_captions if at != id_at] or others
        if not any(names) and len(found) > 1:
            found = [at for at in found if _is_prose(values[at])]
        if not found and not others:
            raise request.mistake(
                f"it has ids but no captions. Add a `caption` column beside {label(id_at)}."
            )
        if not _numbered([names[at] for at in found]):  # those may be filled only below the sample
            found = [at for at in found if at in filled] or found
        captions = require_one("caption_column", "captions", found, _numbered([names[at] for at in found]))

    split = given("split_column", request.split_column) or _fitting(names, _SPLIT)
    start = given("start_column", request.start_column) or _fitting(names, _START)
    end = given("end_column", request.end_column) or _fitting(names, _END)
    times = None
    if start and end and request.timed and not request.ids_only:
        times = (
            require_one("start_column", "start times", start)[0],
            require_one("end_column", "end times", end)[0],
        )
    return Columns(id_at, captions, split[0] if split else None, times)


def _fitting(names: Sequence[str], patterns: Sequence[str]) -> list[int]:
    simple = [simplified(name[:100]) for name in names]
    for pattern in patterns:
        if found := [at for at, name in enumerate(simple) if re.fullmatch(pattern, name)]:
            return found
    return []


def _fullest(ids: list[int], values: list[list[str]]) -> list[int]:
    """Keep the id columns that hold file names, and only the longest if the others are its endings."""
    ids = [at for at in ids if mostly(list(map(is_file_name, values[at])))] or ids
    for at in ids:
        others = [values[other] for other in ids]
        if all(
            len(each) == len(values[at]) and all(map(str.endswith, values[at], each, strict=True))
            for each in others
        ):
            return [at]
    return ids


def _numbered(names: list[str]) -> bool:
    """Whether the names run caption_1, caption_2 and so on, in which case all are read."""
    stems = {simplified(name).rstrip("0123456789") for name in names}
    return len(stems) == 1 and len(set(names)) == len(names) and bool(_fitting(names, _CAPTION))


def _is_prose(values: list[str]) -> bool:
    return mostly([len(value.split()) > 1 and not is_file_name(value) for value in values])
