import os
import threading
from contextlib import ExitStack, contextmanager, suppress

import httpx
import pytest

from acp_retrieval.flows.serve.collection import Latest
from acp_retrieval.flows.serve.listener import listen, web_server
from tests.projects import CONFIG, shape, write_video


@contextmanager
def served(project):
    """A client of a real server over the project."""
    server = web_server(Latest(project.plan()))
    with listen(0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="session")
def markup():
    """The name of a file in `mixed`."""
    return """<img src=x onerror="document.title='run'"> & é#1?%41+.png"""


@pytest.fixture(scope="session")
def mixed(finished_once, tmp_path_factory, markup):
    """A finished project with videos, formats that browsers cannot show, and awkward names. Read only."""
    project = finished_once.copy(tmp_path_factory.mktemp("mixed") / "project")
    target = project.folder / "target"
    scenes = [shape("red", "circle"), shape("green", "square"), shape("blue", "triangle")]
    write_video(target / "scenes.webm", [scene for scene in scenes for _ in range(12)])
    write_video(target / "old.avi", scenes)
    shape("purple", "square").save(target / "scan.tiff")
    shape("black", "circle").save(target / markup)
    with suppress(OSError):  # some file systems take only UTF-8
        shape("brown", "triangle").save(target / os.fsdecode(b"caf\xe9.png"))
    project.path.write_text(CONFIG.replace("{media: target}", "{media: target, window_seconds: 3}"))
    project.run()
    return project


@pytest.fixture(scope="session")
def client(mixed):
    with served(mixed) as client:
        yield client


@pytest.fixture
def serve():
    """Starts servers that last as long as the test."""
    with ExitStack() as servers:
        yield lambda project: servers.enter_context(served(project))
