"""Which folders a run may write to, and what it does where it cannot write or lock."""

import errno
import os
import shutil
import subprocess
import sys

import h5py
import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.workdir import WORKDIR_LOCK, is_locked, run_under_way
from acp_retrieval.pipeline.findings import check
from acp_retrieval.pipeline.workflow import open_run


@pytest.mark.parametrize("name", ["config.json", "report.html", "current.json", "journal.json"])
def test_a_users_file_is_never_overwritten(project, name):
    (project.folder / name).write_text("mine")
    before = set(project.folder.iterdir())
    for command in (project.run, lambda override: check(project.plan(override))):
        with pytest.raises(UserError, match=f"would overwrite .*{name}"):
            command("workdir=.")
    assert ((project.folder / name).read_text(), set(project.folder.iterdir())) == ("mine", before)


def test_an_input_in_an_established_workdir_is_not_overwritten_either(finished):
    shutil.copy(finished.folder / "source.csv", finished.workdir / "report.html")
    with pytest.raises(UserError, match="would overwrite"):
        finished.run("source.captions=run/report.html")


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS])
def test_a_file_system_without_locks_is_named_and_nothing_waits_on_it_later(finished, monkeypatch, number):
    def refuse(file, operation):
        raise OSError(number, os.strerror(number))

    with monkeypatch.context() as patch:
        patch.setattr("fcntl.flock", refuse)
        with pytest.raises(UserError, match="cannot lock files"):
            finished.run()
    assert all(result.cached for result in finished.run().values())


def test_a_read_only_workdir_and_store_serve_a_run_and_an_export(finished_once, tmp_path):
    project = finished_once.copy(tmp_path / "project")
    subprocess.run(["chmod", "-R", "a-w", project.workdir], check=True)
    script = f"""
import acp_retrieval as acp
from tests.projects import *
project = Project(Path({str(project.folder)!r}))
assert all(result.cached for name, result in project.run().items() if name != "catalogue")
acp.export(project.path, project.folder / "out.h5")
"""
    as_any_user = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)  # root ignores modes
    before = {path: path.stat().st_mtime_ns for path in project.workdir.rglob("*")}
    subprocess.run([*as_any_user, sys.executable, "-c", script], check=True)
    assert {path: path.stat().st_mtime_ns for path in project.workdir.rglob("*")} == before
    with h5py.File(project.folder / "out.h5") as file:
        assert len(file["target/embeddings"]) == 12


def test_a_run_shows_before_it_takes_its_workdir_and_until_it_ends(project):
    plan, seen = project.plan(), []

    def look(_):
        seen.append((is_locked(plan.workdir / WORKDIR_LOCK), run_under_way(plan)))

    with open_run(plan, Host(say=look)):
        assert run_under_way(plan)
    assert seen[0] == (False, True)
    assert not run_under_way(plan)
