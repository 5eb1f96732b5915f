"""The captions typed on the search page: a CSV beside the config, which the user may also edit.

A change is appended to a log before the CSV is replaced, and the CSV's header counts the changes that it
holds. So after a crash, or when a spreadsheet saves a copy that it opened earlier, the later changes are
applied again, while a row that the user deleted stays deleted.
"""

import os
import re
import shutil
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import orjson
from filelock import FileLock

from acp_retrieval.errors import UserError
from acp_retrieval.features.files import atomic_path
from acp_retrieval.pipeline.captions.columns import choose_columns, roles_named
from acp_retrieval.pipeline.captions.entries import MAX_CAPTION_CHARACTERS, Request, Text
from acp_retrieval.pipeline.captions.tables import DELIMITERS, split_rows
from acp_retrieval.pipeline.cells import csv_bytes, unescape
from acp_retrieval.pipeline.plan import Plan

_REVISION = re.compile(r"revision (\d{1,18})", re.IGNORECASE)


@dataclass
class Sheet:
    """`revision` is how many logged changes the file held when it was written, if its header says."""

    names: list[str] = field(default_factory=lambda: ["id", "caption"])
    rows: list[list[str]] = field(default_factory=list)
    id_at: int = 0
    caption_at: int = 1
    delimiter: str = ","
    revision: int | None = None

    def captions(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for row in self.rows:
            if row[self.caption_at]:
                found[row[self.id_at]].append(row[self.caption_at])
        return dict(found)

    def change(self, name: str, text: str, replaces: str) -> None:
        """Put `text` in place of the item's caption `replaces`, or else beside its others."""
        own = [row for row in self.rows if row[self.id_at] == name]
        texts = [row[self.caption_at] for row in own]
        if text and text not in texts:
            row = own[texts.index(replaces)] if replaces in texts else self._new_row(name)
            row[self.caption_at] = text
        elif replaces != text and replaces in texts:
            self.rows.remove(own[texts.index(replaces)])

    def as_bytes(self) -> bytes:
        return csv_bytes([[*self.names, f"revision {self.revision}"], *self.rows], self.delimiter)

    def _new_row(self, name: str) -> list[str]:
        self.rows.append([name if at == self.id_at else "" for at in range(len(self.names))])
        return self.rows[-1]


def read_sheet(path: Path) -> Sheet:
    request = Request(path, "target")
    text = Text(request)
    if not path.exists() or not text.head:
        return Sheet()
    line, delimiter, header = _header(text)
    stamps = {at: match for at, name in enumerate(header) if (match := _REVISION.fullmatch(name.strip()))}
    names = [unescape(name) for at, name in enumerate(header) if at not in stamps]
    columns = choose_columns(names, [], request)
    sheet = Sheet(names, [], columns.id, columns.captions[0], delimiter)
    sheet.revision = min((int(match[1]) for match in stamps.values()), default=None)
    for _, cells in split_rows((pair for pair in text.lines() if pair[0] > line), delimiter):
        cells += [""] * (len(header) - len(cells))
        # What stands under the revision or beyond the header came from a comma typed in the caption.
        spilt = [at for at in range(len(cells)) if at in stamps or at >= len(header)]
        row = [cell for at, cell in enumerate(cells) if at not in spilt]
        row[sheet.caption_at] += "".join(delimiter + cells[at] for at in spilt if cells[at].strip())
        sheet.rows.append([unescape(cell.strip()) for cell in row])
    return sheet


def _header(text: Text) -> tuple[int, str, list[str]]:
    """The first line that names an id and a caption: its number, its delimiter and its cells."""
    for pair in text.head:
        for delimiter in DELIMITERS:
            for number, cells in split_rows([pair], delimiter):
                if len(cells) > 1 and roles_named(cells, text.request) == 2:
                    return number, delimiter, cells
    raise text.request.mistake("it has lost its header. Put `id,caption` back as the first line.")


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
