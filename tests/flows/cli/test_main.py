"""How the `acp` process behaves: mistakes, pipes and start-up."""

import os
import socket

import pytest

from tests.flows.programs import add_own_packages, typed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run missing.yaml", "acp init"),
        ("run --set train.sead=1", "train.sead"),
        ("run --set target.media=nowhere", "nowhere"),
        ("train --force trian", "'train'"),
        ("search a red circle", "acp run"),
        ("up", "acp init"),
    ],
)
def test_a_mistake_gives_one_message_before_prefect_starts(project, tmp_path, arguments, cause):
    done = typed(f"acp {arguments}", project.folder, {"PREFECT_HOME": str(tmp_path / "prefect")})
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: ")
    assert cause in done.stderr
    assert not (tmp_path / "prefect").exists()


def test_up_names_a_port_that_is_taken(tmp_path):
    typed("acp init", tmp_path)
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        done = typed(f"acp up --port {taken.getsockname()[1]}", tmp_path)
    assert done.returncode == 1
    assert "--port" in done.stderr


def test_a_damaged_prefect_database_is_named_and_does_not_stop_the_run(finished, tmp_path):
    (tmp_path / "prefect.db").write_text("not a database" * 100)
    done = typed("acp run", finished.folder, {"PREFECT_HOME": str(tmp_path)})
    assert done.returncode == 0
    assert "text to visual" in done.stdout
    assert "not a database" in done.stderr
    assert "PREFECT_HOME" in done.stderr


def test_a_closed_pipe_ends_the_command_silently(project):
    reader, writer = os.pipe()
    os.close(reader)
    done = typed("acp status", project.folder, stdout=writer)
    os.close(writer)
    assert done.stderr == ""


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="needs /dev/full")
def test_output_to_a_full_disk_gives_one_message(project):
    full = os.open("/dev/full", os.O_WRONLY)
    done = typed("acp status", project.folder, {"PYTHONUNBUFFERED": ""}, stdout=full)
    os.close(full)
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) == 1
    assert "no space left" in done.stderr


@pytest.mark.parametrize(("command", "also"), [("--help", "numpy"), ("status", "scipy")])
def test_quick_commands_import_nothing_heavy(project, command, also):
    done = typed(f"acp {command}", project.folder, {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"torch", "prefect", also, "distributed", "rich"}


def test_the_command_works_with_the_users_packages_on_the_path(project):
    add_own_packages(project.folder)
    assert "Target: 12 items" in typed("acp check", project.folder, {"PYTHONPATH": "."}).stdout
