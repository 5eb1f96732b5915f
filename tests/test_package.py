"""Building and installing from a zip of the repository, and using the result outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.features.media import scene

ROOT = Path(__file__).parent.parent
PACKAGES = ("features", "models", "pipeline", "flows")


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def unzipped(tmp_path_factory):
    """The working tree after `git archive --format=zip`, unpacked as pip does: each link is a text file."""
    folder = tmp_path_factory.mktemp("package")
    caches = shutil.ignore_patterns("__pycache__")
    for package in (*PACKAGES, "acp_retrieval"):
        shutil.copytree(ROOT / package, folder / "tree" / package, symlinks=True, ignore=caches)
    for file in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, folder / "tree")
    run(
        "sh",
        "-c",
        "git init && git add . && git archive -o ../source.zip $(git write-tree)",
        cwd=folder / "tree",
    )
    shutil.unpack_archive(folder / "source.zip", folder / "source")
    assert not (folder / "source/acp_retrieval/features").is_dir()
    return folder / "source"


@pytest.fixture(scope="module")
def unpacked(unzipped):
    """The wheel, which is built from the sdist and so tests both."""
    folder = unzipped.parent
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, cwd=unzipped)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def test_an_editable_install_runs_the_top_folders_in_the_decoders_too(unzipped, tmp_path):
    build = "import setuptools.build_meta as backend, sys; backend.build_editable(sys.argv[1])"
    run(sys.executable, "-c", build, tmp_path, cwd=unzipped)
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site, "zip")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))  # without their own .pth files
    scene().save(tmp_path / "a.png")
    script = (
        "from acp_retrieval.features import decoding, files; import acp_retrieval.features.decoding.pool;"
        "print(decoding.__file__, next(decoding.pool.probe([files.MediaFile.at('a.png')])).video)"
    )
    said = run("env", "-u", "PYTHONPATH", "venv/bin/python", "-c", script, cwd=tmp_path)
    assert said.split() == [str(unzipped / "features/decoding/__init__.py"), "False"]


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
