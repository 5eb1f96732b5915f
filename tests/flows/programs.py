"""Running `acp` and `prefect` as a user would."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from benchmarks.faults import MARK, leftovers

BIN = Path(sys.executable).parent
PATIENCE = 300


def typed(command, folder, environment=None, **options):
    """Run a command to its end. No command may ever show a traceback."""
    program, *arguments = command.split() if isinstance(command, str) else command
    options = {"stdout": subprocess.PIPE, "stdin": subprocess.DEVNULL} | options
    done = subprocess.run(
        [BIN / program, *arguments],
        cwd=folder,
        env=os.environ | (environment or {}),
        stderr=subprocess.PIPE,
        text=True,
        timeout=PATIENCE,
        **options,
    )
    assert "Traceback" not in (done.stdout or "") + done.stderr, done.stderr
    return done


@contextmanager
def running_up(folder):
    """`acp up` in the folder, which must then stop cleanly."""
    environment = os.environ | {MARK: str(folder)}
    with (
        (folder / "up.log").open("w") as log,
        subprocess.Popen([BIN / "acp", "up"], cwd=folder, env=environment, stdout=-1, stderr=log) as up,
    ):
        try:
            assert up.stdout.readline().startswith(b"Ready"), (folder / "up.log").read_text()
            yield
        finally:
            up.send_signal(signal.SIGINT)
            up.wait(PATIENCE)
    assert up.returncode == 0
    assert leftovers(str(folder), patience=0) == []
    assert "Traceback" not in (folder / "up.log").read_text()


def eventually(find):
    deadline = time.monotonic() + PATIENCE
    while not (found := find()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def add_own_packages(folder):
    """Packages of the user's own with the same names as ours."""
    for name in ("features", "flows", "models", "pipeline"):
        (folder / name).mkdir()
        (folder / name / "__init__.py").write_text("MINE = True\n")
        (folder / name / "errors.py").write_text("MINE = True\n")


def records(url, kind, flow_run=None):
    """What the Prefect server holds, oldest first for runs."""
    query = {"flow_runs": {"id": {"any_": [flow_run["id"]]}}} if flow_run else {}
    found = httpx.post(f"{url}/{kind}/filter", json=query, timeout=PATIENCE, trust_env=False).json()
    return sorted(found, key=lambda record: record["created"])


def task_states(url, flow_run, count):
    """Each task's last state by name, once the server has recorded `count` finished tasks."""

    def finished():
        tasks = [task for task in records(url, "task_runs", flow_run) if task["end_time"]]
        return len(tasks) == count and {task["name"]: task["state_name"] for task in tasks}

    return eventually(finished)
