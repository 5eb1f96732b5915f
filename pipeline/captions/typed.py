"""The captions typed on the search page: a CSV beside the config, which the user may also edit.

A change is appended to a log before the CSV is replaced, and the CSV's header counts the changes that it
holds. So after a crash, or when a spreadsheet saves a copy that it opened earlier, the later changes are
applied again, while a row that the user deleted stays deleted.
"""

import os
import re
import shutil
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import orjson

from acp_retrieval.errors import UserError
from acp_retrieval.features.files import atomic_path
from acp_retrieval.pipeline.captions.columns import choose_columns, roles_named
from acp_retrieval.pipeline.captions.entries import MAX_CAPTION_CHARACTERS, Entry, Request, Text
from acp_retrieval.pipeline.captions.tables import find_header
from acp_retrieval.pipeline.cells import csv_bytes, unescape
from acp_retrieval.pipeline.plan import Plan

LOG_FORMAT = 2
COLUMNS = ["id", "caption"]

_REVISION = re.compile(r"revision (\d{1,18})", re.IGNORECASE)
_LINE_BREAKS = dict.fromkeys([*range(32), 0x85, 0x2028, 0x2029, 0xFEFF], " ")


class Change(NamedTuple):
    """One line of the log."""

    revision: int
    id: str
    text: str
    replaces: str
    plain_since: int | None = None  # see `Sheet`
    format_version: int = 1


@dataclass
class Sheet:
    """A CSV of captions with all its cells, so that writing it back loses nothing."""

    names: list[str] = field(default_factory=COLUMNS.copy)
    rows: list[list[str]] = field(default_factory=list)
    id_at: int = 0
    captions_at: list[int] = field(default_factory=lambda: [1])
    delimiter: str = ","
    titles: list[list[str]] = field(default_factory=list)
    revision: int | None = None  # how many logged changes it holds, if its header says
    # The revision at which the file last had a header without one. An editor may still have that copy open.
    plain_since: int | None = None
    typed_ids: set[str] = field(default_factory=set)  # the ids that the page wrote, which are exact

    def entries(self) -> list[Entry]:
        return [Entry(row[self.id_at], row[at]) for row in self.rows for at in self.captions_at if row[at]]

    def apply(self, name: str, text: str, replaces: str) -> None:
        """Put `text` in place of the id's caption `replaces`, or else beside its others."""
        cells = [(row, at) for row in self.rows if row[self.id_at] == name for at in self.captions_at]
        is_new = text and all(row[at] != text for row, at in cells)
        for row, at in cells:
            if replaces and row[at] == replaces != text:
                row[at], is_new = text if is_new else "", False
                if sum(map(bool, row)) == 1:
                    self.rows.remove(row)
        if is_new:
            new = {self.id_at: name, self.captions_at[0]: text}
            self.rows.append([new.get(at, "") for at in range(len(self.names))])


def read_sheet(path: Path) -> Sheet | None:
    """Read a CSV of captions. Return None if the file is missing or empty."""
    request = Request(path, "target")
    text = Text(request)
    if not path.exists() or not text.head:
        return None
    table = find_header(text)
    if not table or roles_named(table.names, request) < 2:
        raise request.mistake("it has lost its header. Put `id,caption` back as the first line.")
    header, delimiter = table.names, table.delimiter
    stamps = {at: match for at, name in enumerate(header) if (match := _REVISION.fullmatch(name.strip()))}
    names = [unescape(name) for at, name in enumerate(header) if at not in stamps]
    columns = choose_columns(names, [], request)
    titles = [list(map(unescape, cells)) for cells in table.titles()]
    revision = min((int(match[1]) for match in stamps.values()), default=None)
    sheet = Sheet(names, [], columns.id, columns.captions, delimiter, titles, revision)
    for _, cells in table.rows(text):
        cells += [""] * (len(header) - len(cells))
        # What stands under the revision or beyond the header came from a comma typed in the caption.
        spilt = [at for at in range(len(cells)) if at in stamps or at >= len(header)]
        row = [cell for at, cell in enumerate(cells) if at not in spilt]
        last = max((at for at in columns.captions if row[at].strip()), default=columns.captions[0])
        row[last] = delimiter.join(filter(str.strip, [row[last], *(cells[at] for at in spilt)]))
        sheet.rows.append(
            [unescape(cell.rstrip() if at == columns.id else cell.strip()) for at, cell in enumerate(row)]
        )
    return sheet


def read_typed(plan: Plan) -> Sheet:
    """Read the page's file, and apply the logged changes that it lacks. A deleted file stays empty."""
    changes, found = list(_read_log(plan.typed_log)), read_sheet(plan.typed_captions)
    latest = max((change.revision for change in changes), default=0)
    sheet = found or Sheet(revision=latest)
    if found and changes:
        sheet.plain_since = changes[-1].plain_since
    if sheet.revision is None:
        since = latest if sheet.plain_since is None else sheet.plain_since
        sheet.revision = sheet.plain_since = _last_change_held(sheet, changes, since)
    for change in changes:
        if change.revision > sheet.revision:
            sheet.apply(change.id, change.text, change.replaces)
    sheet.revision = max(sheet.revision, latest)
    sheet.typed_ids = {change.id for change in changes}
    return sheet


def write_change(plan: Plan, sheet: Sheet, name: str, text: str, replaces: str) -> None:
    """Log a change, apply it to the sheet from `read_typed`, and write that. The caller holds the lock."""
    sheet.revision = (sheet.revision or 0) + 1
    change = Change(sheet.revision, name, text, replaces, sheet.plain_since, LOG_FORMAT)
    with plan.typed_log.open("ab") as log:
        log.write(b"\n" + orjson.dumps(list(change)))  # the break comes first, to end a line cut short
        log.flush()
        os.fsync(log.fileno())
    sheet.apply(name, text, replaces)
    rows = [*sheet.titles, [*sheet.names, f"revision {sheet.revision}"], *sheet.rows]
    _replace(plan.typed_captions.resolve(), csv_bytes(rows, sheet.delimiter))


def one_line(text: str) -> str:
    """Return a typed caption as it is stored."""
    if len(text) > MAX_CAPTION_CHARACTERS:
        raise UserError(
            f"A caption can have {MAX_CAPTION_CHARACTERS:,} characters, and this one has {len(text):,}."
        )
    storable = text.translate(_LINE_BREAKS).encode(errors="ignore").decode()
    return unicodedata.normalize("NFC", storable).strip()


def _last_change_held(sheet: Sheet, changes: list[Change], revision: int) -> int:
    """Return the last change after `revision` whose new caption is in the sheet, or else `revision`."""
    captions = set(sheet.entries())
    for change in changes:
        if change.revision > revision:
            if Entry(change.id, change.text) in captions:
                revision = change.revision
            captions.discard(Entry(change.id, change.replaces))  # typing it again later proves nothing
    return revision


def _read_log(log: Path) -> Iterator[Change]:
    for line in log.read_bytes().splitlines() if log.exists() else ():
        with suppress(ValueError, TypeError):  # a line that a crash cut short
            change = Change(*orjson.loads(line)[: len(Change._fields)])
            if change.format_version > LOG_FORMAT:
                raise UserError(f"{log} was written by a newer acp-retrieval. Upgrade to read it.")
            yield change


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
