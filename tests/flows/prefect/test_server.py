import os
import subprocess
import sys

import pytest

WHERE = "from acp_retrieval.flows.prefect.server import _server_home; print(_server_home())"


@pytest.mark.parametrize(
    ("settings", "home"),
    [
        ({}, ".prefect/acp-retrieval"),
        ({"PREFECT_HOME": "~/.prefect"}, ".prefect"),
        ({"PREFECT_API_DATABASE_CONNECTION_URL": "sqlite+aiosqlite:///mine.db"}, ".prefect"),
    ],
)
def test_our_server_leaves_the_users_database_alone_unless_their_settings_name_it(tmp_path, settings, home):
    environment = {name: value for name, value in os.environ.items() if name != "PREFECT_HOME"}
    environment |= {"HOME": str(tmp_path)} | settings
    printed = subprocess.check_output([sys.executable, "-c", WHERE], env=environment, cwd=tmp_path, text=True)
    assert printed.strip() == str(tmp_path / home)
