import json
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import psutil
import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.flows.serve import listener, serve
from acp_retrieval.flows.serve.listener import listen
from acp_retrieval.pipeline.engine.workdir import WORKDIR_LOCK, locked, starting

ACP = Path(sys.executable).with_name("acp")


def test_the_command_answers_like_acp_search_on_loopback_and_stops_quietly(finished_once):
    command = [ACP, "serve", finished_once.path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            printed = subprocess.check_output([ACP, "search", finished_once.path, "a red circle", "--json"])
            url = re.search(r"http://\S+", server.stdout.readline())[0]
            addresses = {connection.laddr.ip for connection in psutil.Process(server.pid).net_connections()}
            answer = httpx.get(f"{url}api/search?q=a+red+circle", timeout=60, trust_env=False)
        finally:
            server.send_signal(signal.SIGINT)
        assert server.communicate(timeout=60) == ("", "")
    assert server.returncode == 0
    assert addresses == {"127.0.0.1"}
    assert answer.json() == json.loads(printed)


def test_a_taken_port_is_named_with_the_fix(finished_once):
    with listen(0) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(UserError, match=f"port {port}: another program is using it.*--port"):
            serve(finished_once.plan(), port)


def test_without_an_index_it_says_to_run_first(project, monkeypatch):
    monkeypatch.setattr(listener, "_SECONDS_FOR_A_RUN_TO_START", 0)
    with pytest.raises(UserError, match="acp run"):
        serve(project.plan(), 0)


@pytest.mark.parametrize("running", [starting, lambda plan: locked(plan.workdir / WORKDIR_LOCK, print)])
def test_it_waits_for_the_first_index_of_a_run_that_is_under_way(own, monkeypatch, running):
    pointer, said = own.workdir / "current.json", []
    hidden = pointer.rename(own.folder / "hidden")

    def publish_later(message):
        said.append(message)
        threading.Timer(0.3, hidden.rename, [pointer]).start()

    def stop(site):
        raise SystemExit(len(site.library().index))

    monkeypatch.setattr(listener, "_SECONDS_FOR_A_RUN_TO_START", 0)
    monkeypatch.setattr(listener, "note", publish_later)
    monkeypatch.setattr(listener, "web_server", stop)
    with running(own.plan()), pytest.raises(SystemExit) as served:
        serve(own.plan(), 0)
    assert served.value.code > 0
    assert said == ["Waiting for the first index of the run that is under way."]
