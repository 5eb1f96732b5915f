"""What a reader is asked for, and what it yields."""

import math
import reprlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from acp_retrieval.features.errors import UserError

Span = tuple[float, float]  # start and end, in seconds


class Entry(NamedTuple):
    """One caption, or with no text the mere mention of an id."""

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

    def mistake(self, message: str, place: str = "") -> UserError:
        return UserError(f"{self.path}{place and ', '}{place}: {message}")

    def span(self, start: object, end: object, place: str) -> Span | None:
        """Two times, in seconds or as H:M:S. Two blanks mean the whole video."""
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


def _seconds(time: object) -> float:
    total = 0.0
    for part in str(time).replace(",", ".").split(":", 2):
        total = total * 60 + float(part)
    if not math.isfinite(total):
        raise ValueError(time)
    return round(max(0.0, total), 3)
