"""Finding the file that an id means, when it may lack the extension or the folder, or have others."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from acp_retrieval.features.errors import UserError
from acp_retrieval.pipeline.catalogue.files.listing import MEDIA_SUFFIXES
from acp_retrieval.pipeline.config.messages import listed

_URL = re.compile(r"https?://[^/]*/([^?#]*)", re.IGNORECASE)
_CAPTION_NUMBER = re.compile(r"#\d+$")
_DOT_FOLDERS = re.compile(r"(?:^|/)(?:\.{0,2}/)+")


class Names:
    """The names of a collection's files, or of its rows of features."""

    def __init__(self, names: Sequence[str], root: Path | None) -> None:
        self.names = names
        self._root = f"/{_plain(root.as_posix())}/" if root else ""

    def match(
        self, ids: Iterable[str], origin: object, fix: str, prefer: Container[int] = ()
    ) -> dict[str, int]:
        """The row of each id that has one. `origin` and `fix` word the error for an id that fits two.

        A guess, which ignores the id's folder or extension, yields to an id that names the same file
        outright: `train/1.jpg` must not caption `val/1.jpg`.
        """
        rows: dict[str, int] = {}
        guesses: dict[int, dict[str, str]] = defaultdict(dict)  # row -> id -> what was ignored
        for name in dict.fromkeys(ids):
            if (row := self._exact.get(name)) is not None:
                rows[name] = row
                continue
            found, ignored = self._candidates(name)
            if len(found) > 1:
                found = [row for row in found if row in prefer] or found
            if len(found) > 1:
                files = listed(self.names[row] for row in found)
                raise UserError(
                    f"{origin}: `{name}` fits {len(found)} files: {files}. "
                    f"Write the id with its folder and extension, or {fix}."
                )
            if found and ignored:
                guesses[found[0]][name] = ignored
            elif found:
                rows[name] = found[0]
        named = set(rows.values()) if guesses else set()
        for row, claims in guesses.items():
            if row in named:
                continue
            if len(set(claims.values())) > 1:
                raise UserError(
                    f"{origin}: {listed(claims)} all fit `{self.names[row]}`. Keep the ids of one, or {fix}."
                )
            rows.update(dict.fromkeys(claims, row))
        return rows

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.names)}

    @cached_property
    def _index(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        """Rows by whole path, and by each shorter ending of it, all without extension."""
        whole, endings = defaultdict(list), defaultdict(list)
        for row, name in enumerate(self.names):
            stem = _split_suffix(_plain(name))[0]
            whole[stem].append(row)
            while stem := stem.partition("/")[2]:
                endings[stem].append(row)
        return whole, endings

    def _candidates(self, name: str) -> tuple[list[int], str]:
        """The rows that fit an id best, and the part of it that had to be ignored."""
        whole, endings = self._index
        url = _URL.match(name)
        written = unquote(url[1]) if url else name
        stem, suffix = _split_suffix(_plain(written))
        if stem not in whole and stem not in endings:
            written = _CAPTION_NUMBER.sub("", written)
            stem, suffix = _split_suffix(_plain(written))
        found, folder = whole.get(stem, []), ""
        if not any(self._has_suffix(row, suffix) for row in found):
            deeper = endings.get(stem, [])
            found = deeper if any(self._has_suffix(row, suffix) for row in deeper) else found or deeper
        while not found and "/" in stem:
            first, _, stem = stem.partition("/")
            folder += f"{first}/"
            found = whole.get(stem) or (endings.get(stem, []) if url else [])
        ignored = "" if url or not folder or self._root.endswith(f"/{folder}") else folder
        if same_kind := [row for row in found if self._has_suffix(row, suffix)]:
            found = same_kind
        else:
            ignored += suffix
        if len(found) > 1:  # files that differ only in letter case
            found = [row for row in found if written.rpartition("/")[2] in self.names[row]] or found
        return found, ignored

    def _has_suffix(self, row: int, suffix: str) -> bool:
        return not suffix or _split_suffix(self.names[row].lower())[1] in (suffix, "")


def _plain(name: str) -> str:
    """One spelling for what differs between systems: accents, letter case and separators."""
    name = unicodedata.normalize("NFC", name).lower().replace("\\", "/")
    return _DOT_FOLDERS.sub("/", name).lstrip("/") if "/" in name else name


def _split_suffix(name: str) -> tuple[str, str]:
    dot = name.rfind(".")
    return (name[:dot], name[dot:]) if name[dot:] in MEDIA_SUFFIXES else (name, "")
