import io
import sys
import unicodedata
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_retrieval.flows.cli import terminal
from acp_retrieval.pipeline.engine.host import StageResult


@given(st.text(st.characters(max_codepoint=0xFF) | st.characters(categories=["Cs"])))
def test_plain_text_holds_nothing_that_a_terminal_obeys(text):
    shown = terminal.plain(text)
    assert not {unicodedata.category(letter) for letter in set(shown) - {"\n", "\t"}} & {"Cc", "Cs"}
    assert shown == text or not text.isprintable()


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(terminal, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_a_log_gets_occasional_lines_whose_estimate_ignores_a_slow_start(clock, capsys):
    with terminal.open_terminal() as shown:
        shown.progress("train", 0, 100)
        for clock.now in range(10, 20):
            shown.progress("train", 50 + clock.now, 100)
    assert capsys.readouterr().err.split() == ["train", "65%", "0:00:35", "left"]


def test_a_terminal_gets_a_bar_and_messages_stay_text(clock, monkeypatch):
    class Screen(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", screen := Screen())
    monkeypatch.setenv("TERM", "xterm")
    with terminal.open_terminal() as shown:
        for clock.now in range(5):
            shown.progress("train", clock.now, 10)
        shown.say("[red]:smile: \x1b]0;title")
        shown.finish(StageResult("train", False, 1200, 0, 2.0))
    written = screen.getvalue()
    assert "40%" in written
    assert "0:00:06 left" in written
    assert "[red]:smile: \\x1b]0;title" in written
    assert written.endswith("1,200 computed in 2.0 s\n")
