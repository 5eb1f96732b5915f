import inspect

import h5py
import pytest

import acp_retrieval
from tests.flows.programs import add_own_packages, typed

SCRIPT = """
import pickle
import models.errors
import acp_retrieval

searcher = acp_retrieval.load()
print(pickle.loads(pickle.dumps(searcher.search("a red circle", top=1)))[0].id)
try:
    searcher.search("")
except acp_retrieval.UserError:
    print("refused")

import models.errors, pipeline.errors
print(models.errors.MINE, pipeline.errors.MINE, len(acp_retrieval.status()["stages"]))
"""


def test_a_script_uses_its_own_models_package_beside_ours(finished):
    add_own_packages(finished.folder)
    (finished.folder / "script.py").write_text(SCRIPT)
    done = typed("python script.py", finished.folder)
    assert done.stdout.split() == ["red-circle.png", "refused", "True", "True", "11"], done.stderr


def test_a_users_package_put_on_the_path_after_a_call_keeps_its_name(project, tmp_path):
    add_own_packages(tmp_path)
    script = (
        f"import sys, acp_retrieval as acp; acp.status(); sys.path.append({str(tmp_path)!r}); import models"
    )
    assert typed(["python", "-c", f"{script}; print(models.MINE)"], project.folder).stdout == "True\n"


def test_a_notebook_can_show_each_functions_signature():
    for name in ("run", "extract", "train", "index", "load"):
        assert "overrides" in inspect.signature(getattr(acp_retrieval, name)).parameters


def test_operations_take_a_path_and_overrides(finished, tmp_path):
    assert acp_retrieval.check(finished.path, ["target.split=[red-circle.png]"])["target"]["items"] == 1
    assert acp_retrieval.evaluate(str(finished.path))["gallery"] == 12
    assert [
        result.name for result in acp_retrieval.index(finished.path, force="index") if not result.cached
    ] == ["index"]
    acp_retrieval.export(finished.path, str(tmp_path / "out.h5"))
    assert h5py.is_hdf5(tmp_path / "out.h5")
    with pytest.raises(acp_retrieval.UserError, match="sead"):
        acp_retrieval.status(finished.path, "train.sead=1")
