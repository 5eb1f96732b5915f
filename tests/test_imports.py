"""The packages' import directions, and what stays unloaded until a command needs it."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FORBIDDEN = {
    "features": {"models", "pipeline", "flows", "prefect", "dask", "distributed"},
    "models": {"features", "pipeline", "flows", "prefect", "dask", "distributed"},
    "pipeline": {"flows", "prefect", "dask", "distributed"},
    "flows": {"features", "models"},
}


def top(module):
    return module.removeprefix("acp_retrieval.").partition(".")[0]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (top(alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield top(node.module)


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
    assert not loaded_by("import acp_retrieval.flows.cli.main, acp_retrieval.pipeline.commands.status") & {
        "torch",
        "prefect",
        "numpy",
        "h5py",
    }


def test_a_rerun_with_nothing_to_do_loads_no_backbone(finished):
    code = f"from tests.projects import *\nProject(Path({str(finished.folder)!r})).run()"
    assert not loaded_by(code) & {"torch", "transformers", "sklearn", "prefect"}
