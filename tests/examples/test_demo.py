import csv
import json
import re
from pathlib import Path

import pytest
from PIL import Image

from tests.projects import Project


@pytest.fixture(autouse=True)
def examples_on_path(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")


def names(path):
    return {row["image"]: row["caption"] for row in csv.DictReader(path.read_text().splitlines())}


def test_the_outlines_are_of_other_glyphs_than_the_colour_pictures(tmp_path):
    from glyphs import write_collections

    write_collections(tmp_path, 5, 30)
    outlines = write_collections(tmp_path, 20, 10)
    colours = names(tmp_path / "colour.csv")
    assert (len(colours), len(outlines)) == (20, 10)
    assert not set(colours.values()) & set(outlines.values())
    assert {path.name for path in (tmp_path / "outline").iterdir()} == set(outlines)
    for file in outlines:
        picture = Image.open(tmp_path / "outline" / file)
        assert (picture.mode, picture.getextrema()) == ("L", (0, 255))
    saturations = [
        Image.open(tmp_path / "colour" / file).convert("HSV").getextrema()[1][1] for file in colours
    ]
    assert max(saturations) > 200


def test_the_demo_prints_the_recall_of_its_own_runs(tmp_path, monkeypatch, capsys):
    from demo import run_demo

    def run_without_prefect(config):  # its server takes longer to start than all the rest
        return list(Project(config.parent).run().values())

    monkeypatch.setattr("acp_retrieval.run", run_without_prefect)
    run_demo(tmp_path, "compact", 12, 8)
    printed = capsys.readouterr().out
    (path,) = tmp_path.glob("run/stages/evaluate/*/metrics.json")
    metrics = json.loads(path.read_text())
    for row, scores in (("adapted", metrics), ("unadapted", metrics["unadapted"])):
        recall = scores["text_to_visual"]
        assert re.search(rf"^  {row}\D+{recall['r1']:.1f} +{recall['r5']:.1f} ", printed, re.MULTILINE)
    assert f"serve {tmp_path / 'acp.yaml'}" in printed
