"""`acp search`: examples, filters and the forms of its results."""

import csv
import json
import os
import shlex

import pytest
from click.testing import CliRunner

from acp_retrieval.errors import UserError
from acp_retrieval.flows.cli.commands import acp
from tests.library import reindex
from tests.projects import shape


@pytest.fixture
def search(library, monkeypatch):
    monkeypatch.chdir(library.folder)
    return lambda line: CliRunner().invoke(acp, ["search", *shlex.split(line)], catch_exceptions=False)


def test_the_terminal_shows_times_and_copies(search):
    assert "clips/joined.mp4  at 0:00:2" in search("an orange circle --type video -k 1").stdout
    assert (
        "2021/copy.png  also target/2019/trip/copy.png, target/red"
        in search("a red circle --folder 2021").stdout
    )


def test_the_terminal_shows_what_a_hit_spans_and_whether_it_is_offline(
    search, library, tmp_path, monkeypatch
):
    monkeypatch.chdir(library.copy(tmp_path / "copy").folder)
    assert "offline" not in search("a red square -k 99").stdout
    (tmp_path / "copy/target/clips").rename(tmp_path / "unplugged")
    assert "(0:00:30 to 0:01:00)  offline" in search("a red square --type video -k 1").stdout


def test_an_example_takes_the_place_of_the_text(search):
    (hit,) = json.loads(search("acp.yaml --like source/large-blue-circle.png -k 1 --json").stdout)
    assert hit["id"] == "blue-circle.png"


def test_no_match_is_an_empty_list_and_a_note(search):
    result = search("a red circle --before 1990 --json")
    assert (result.exit_code, json.loads(result.stdout)) == (0, [])
    assert "--before" in result.stderr


def test_bare_paths_name_each_file_once(search, library):
    paths = search("a blue triangle --type video --paths").stdout.splitlines()
    assert sorted(paths) == sorted(map(str, (library.folder / "target/clips").iterdir()))


def test_any_name_survives_print0_and_a_line_break_is_refused_without_it(
    search, library, tmp_path, monkeypatch
):
    project = library.copy(tmp_path / "copy")
    odd = project.folder / "target/odd" / os.fsdecode(b"caf\xe9\n-rf.png")
    odd.parent.mkdir()
    shape("blue", "circle", "silver").save(odd)
    reindex(project)
    monkeypatch.chdir(project.folder)
    assert search("a circle --folder odd -0").stdout_bytes == os.fsencode(odd) + b"\0"
    with pytest.raises(UserError, match="--print0"):
        search("a circle --folder odd --paths")


@pytest.mark.parametrize(
    "line", ["acp.yaml a dog --like x.png", "a dog --paths --json", "a dog --type photo"]
)
def test_options_that_do_not_go_together_are_refused(search, line):
    assert search(line).exit_code == 2


@pytest.mark.parametrize("name", ["hits.m3u", "hits.xlsx", "hits.csv --json"])
def test_results_are_not_written_under_the_name_of_another_format(search, tmp_path, name):
    with pytest.raises(UserError, match="end the name"):
        search(f"a red circle -o {tmp_path}/{name}")
    assert not list(tmp_path.iterdir())


def test_only_earlier_results_are_overwritten(search, tmp_path):
    (tmp_path / "mine.json").write_text('[\n  {\n    "query": "a dog"\n  }\n]')
    for name in ("source.csv", "target/red-circle.png", tmp_path / "mine.json"):
        with pytest.raises(UserError, match="would overwrite"):
            search(f"a red circle -o {name}")
    for name in ("hits.json", "hits.csv") * 2:
        search(f"an orange circle --type video -k 1 -o {tmp_path / name}")
    (row,) = csv.DictReader((tmp_path / "hits.csv").read_text("utf-8-sig").splitlines())
    assert 23 <= float(row["time"]) < 25
