import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.commands.compare import compare, summarise
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.evaluation import DIRECTIONS, MEASURES
from acp_retrieval.pipeline.search.pointer import open_index


def test_the_default_row_is_what_a_run_gives_and_the_index_is_left_alone(finished):
    metrics = finished.run("train.steps=3")["evaluate"].metrics
    index = open_index(finished.plan()).output
    found = compare(finished.plan("train.steps=3"), Host(), seeds=1)
    rows = {row["name"]: row for row in found["rows"]}
    assert rows.keys() >= {"source-only", "coral", "mmd", "dann", "acp", "acp-plus without L_t"}
    for direction in DIRECTIONS:
        assert {name: value["mean"] for name, value in rows["acp-plus"][direction].items()} == metrics[
            direction
        ]
    assert open_index(finished.plan()).output == index


def test_the_spread_is_the_sample_standard_deviation():
    runs = [dict.fromkeys(DIRECTIONS, dict.fromkeys(MEASURES, value)) for value in (1, 3, 5)]
    assert summarise(runs)["visual_to_text"]["r5"] == {"mean": 3, "std": 2}


def test_comparing_needs_evaluation_captions(project):
    with pytest.raises(UserError, match=r"evaluation\.captions"):
        compare(project.plan("evaluation=null"), Host())


def test_a_grid_gives_what_runs_with_its_settings_give_and_leaves_the_index_alone(finished):
    index = open_index(finished.plan()).output
    grid = ["train.hubness=0, 2", "train.steps=2"]
    first, second = compare(finished.plan(), Host(), seeds=1, grid=grid)["rows"]
    assert open_index(finished.plan()).output == index
    assert second["settings"] == {"train.hubness": "2", "train.steps": "2"}
    ran = finished.run("train.hubness=2", "train.steps=2")["evaluate"].metrics["text_to_visual"]
    assert {name: value["mean"] for name, value in second["text_to_visual"].items()} == pytest.approx(ran)
    recalls = [row["text_to_visual"]["r1"]["mean"] for row in (first, second)]
    assert first["r1_interval"][0] < recalls[0] <= first["r1_interval"][1] + 1e-9
    assert (first["r1_gain"], second["r1_gain"]["mean"]) == (None, pytest.approx(recalls[1] - recalls[0]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": ["sourceonly"]}, "Did you mean 'source-only'"),
        ({"grid": ["train.hubnes=0,1"]}, "Did you mean 'hubness'"),
        ({"grid": ["train.hubness"]}, "KEY=VALUE,VALUE"),
        ({"grid": ["experts=[dinov2, resnet50],[dino]"]}, "Unknown expert 'dino'"),
        ({"grid": [f"train.{key}=1,2,3,4,5,6" for key in ("seed", "steps", "margin", "hubness")]}, "1,296"),
    ],
)
def test_a_mistake_in_the_grid_or_the_rows_is_found_before_any_work(project, options, message):
    with pytest.raises(UserError, match=message):
        compare(project.plan(), Host(), **options)
    assert not project.workdir.exists()
