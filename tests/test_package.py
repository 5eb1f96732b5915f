"""The wheel, used outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = ("features", "models", "pipeline", "flows")


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    for package in (*PACKAGES, "acp_retrieval"):
        litter = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / package, folder / "source" / package, symlinks=True, ignore=litter)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, folder / "source")
    build = [
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "--outdir",
        folder,
        folder / "source",
    ]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def test_the_wheel_holds_every_file_of_the_packages_and_the_licence(unpacked):
    files = [path for package in PACKAGES for path in (ROOT / package).rglob("*.*") if path.suffix != ".pyc"]
    assert [
        path for path in files if not (unpacked / "acp_retrieval" / path.relative_to(ROOT)).exists()
    ] == []
    assert list(unpacked.glob("*.dist-info/licenses/LICENSE"))


def test_the_wheel_installs_one_top_level_name(unpacked):
    assert [path.name for path in unpacked.iterdir() if path.suffix != ".dist-info"] == ["acp_retrieval"]


def test_the_wheel_searches_from_a_folder_that_has_its_own_models_package(unpacked, finished):
    (finished.folder / "models").mkdir()
    (finished.folder / "models/__init__.py").write_text("OWNER = 'user'")
    script = (
        "import models, acp_retrieval as acp; hits = acp.load('acp.yaml').search('a red circle', 3);"
        "import models; print(len(hits), models.OWNER, acp.__file__)"
    )
    environment = os.environ | {"PYTHONPATH": str(unpacked)}
    said = subprocess.check_output(
        [sys.executable, "-c", script], cwd=finished.folder, env=environment, text=True
    )
    assert said.split() == ["3", "user", str(unpacked / "acp_retrieval/__init__.py")]
