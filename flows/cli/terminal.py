"""Messages and progress on standard error: a bar on a terminal, and an occasional line anywhere else."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

    from acp_retrieval.pipeline.engine.host import StageResult

SECONDS_BETWEEN_LINES = 15.0
NAME_WIDTH = 18

# Control characters, marks that reorder text, and the stand-ins for a file name's undecodable bytes.
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """`text` with anything that a terminal would obey spelt out. Lines and tabs are kept."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return text.replace("\n", "\\n")


def note(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def outcome(result: StageResult) -> str:
    if result.cached:
        return "cached"
    counts = {"computed": result.computed, "reused": result.reused, "failed": len(result.failures)}
    parts = [f"{count:,} {word}" for word, count in counts.items() if count]
    return f"{', '.join(parts) or 'done'} in {duration(result.seconds)}"


class Terminal:
    def __init__(self) -> None:
        self._interactive = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._bar: Progress | None = None
        self._stage: str | None = None
        self._shown = self._done = 0.0
        self._first_step: tuple[float, float] | None = None

    def say(self, message: str) -> None:
        if self._bar:
            self._bar.console.out(plain(message), highlight=False)
        else:
            note(message)

    def progress(self, stage: str, done: float, total: float) -> None:
        now = time.monotonic()
        if stage != self._stage or done < self._done:
            self.clear()
            self._stage, self._shown, self._first_step = stage, now, None
        elif done > self._done and self._first_step is None:
            self._first_step = now, done  # loading a model, or resuming, says nothing of the stage's speed
        self._done, remaining = done, ""
        if self._first_step and now - self._first_step[0] >= 1 and done > self._first_step[1]:
            pace = (now - self._first_step[0]) / (done - self._first_step[1])
            remaining = f"{timedelta(seconds=round(pace * max(total - done, 0)))} left"
        if self._interactive:
            self._bar = self._bar or _start_bar(stage)
            self._bar.update(self._bar.task_ids[0], completed=done, total=total, remaining=remaining)
        elif now - self._shown >= SECONDS_BETWEEN_LINES and done < total:
            self._shown = now
            note(f"{stage:<{NAME_WIDTH}} {done / total:.0%} {remaining}".rstrip())

    def finish(self, result: StageResult) -> None:
        self.clear()
        note(f"{result.name:<{NAME_WIDTH}} {outcome(result)}")

    def clear(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = self._stage = None


@contextmanager
def open_terminal() -> Iterator[Terminal]:
    terminal = Terminal()
    try:
        yield terminal
    finally:
        terminal.clear()


def _start_bar(stage: str) -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[remaining]}"),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )
    bar.add_task(stage.ljust(NAME_WIDTH), remaining="")
    bar.start()
    bar.console.show_cursor()  # or a killed run would leave it hidden
    return bar
