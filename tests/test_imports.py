"""The packages' import directions, and what stays unloaded until a command needs it."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FORBIDDEN = {
    "features": {"models", "pipeline", "flows", "acp_retrieval", "prefect", "dask", "distributed"},
    "models": {"features", "pipeline", "flows", "acp_retrieval", "prefect", "dask", "distributed"},
    "pipeline": {"flows", "acp_retrieval", "prefect", "dask", "distributed"},
    "flows": {"features", "models"},
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize("package", FORBIDDEN)
def test_a_package_imports_only_those_below_it(package):
    files = sorted((ROOT / package).rglob("*.py"))
    assert files
    wrong = [
        (str(path.relative_to(ROOT)), name)
        for path in files
        for name in imported(path)
        if name in FORBIDDEN[package]
    ]
    assert wrong == []


def loaded_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run(
            [sys.executable, "-c", script], check=True, capture_output=True, text=True
        ).stdout.split()
    )


def test_the_command_line_and_status_load_nothing_heavy():
    assert not loaded_by("import flows.cli, pipeline.status") & {"torch", "prefect", "numpy", "h5py"}


def test_a_rerun_with_nothing_to_do_loads_no_backbone(finished):
    code = f"from tests.projects import *\nProject(Path({str(finished.folder)!r})).run()"
    assert not loaded_by(code) & {"torch", "transformers", "sklearn", "prefect"}
