"""Fetching published weights, with failures that say what to do instead."""

import http.client
import shutil
import urllib.request
from pathlib import Path

from acp_retrieval.features.errors import DownloadError, UserError
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.files import atomic_path
from acp_retrieval.features.weights.quiet import quiet_libraries
from acp_retrieval.features.weights.sources import Hub, Url

_TIMEOUT_SECONDS = 30
_CHECKPOINT_MARKS = (b"PK", b"\x80\x02")  # torch writes a zip file, and before 1.6 a pickle


def locate(expert: Expert) -> Path:
    """The expert's checkpoint or model folder on this machine, downloaded first if need be."""
    if found := expert.weights or expert.source.cached():
        return found
    from huggingface_hub.errors import EntryNotFoundError, HTTPError

    try:
        if isinstance(expert.source, Url):
            return _download_file(expert.source)
        return _download_repository(expert.source)
    except (OSError, http.client.HTTPException, HTTPError, EntryNotFoundError) as error:
        absent = getattr(getattr(error, "response", None), "status_code", None) in (401, 404)
        raise (UserError if absent else DownloadError)(_advice(expert, error)) from error


def _download_file(source: Url) -> Path:
    with (
        urllib.request.urlopen(source.url, timeout=_TIMEOUT_SECONDS) as response,
        atomic_path(source.path) as partial,
        partial.open("wb") as file,
    ):
        # A hotel's login page or half a file must not enter the cache, where it would stay.
        mark = response.read(2)
        if mark not in _CHECKPOINT_MARKS:
            raise OSError("the server sent something other than a checkpoint")
        file.write(mark)
        shutil.copyfileobj(response, file)
        if file.tell() < int(response.headers.get("Content-Length", 0)):
            raise OSError("the connection closed before the end of the file")
    return source.path


def _download_repository(source: Hub) -> Path:
    from huggingface_hub import hf_hub_download

    with quiet_libraries():
        paths = [hf_hub_download(source.repository, name) for name in source.files or ("config.json",)]
        if not source.files:
            from sentence_transformers import SentenceTransformer

            SentenceTransformer(source.repository, device="cpu")  # only it knows which files it needs
    return Path(paths[0]).parent


def _advice(expert: Expert, error: Exception) -> str:
    cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    ways_out = (
        "The presets `compact` and `siglip` take their weights from Hugging Face alone."
        if isinstance(expert.source, Url) or expert.name in ("resnext101", "all-mpnet-base-v2")
        else "The presets `compact`, `siglip` and `paper` each use different weights."
    )
    return (
        f"Could not download the weights of {expert.name} from {expert.source.url} ({cause}). "
        f"Check the name and the connection, or fetch them another way and give their path under the "
        f"`weights` key, as in `weights: {{{expert.name}: PATH}}`. {ways_out}"
    )
