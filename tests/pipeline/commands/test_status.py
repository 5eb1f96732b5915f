import pytest

from acp_retrieval.flows.cli.describe import describe_status
from acp_retrieval.pipeline.commands.evaluate import evaluate
from acp_retrieval.pipeline.commands.status import status
from acp_retrieval.pipeline.engine.host import Host
from tests.projects import shape

LEARNT = {"train", "index", "group-labels", "evaluate", "report"}


def not_done(config):
    stages = status(config)["stages"]
    return {stage["name"]: (stage["state"], stage["reason"]) for stage in stages if stage["state"] != "done"}


def test_before_a_run_every_stage_is_pending_and_nothing_is_written(project):
    assert {stage["state"] for stage in status(project.plan())["stages"]} == {"pending"}
    assert not project.workdir.exists()


def test_counts_are_those_of_the_last_command(finished):
    def counts():
        return {s["name"]: (s["computed"], s["reused"]) for s in status(finished.plan())["stages"]}

    assert not_done(finished.plan()) == {}
    assert counts()["target-features"] == (0, 12)
    evaluate(finished.plan(), Host())
    assert (counts()["target-features"], counts()["evaluate"]) == ((0, 0), (0, 12))


def test_a_changed_setting_makes_its_stages_stale_and_is_named(finished_once):
    stale = not_done(finished_once.plan("train.text_keels=3"))
    assert stale == dict.fromkeys({"text-keels", *LEARNT}, ("stale", "`train.text_keels` changed"))
    assert not_done(finished_once.plan("sampling.fps=3")) == {}


def test_a_new_target_file_leaves_the_source_stages_done(finished):
    shape("black", "circle").save(finished.folder / "target/new.png")
    assert not_done(finished.plan()).keys() == {"catalogue", "target-features", "visual-keels", *LEARNT}


def test_silent_damage_is_reported(finished):
    (keels,) = finished.workdir.glob("stages/text-keels/*/keels*")
    keels.write_bytes(keels.read_bytes()[::-1])
    assert not_done(finished.plan()) == {"text-keels": ("stale", f"{keels} is missing or damaged")}


@pytest.mark.parametrize(
    ("error", "reason"), [(OSError("disk full"), "disk full"), (KeyboardInterrupt(), "interrupted")]
)
def test_a_stage_is_running_and_then_failed_with_its_cause(finished, error, reason):
    def fail(stage, done, total):
        if stage == "index":
            assert not_done(finished.plan())["index"][0] == "running"
            raise error

    with pytest.raises(type(error)):
        finished.run(force=["index"], host=Host(progress=fail))
    assert not_done(finished.plan())["index"][0] == "failed"
    assert reason in describe_status(status(finished.plan()))


def test_a_damaged_record_costs_no_work(finished):
    (finished.workdir / "journal.json").write_text('{"stages": {"train": {"sta')
    assert all(result.cached for result in finished.run().values())
    assert not_done(finished.plan()) == {}
