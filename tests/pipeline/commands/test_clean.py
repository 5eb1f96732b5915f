import shutil
from pathlib import Path

import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.commands.clean import doubts, free, unused
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.workflow import extract, open_run
from tests.projects import shape

OTHER = ("workdir=other", "store=run/store", "target.media=more", "evaluation=null")


def extract_another_target(project):
    (project.folder / "more").mkdir(exist_ok=True)
    shape("black", "circle").save(project.folder / "more/one.png")
    with open_run(project.plan(*OTHER), Host()) as run:
        extract(run)


def delete_the_other_workdir(project):
    """As `acp clean` advises."""
    shutil.rmtree(project.folder / "other")
    (doubt,) = doubts(project.plan())
    Path(doubt.rpartition("delete ")[2].removesuffix(".")).unlink()


def test_earlier_outputs_are_freed_and_nothing_is_computed_again(finished):
    assert unused(finished.plan()) == []
    finished.path.write_text(finished.path.read_text() + "train: {seed: 1}")
    finished.run()
    config = finished.plan()
    shown = unused(config)
    assert {entry.path.parent.name for entry in shown} >= {"text-keels", "train", "index"}
    assert free(config, Host(), shown) == shown
    assert not any(entry.path.exists() for entry in shown)
    assert all(result.cached for result in finished.run().values())


def test_another_workdirs_features_stay_until_that_workdir_is_gone(finished):
    extract_another_target(finished)
    assert unused(finished.plan()) == []
    delete_the_other_workdir(finished)
    (shard,) = unused(finished.plan())
    assert shard.path.suffix == ".h5"


def test_what_came_back_into_use_after_it_was_shown_is_kept(finished):
    extract_another_target(finished)
    delete_the_other_workdir(finished)
    (shard,) = unused(finished.plan())
    extract_another_target(finished)
    assert free(finished.plan(), Host(), [shard]) == []
    assert shard.path.exists()


def cleaned(plan):
    return free(plan, Host(), unused(plan))


def test_a_run_with_overrides_takes_nothing_from_the_unchanged_config(finished):
    (finished.folder / "more").mkdir()
    shape("black", "circle").save(finished.folder / "more/one.png")
    trial = ("target.media=more", "evaluation=null", "train.seed=1")
    finished.run(*trial)
    with pytest.raises(UserError):
        finished.run("experts=[timm/resnet18.mistyped]")
    assert cleaned(finished.plan()) == cleaned(finished.plan(*trial)) == []
    assert all(result.cached for result in finished.run().values())
    assert {entry.path.suffix for entry in cleaned(finished.plan())} >= {".h5"}


def test_a_failed_run_of_an_edited_config_leaves_the_last_good_runs_work_claimed(finished):
    def fail(planned, tick):
        raise OSError("no power")

    original = finished.path.read_text()
    finished.path.write_text(original + "sampling: {crops: true}")
    with pytest.raises(OSError, match="no power"):
        finished.run(host=Host(run_shards=fail))
    assert cleaned(finished.plan()) == []
    finished.path.write_text(original)
    assert all(result.cached for result in finished.run().values())


def test_other_workdirs_are_found_after_their_store_has_moved_and_a_lost_one_is_named(finished, tmp_path):
    extract_another_target(finished)
    moved = shutil.move(finished.workdir / "store", tmp_path / "elsewhere")
    plan = finished.plan(f"store={moved}")
    assert (unused(plan), doubts(plan)) == ([], [])

    shutil.move(finished.folder / "other", tmp_path / "other")
    assert unused(plan) == []
    (doubt,) = doubts(plan)
    assert str(finished.folder / "other") in doubt
    Path(doubt.rpartition("delete ")[2].removesuffix(".")).unlink()
    assert [entry.path.suffix for entry in unused(plan)] == [".h5"]


@pytest.mark.parametrize("place", ["renamed", "archive/other"])
def test_a_moved_workdir_keeps_its_features_and_is_found_again_by_its_next_run(finished, place):
    extract_another_target(finished)
    (finished.folder / "archive").mkdir()
    (finished.folder / "other").rename(finished.folder / place)
    assert (unused(finished.plan()), len(doubts(finished.plan()))) == ([], 1)
    with open_run(finished.plan(*OTHER, f"workdir={place}"), Host()) as run:
        extract(run)
    assert run.results[1].cached
    assert (unused(finished.plan()), doubts(finished.plan())) == ([], [])


def test_nothing_is_freed_on_the_word_of_a_damaged_record(finished):
    extract_another_target(finished)
    (finished.folder / "other/journal.json").write_text("{")
    with pytest.raises(UserError, match="damaged"):
        unused(finished.plan())
