"""The captions typed on the search page: a CSV beside the config, which the user may also edit.

A change is appended to a log before the CSV is replaced, and the CSV's header counts the changes that it
holds. So after a crash, or when a spreadsheet saves a copy that it opened earlier, the later changes are
applied again, while a row that the user deleted stays deleted.
"""

import os
import shutil
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import orjson
from filelock import FileLock

from acp_retrieval.features.errors import UserError
from acp_retrieval.features.files import atomic_path
from acp_retrieval.pipeline.catalogue.captions.text import MAX_CAPTION_CHARACTERS
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.teaching.sheet import Sheet, read_sheet

_LINE_BREAKS = dict.fromkeys([*range(32), 0x85, 0x2028, 0x2029, 0xFEFF], " ")


class _Change(NamedTuple):
    revision: int
    id: str
    text: str
    replaces: str


def read_captions(plan: Plan) -> dict[str, list[str]]:
    """Each captioned item's captions, by its id."""
    return _current(plan).captions()


def save_caption(plan: Plan, name: str, text: str, replaces: str = "") -> list[str]:
    """Give the item `name` a caption, and return all that it then has. They are on disk by then.

    `replaces` is the caption that the user edited, so that one which they never saw is kept beside the new
    one. An empty `text` deletes it.
    """
    path, text = plan.typed_captions, _one_line(text)
    try:
        with FileLock(plan.typed_log.with_suffix(".lock")):
            sheet = _current(plan)
            sheet.revision = (sheet.revision or 0) + 1
            _append(plan.typed_log, _Change(sheet.revision, name, text, replaces))
            sheet.change(name, text, replaces)
            _replace(path.resolve(), sheet.as_bytes())
    except OSError as error:
        raise UserError(f"The caption could not be saved to {path}: {error.strerror}.") from None
    return sheet.captions().get(name, [])


def _current(plan: Plan) -> Sheet:
    """The file with any changes that it lacks. Without a revision, or a file, it is as the user wants it."""
    sheet = read_sheet(plan.typed_captions)
    changes = list(_logged(plan.typed_log))
    for change in changes:
        if sheet.revision is not None and change.revision > sheet.revision:
            sheet.change(change.id, change.text, change.replaces)
    sheet.revision = max([sheet.revision or 0, *(change.revision for change in changes)])
    return sheet


def _one_line(text: str) -> str:
    if len(text) > MAX_CAPTION_CHARACTERS:
        raise UserError(
            f"A caption can have {MAX_CAPTION_CHARACTERS:,} characters, and this one has {len(text):,}."
        )
    storable = text.translate(_LINE_BREAKS).encode(errors="ignore").decode()
    return unicodedata.normalize("NFC", storable).strip()


def _logged(log: Path) -> Iterator[_Change]:
    for line in log.read_bytes().splitlines() if log.exists() else ():
        with suppress(ValueError, TypeError):  # a line that a crash cut short
            yield _Change(*orjson.loads(line))


def _append(log: Path, change: _Change) -> None:
    with log.open("ab") as file:
        file.write(b"\n" + orjson.dumps(list(change)))  # the break comes first, to end a line cut short
        file.flush()
        os.fsync(file.fileno())


def _replace(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)
        if path.exists():
            shutil.copymode(path, partial)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
