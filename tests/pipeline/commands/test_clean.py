import shutil

from acp_retrieval.pipeline.commands.clean import free, unused
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.workflow import extract, open_run
from tests.projects import shape

OTHER = ("workdir=other", "store=run/store", "target.media=more", "evaluation=null")


def extract_another_target(project):
    (project.folder / "more").mkdir(exist_ok=True)
    shape("black", "circle").save(project.folder / "more/one.png")
    with open_run(project.plan(*OTHER), Host()) as run:
        extract(run)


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
    shutil.rmtree(finished.folder / "other")
    (shard,) = unused(finished.plan())
    assert shard.path.suffix == ".h5"


def test_what_came_back_into_use_after_it_was_shown_is_kept(finished):
    extract_another_target(finished)
    shutil.rmtree(finished.folder / "other")
    (shard,) = unused(finished.plan())
    extract_another_target(finished)
    assert free(finished.plan(), Host(), [shard]) == []
    assert shard.path.exists()
