"""What a caption reader is asked for, the text that it reads, and the entries that it yields."""

import math
import reprlib
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from acp_retrieval.errors import UserError

MAX_FILE_BYTES = 512 << 20
MAX_CAPTIONS = 10_000_000
MAX_CAPTION_CHARACTERS = 20_000
MAX_LINE_CHARACTERS = 1 << 20  # JSON is not read by the line, and is exempt

_HEAD_LINES = 50
_TO_SPACES = dict.fromkeys({*range(32), *map(ord, "\xa0\u202f\ufeff")} - {ord("\t"), ord("\n")}, " ")

Span = tuple[float, float]  # start and end, in seconds


class Entry(NamedTuple):
    """One caption and its id. The text is empty where a file only lists the id."""

    id: str
    text: str = ""
    split: str = ""
    span: Span | None = None


@dataclass(frozen=True)
class Request:
    """A file to read, and the config's keys under `section` that say how."""

    path: Path
    section: str
    ids_only: bool = False
    id_column: str | None = None
    caption_column: tuple[str, ...] = ()
    split_column: str | None = None
    start_column: str | None = None
    end_column: str | None = None
    timed: bool = True
    padded_ids: bool = False  # keep the spaces before an id in a table, since a file's name may have them

    def mistake(self, message: str, place: str = "") -> UserError:
        return UserError(f"{self.path}{place and ', '}{place}: {message}")

    def span(self, start: object, end: object, place: str) -> Span | None:
        """Parse two times, in seconds or as H:M:S. Two blanks mean the whole video."""
        if not self.timed or (start in ("", None) and end in ("", None)):
            return None
        try:
            return _seconds(start), _seconds(end)
        except ValueError:
            raise self.mistake(
                f"{reprlib.repr(start)} and {reprlib.repr(end)} are not a start and an end, in seconds or as "
                f"H:M:S. Correct them, or set `{self.section}.timed: false` to ignore times.",
                place,
            ) from None


class Text:
    """A text file. Its lines are streamed, so that a wrong file is refused before much is in memory."""

    def __init__(self, request: Request, once: bool = False) -> None:
        self.request = request
        self._once = once  # a file that is read only once may be a pipe

    def read(self, characters: int = -1) -> str:
        with self._open() as file:
            return file.read(characters)

    def __iter__(self) -> Iterator[tuple[int, str]]:
        """Yield each line's number and text, from the start of the file."""
        with self._open() as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS), ""), start=1):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise self.request.mistake(
                        f"this line is over {MAX_LINE_CHARACTERS:,} characters, and the limit for a caption "
                        f"is {MAX_CAPTION_CHARACTERS:,}. Put each caption on a line of its own.",
                        f"line {number}",
                    )
                if not line.startswith("```"):
                    yield number, line.rstrip("\n")

    @cached_property
    def head(self) -> list[tuple[int, str]]:
        """The first lines that are not blank: enough to recognise a layout."""
        head = list(islice((pair for pair in self if pair[1].strip()), _HEAD_LINES))
        if head and head[0][1].count("\0") > 1:
            raise self.request.mistake("this is not UTF-8 text. Save it as UTF-8 CSV or JSON.")
        return head

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        path, mistake = self.request.path, self.request.mistake
        try:
            if (size := path.stat().st_size) > MAX_FILE_BYTES:
                raise mistake(
                    f"it holds {size >> 20:,} MB, over the limit of {MAX_FILE_BYTES >> 20} MB for a caption "
                    "file. Keep only the rows and columns that you need."
                )
            if not (self._once or path.is_file()):
                raise mistake("this is not an ordinary file. Save the text to a file and name that.")
            with path.open(encoding="utf-8-sig") as file:
                yield file
        except UnicodeDecodeError as error:
            near = error.object[max(0, error.start - 30) : error.end].splitlines()[-1]
            raise mistake(
                f"this is not UTF-8 text (at {near!r}). Save it as UTF-8; in Excel, choose CSV UTF-8."
            ) from None
        except OSError as error:
            raise mistake(f"it cannot be read: {error.strerror}.") from None


def storable(text: str) -> str:
    """Normalise a caption's spaces and accents. HDF5 can store neither a NUL nor half of a surrogate pair."""
    if text.isascii() and text.isprintable():
        return text
    return unicodedata.normalize("NFC", text.translate(_TO_SPACES).encode(errors="ignore").decode()).strip()


def _seconds(time: object) -> float:
    total = 0.0
    for part in str(time).replace(",", ".").split(":", 2):
        total = total * 60 + float(part)
    if not math.isfinite(total):
        raise ValueError(time)
    return round(max(0.0, total), 3)
