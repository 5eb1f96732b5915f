"""The CSV of typed captions as a table that can be changed and written back, with the user's edits kept."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from acp_retrieval.pipeline.catalogue.captions.columns import choose_columns, roles_named
from acp_retrieval.pipeline.catalogue.captions.delimited import DELIMITERS, split_rows
from acp_retrieval.pipeline.catalogue.captions.entries import Request
from acp_retrieval.pipeline.catalogue.captions.text import Text
from acp_retrieval.pipeline.cells import csv_bytes, unescape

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
