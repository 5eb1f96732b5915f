from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.presence import run_under_way
from acp_retrieval.pipeline.workflow import open_run


def test_a_run_shows_before_it_has_a_workdir_and_until_it_ends(project):
    plan, seen = project.plan(), []
    with open_run(plan, Host(say=lambda _: seen.append((plan.workdir.exists(), run_under_way(plan))))):
        assert run_under_way(plan)
    assert seen[0] == (False, True)
    assert not run_under_way(plan)
