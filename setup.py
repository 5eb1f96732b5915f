"""Installs the four top folders as subpackages of acp_retrieval. The rest is in pyproject.toml.

The links in acp_retrieval/ are not followed, because a zip of the repository turns them into text files.
"""

from setuptools import find_packages, setup

FOLDERS = ("features", "models", "pipeline", "flows")
packages = find_packages(include=[*FOLDERS, *(f"{folder}.*" for folder in FOLDERS)])

setup(
    packages=["acp_retrieval", *(f"acp_retrieval.{package}" for package in packages)],
    package_dir={"acp_retrieval": "acp_retrieval"}
    | {f"acp_retrieval.{folder}": folder for folder in FOLDERS},
)
