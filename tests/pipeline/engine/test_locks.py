from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.workdir import WORKDIR_LOCK, is_locked, run_under_way
from acp_retrieval.pipeline.workflow import open_run


def test_a_run_shows_before_it_takes_its_workdir_and_until_it_ends(project):
    plan, seen = project.plan(), []

    def look(_):
        seen.append((is_locked(plan.workdir / WORKDIR_LOCK), run_under_way(plan)))

    with open_run(plan, Host(say=look)):
        assert run_under_way(plan)
    assert seen[0] == (False, True)
    assert not run_under_way(plan)
