import os
import subprocess
import sys

from acp_retrieval.flows.supervised_process import supervised
from benchmarks.faults import MARK, leftovers, marked_processes
from tests.flows.programs import PATIENCE

STUBBORN = """
import signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
print("started", flush=True)
time.sleep(600)
"""
OWNER = """
import sys, time
from acp_retrieval.flows.supervised_process import supervised
with supervised("stubborn", [], {"PYTHONPATH": sys.argv[1]}, sys.stdout, 0.1):
    time.sleep(600)
"""


def test_a_program_and_its_children_die_with_a_killed_owner_even_if_they_resist(tmp_path):
    (tmp_path / "stubborn.py").write_text(STUBBORN)
    environment = os.environ | {MARK: str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", OWNER, tmp_path], env=environment, stdout=-1) as owner:
        assert owner.stdout.readline() == b"started\n"
        assert len(marked_processes(str(tmp_path))) == 4
        owner.kill()
    assert leftovers(str(tmp_path)) == []


def test_a_program_that_fails_is_seen_to(tmp_path):
    with (tmp_path / "log").open("w") as log, supervised("json.tool", ["--wrong"], {}, log, 1) as process:
        assert process.wait(PATIENCE) == 2
