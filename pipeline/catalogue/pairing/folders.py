"""A folder of captions: metadata tables, a text beside each file, or several caption files."""

from collections.abc import Container
from dataclasses import replace
from pathlib import Path, PurePosixPath

from acp_retrieval.features.errors import UserError
from acp_retrieval.pipeline.catalogue.captions.entries import Entry, Request
from acp_retrieval.pipeline.catalogue.captions.layouts import checked, read_file
from acp_retrieval.pipeline.catalogue.captions.text import Text
from acp_retrieval.pipeline.catalogue.pairing.matching import Names

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")  # Hugging Face's image and video folders
_SIDECARS = (".txt", ".caption")
_MOST_TABLES = 100  # more texts than this are meant to lie beside files, even if none is named so
_NOT_CAPTIONS = ("readme", "license", "licence", "dataset_info", "dataset_infos")


def read_folder(
    request: Request, files: list[str], names: Names, reserved: Container[Path]
) -> tuple[list[Entry], list[str]]:
    """The captions among a folder's `files`, and why each table that was passed over could not be read.

    `reserved` are tables that the config gives another use.
    """
    paths = [path for path in map(PurePosixPath, files) if path.stem.lower() not in _NOT_CAPTIONS]
    if metadata := [path for path in paths if path.name in _METADATA]:
        return [
            entry._replace(id=str(path.parent / entry.id))
            for path in metadata
            for entry in read_file(replace(request, path=request.path / path))
        ], []
    texts = [path for path in paths if path.suffix.lower() in _SIDECARS]
    entries: list[Entry] = []
    mistakes = []
    if len(texts) <= _MOST_TABLES and not any(names.fits(_stem(path)) for path in texts):
        # What is named for a file is that file's own record, such as the JSON that Google Takeout adds.
        tables = [
            path for path in paths if request.path / path not in reserved and not names.fits(_stem(path))
        ]
        for path in names.not_of_other_folders(tables):
            try:
                entries += _table(request, path, names)
            except UserError as mistake:  # data sets keep other annotations beside their captions
                mistakes.append(str(mistake))
    if mistakes and not (entries or texts):
        raise UserError(mistakes[0])
    return entries or [entry for path in texts for entry in _sidecar(request, path)], mistakes


def _stem(path: PurePosixPath) -> str:
    return str(path.with_suffix(""))


def _sidecar(request: Request, path: PurePosixPath) -> list[Entry]:
    text, name = Text(replace(request, path=request.path / path)), _stem(path)
    return checked((Entry(name, line.strip()) for _, line in text.lines() if line.strip()), text.request)


def _table(request: Request, path: PurePosixPath, names: Names) -> list[Entry]:
    """A table that names no splits is one itself, as `train.csv` is."""
    entries = read_file(replace(request, path=request.path / path))
    if not (request.ids_only or any(entry.text for entry in entries)):
        return []
    if path.suffix.lower() in _SIDECARS and not any(
        names.fits(entry.id.rpartition("/")[2]) for entry in entries
    ):
        return []  # prose
    # A table in `cat/` that says `1.jpg` means `cat/1.jpg`, if there are such files.
    beside = path.parent.name and any(names.fits(f"{path.parent}/{entry.id}") for entry in entries)
    folder = f"{path.parent}/" if beside else ""
    return [entry._replace(id=folder + entry.id, split=entry.split or path.stem) for entry in entries]
