"""Fetching published weights, with failures that say what to do instead."""

import http.client
import logging
import shutil
import time
import urllib.request
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from acp_retrieval.errors import DownloadError, UserError
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.files import atomic_path
from acp_retrieval.features.weights.folders import (
    CONFIGS,
    Hub,
    Url,
    borrowed_parts,
    description_files,
    folder_of,
    is_open_clip,
    settings_digest,
    sha256,
    weight_files,
)
from acp_retrieval.features.weights.support import WHAT_AN_EXPERT_IS, require_supported

_TIMEOUT_SECONDS = 30
_LONGEST_WAIT_SECONDS = 86_400  # for a mirror it may be set to decades, which overflows the library's timer
_CHECKPOINT_MARKS = (b"PK", b"\x80\x02")  # torch writes a zip file, and before 1.6 a pickle
_XET_PAUSES = (1, 4)  # seconds before each further attempt


def locate(expert: Expert) -> Path:
    """The expert's checkpoint or model folder on this machine, downloaded first if need be."""
    if expert.weights:
        if expert.settings_hash not in (None, settings_digest(expert.weights, expert.settings_files)):
            raise UserError(
                f"The settings or tokeniser in {folder_of(expert.weights)} have changed since {expert.name} "
                "made its features. Put them back, or run `acp run` to extract with the new ones."
            )
        return expert.weights
    source = expert.published
    path = source.cached() or _download(expert, source)
    if isinstance(source, Url) and not sha256(path).startswith(source.expected_hash):
        raise UserError(
            f"{path} is not the checkpoint that {expert.name} needs: its SHA-256 should begin with "
            f"{source.expected_hash}. Delete it, and the next run will download it again."
        )
    return path


def locate_borrowed(expert: Expert, path: Path) -> dict[str, Path]:
    """The folder of each of the model's `borrowed_parts`, downloaded first if need be."""
    parts = borrowed_parts(path) if expert.loader.startswith("image_text") and is_open_clip(path) else {}
    return {
        key: part if isinstance(part, Path) else part.cached() or _download(expert, part)
        for key, part in parts.items()
    }


def check_support(expert: Expert) -> None:
    """Refuse a model that cannot be run. Of one that is not here yet, only the configs are fetched.

    Without a connection nothing is known of such a model, and it passes.
    """
    source = expert.source
    if folder := expert.weights or expert.published.cached():
        require_supported(expert, folder)
    elif isinstance(source, Hub) and not (source.files or source.revision) and source.part == "model":
        with suppress(DownloadError), _explained(expert, source), quiet_libraries():
            _examine_repository(expert, source, _listing(source))


def companion(expert: Expert, path: Path, *names: str) -> Path | None:
    """The first of these files that lies with the checkpoint, or else that the published model has."""
    for name in names:
        if (found := folder_of(path) / name).is_file():
            return found
    if isinstance(expert.source, Hub) and (published := [n for n in names if n in expert.source.files]):
        source = replace(expert.source, files=(published[0],))
        return (source.cached() or _download(expert, source)) / published[0]
    return None


def _download(expert: Expert, source: Hub | Url) -> Path:
    with _explained(expert, source):
        return _download_file(source) if isinstance(source, Url) else _download_repository(expert, source)


@contextmanager
def _explained(expert: Expert, source: Hub | Url) -> Iterator[None]:
    from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, HTTPError

    try:
        yield
    except GatedRepoError as error:
        raise UserError(
            f"{source.url} is gated. Accept its terms on that page, then give this machine a token of "
            "that account: run `hf auth login`, or set HF_TOKEN."
        ) from error
    except (OSError, http.client.HTTPException, HTTPError, EntryNotFoundError) as error:
        absent = getattr(getattr(error, "response", None), "status_code", None) in (401, 404)
        raise (UserError if absent else DownloadError)(_advice(expert, source, error, absent)) from error


def _download_file(source: Url) -> Path:
    with (
        urllib.request.urlopen(source.url, timeout=_TIMEOUT_SECONDS) as response,
        atomic_path(source.path) as unfinished,
    ):
        # A hotel's login page or half a file must not enter the cache, where it would stay.
        mark = response.read(2)
        if mark not in _CHECKPOINT_MARKS:
            raise OSError("the server sent something other than a checkpoint")
        with unfinished.open("wb") as file:
            file.write(mark)
            shutil.copyfileobj(response, file)
        if unfinished.stat().st_size < int(response.headers.get("Content-Length", 0)):
            raise OSError("the connection closed before the end of the file")
        if not sha256(unfinished).startswith(source.expected_hash):
            raise OSError(f"the file's SHA-256 does not begin with {source.expected_hash}")
    return source.path


def _download_repository(expert: Expert, source: Hub) -> Path:
    with quiet_libraries():
        for name in source.files or _files_of_part(expert, source):
            _download_from_hub(source, name)
    if folder := source.cached():
        return folder
    raise UserError(
        f"{source.url} does not hold a whole {source.part}, as transformers, Sentence-Transformers and "
        f"open_clip save one. {WHAT_AN_EXPERT_IS}"
    )


def _files_of_part(expert: Expert, source: Hub) -> list[str]:
    listing = _listing(source)
    if source.part == "tokeniser":
        return description_files(listing)
    if source.part == "checkpoint":
        return weight_files(listing, open_clip=False)
    folder = _examine_repository(expert, source, listing)
    return description_files(listing) + weight_files(listing, bool(folder and is_open_clip(folder, listing)))


def _listing(source: Hub) -> list[str]:
    from huggingface_hub import HfApi

    return HfApi().list_repo_files(source.repository, revision=source.revision)


def _examine_repository(expert: Expert, source: Hub, listing: list[str]) -> Path | None:
    """Fetch its configs, refuse a model that cannot be run, and return the folder that they are in."""
    for name in set(CONFIGS).intersection(listing):
        _download_from_hub(source, name)
    if folder := source.snapshot():
        require_supported(expert, folder, listing)
    return folder


def _download_from_hub(source: Hub, name: str) -> None:
    from huggingface_hub import constants, hf_hub_download
    from huggingface_hub.utils import tqdm

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT_SECONDS)
    no_bar: Any = partial(tqdm, disable=True)  # the library's own switch is for the whole process
    for pause in (*_XET_PAUSES, None):
        try:
            hf_hub_download(source.repository, name, revision=source.revision, tqdm_class=no_bar)
            return
        except RuntimeError as error:  # all that hf_xet raises for a 403, 429 or 503
            if pause is None:
                raise ConnectionError(error) from error
            time.sleep(pause)


def _advice(expert: Expert, source: Hub | Url, error: Exception, absent: bool) -> str:
    cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    check = "the name, and for a private model HF_TOKEN" if absent else "the name and the connection"
    others = (
        " The presets `siglip2`, `siglip` and `compact` take their weights from Hugging Face alone."
        if isinstance(source, Url) or expert.name == "resnext101"
        else ""
    )
    return (
        f"Could not download the weights of {expert.name} from {source.url} ({cause}). "
        f"Check {check}, or fetch them another way and give their path under the "
        f"`weights` key, as in `weights: {{{expert.name}: PATH}}`.{others}"
    )


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hide the model libraries' logs and warnings while they download or load. Errors are still raised."""
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)  # each library resets its own logger when it is first imported
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(previous)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide transformers' progress bars. Its own switch would also change those of the hub."""
    from transformers.utils.logging import set_tqdm_hook

    previous = set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(previous)
