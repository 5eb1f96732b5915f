import threading
from contextlib import contextmanager

import httpx

from acp_retrieval.flows.serve.dependencies import Site
from acp_retrieval.flows.serve.listener import listen, web_server


@contextmanager
def served(project, port=0):
    """A client of a real server over the project."""
    server = web_server(Site(project.plan()))
    with listen(port) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()
