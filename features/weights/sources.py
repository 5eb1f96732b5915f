"""Where published weights come from, and where they are kept."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Hub:
    """Files of a Hugging Face repository. With none named, it is a whole Sentence-Transformer."""

    repository: str
    files: tuple[str, ...] = ()

    @property
    def url(self) -> str:
        return f"https://huggingface.co/{self.repository}"

    def cached(self) -> Path | None:
        """The folder in Hugging Face's cache that holds the files, if they are all there."""
        from huggingface_hub import try_to_load_from_cache

        def find(name: str) -> Path | None:
            found = try_to_load_from_cache(self.repository, name)
            return Path(found) if isinstance(found, str) else None

        names = self.files or _sentence_transformer_files(find)
        paths = [find(name) for name in names]
        return paths[0].parent if paths[0] and all(paths) else None


def _sentence_transformer_files(find: Callable[[str], Path | None]) -> list[str]:
    """Those that show the download to have finished. The pooling module's comes after the tokeniser's."""
    listing = find("modules.json")
    modules = json.loads(listing.read_bytes()) if listing else []
    folders = [module["path"] for module in modules if module["path"] and "Normalize" not in module["type"]]
    network = "pytorch_model.bin" if find("pytorch_model.bin") else "model.safetensors"
    return ["config.json", network, "tokenizer_config.json", *(f"{folder}/config.json" for folder in folders)]


@dataclass(frozen=True)
class Url:
    """One checkpoint file on the web."""

    url: str

    @property
    def path(self) -> Path:
        """Its place in torch's own cache, so that a copy fetched by torch.hub is found."""
        cache_home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        torch_home = Path(os.environ.get("TORCH_HOME") or Path(cache_home, "torch")).expanduser()
        return torch_home / "hub" / "checkpoints" / self.url.rpartition("/")[2]

    def cached(self) -> Path | None:
        return self.path if self.path.is_file() else None


def local_digest(path: Path) -> str:
    """A hash of a checkpoint file, or of every visible file in a model's folder."""
    from acp_retrieval.features.files import digest

    if path.is_file():
        return _file_digest(path)
    names = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
    visible = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    return digest([(name.as_posix(), _file_digest(path / name)) for name in visible])


@cache
def sha256(path: Path) -> str:
    """The hash that `sha256sum` prints, by which people compare downloads."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _file_digest(path: Path) -> str:
    status = path.stat()
    return _remembered_digest(path, status.st_size, status.st_mtime_ns)


@cache
def _remembered_digest(path: Path, _size: int, _modified: int) -> str:
    from acp_retrieval.features.files import file_digest

    return file_digest(path)
