"""A model's folder, as transformers, Sentence-Transformers and open_clip lay it out, and its hashes."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from acp_retrieval.errors import UserError
from acp_retrieval.features.files import digest, file_digest

# In order of preference. An index lists the shards of a checkpoint that is split over several files.
_TRANSFORMERS_CHECKPOINTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_OPEN_CLIP_CHECKPOINTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_CHECKPOINTS = (*_TRANSFORMERS_CHECKPOINTS, *_OPEN_CLIP_CHECKPOINTS)
OPEN_CLIP_CONFIG = "open_clip_config.json"
CONFIGS = ("config.json", OPEN_CLIP_CONFIG)  # enough to tell what kind of model it is

_DESCRIPTIONS = (".json", ".txt", ".model", ".jinja")  # settings, vocabularies and tokenisers
_TOKENISERS = ("tokenizer_config.json", "tokenizer.json", "vocab.json", "vocab.txt")
# What the loaders read beside a checkpoint, as patterns. A loader that reads another file must list it here.
VISION_SETTINGS = ("config.json", "preprocessor_config.json", "processor_config.json")
TEXT_SETTINGS = ("config.json", "spiece.model", "tokenizer.json", "tokenizer.model", "tokenizer_config.json")
SENTENCE_SETTINGS = ("[0-9]*_*",)  # Sentence-Transformers numbers its modules' folders

_E5 = re.compile(r"(^|[/_-])e5-(small|base|large)(?!.*instruct)", re.IGNORECASE)


def read_settings(path: Path | None) -> Any:
    """A JSON file's content, or an empty mapping if there is no such file."""
    if path is None or not path.is_file():
        return {}
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Fetch the model again.") from error


def folder_of(path: Path) -> Path:
    """The folder that describes a checkpoint."""
    return path if path.is_dir() else path.parent


def checkpoint_files(path: Path) -> list[Path]:
    """The files that hold the tensors of a checkpoint or folder. They need not exist."""
    if not path.is_dir():
        return [path]
    forms = _OPEN_CLIP_CHECKPOINTS + _CHECKPOINTS if is_open_clip(path) else _CHECKPOINTS
    first = next((path / name for name in forms if (path / name).is_file()), path / forms[0])
    if first.suffix != ".json":
        return [first]
    return [path / name for name in sorted(set(read_settings(first)["weight_map"].values()))]


def is_open_clip(path: Path, listing: Collection[str] | None = None) -> bool:
    """Whether only open_clip can load it. `listing` names its files, where not all are here yet.

    A folder may hold the same model for transformers too. A `config.json` that does not describe both towers
    is timm's, or a stub for the hub's own use.
    """
    if not (path / OPEN_CLIP_CONFIG).is_file():
        return False
    config, names = read_settings(path / "config.json"), listing or [file.name for file in path.iterdir()]
    described = {"model_type", "vision_config", "text_config"} <= config.keys() and "auto_map" not in config
    return not (described and any(name in names for name in _TRANSFORMERS_CHECKPOINTS))


def borrowed_parts(folder: Path) -> dict[str, Hub | Path]:
    """What an open_clip model takes from other repositories or folders, by the key that names each.

    That is the architecture of a text tower from transformers, and a tokeniser if it has none of its own.
    """
    text = read_settings(folder / OPEN_CLIP_CONFIG).get("model_cfg", {}).get("text_cfg", {})
    parts = {}
    if name := text.get("hf_model_name"):
        parts["hf_model_name"] = Hub(name, ("config.json",))
    if (name := text.get("hf_tokenizer_name")) and not _has_tokeniser(folder):
        parts["hf_tokenizer_name"] = Hub(name, part="tokeniser")
    return {key: Path(text[key]) if Path(text[key]).is_absolute() else hub for key, hub in parts.items()}


def processor_settings(path: Path) -> dict[str, Any]:
    """The settings of the image processor that was saved with a checkpoint. Empty if there is none."""
    folder = folder_of(path)
    within_processor = read_settings(folder / "processor_config.json").get("image_processor")
    return within_processor or read_settings(folder / "preprocessor_config.json")


def _is_whole_model(folder: Path) -> bool:
    """Whether a download has finished, be it this project's or that of the model's own library."""
    if is_open_clip(folder):
        return any((folder / name).is_file() for name in _OPEN_CLIP_CHECKPOINTS)
    # A Sentence-Transformer's first module is its network, and a model without modules is only that.
    modules = [each for each in read_settings(folder / "modules.json") if "Normalize" not in each["type"]]
    first, *others = [folder / module["path"] for module in modules] or [folder]
    config = read_settings(first / "config.json")
    return (
        _has_checkpoint(first)
        and _has_tokeniser(first)
        and (bool(config) or any("StaticEmbedding" in module["type"] for module in modules[:1]))
        and all((other / "config.json").is_file() for other in others)
        and ("vision_config" not in config or bool(processor_settings(first)))
    )


def _has_checkpoint(folder: Path) -> bool:
    return folder.is_dir() and all(file.is_file() for file in checkpoint_files(folder))


def _has_tokeniser(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _TOKENISERS)


_IS_WHOLE = {"model": _is_whole_model, "checkpoint": _has_checkpoint, "tokeniser": _has_tokeniser}


def description_files(listing: Collection[str]) -> list[str]:
    """A repository's settings and tokenisers."""
    paths = _model_files(listing)
    return [str(path) for path in paths if path.suffix in _DESCRIPTIONS and path.name not in _CHECKPOINTS]


def weight_files(listing: Collection[str], open_clip: bool) -> list[str]:
    """One form of a repository's weights. The network's come last, so a download that has them is whole."""
    paths, wanted = _model_files(listing), []
    forms = _OPEN_CLIP_CHECKPOINTS if open_clip else _CHECKPOINTS
    for folder in sorted({path.parent for path in paths}, reverse=True):
        if form := next((name for name in forms if str(folder / name) in listing), None):
            stem, extension = form.split(".")[:2]
            shards = folder / f"{stem}-*-of-*.{extension}"
            wanted.append(folder / form)
            wanted += [path for path in paths if form.endswith(".json") and path.match(str(shards))]
    return [str(path) for path in dict.fromkeys(wanted)]


def _model_files(listing: Collection[str]) -> list[PurePosixPath]:
    """Sentence-Transformers numbers its modules' folders. Other folders hold exports, as for ONNX."""
    paths = sorted(map(PurePosixPath, listing))
    return [path for path in paths if len(path.parts) == 1 or re.match(r"\d+_", path.parts[0])]


def query_prompt(name: str, folder: Path) -> str:
    """What a Sentence-Transformer wants before a query. Captions get it too, as they stand for queries."""
    prompts = read_settings(folder / "config_sentence_transformers.json").get("prompts") or {}
    # The E5 models were published before that file could hold prompts. Only their cards name one.
    return prompts.get("query") or ("query: " if _E5.search(name) else "")


def local_digest(path: Path) -> str:
    """A hash of a checkpoint file, or of every visible file in a model's folder."""
    if path.is_file():
        return _remembered(file_digest, path)
    names = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
    visible = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    return digest([(name.as_posix(), _remembered(file_digest, path / name)) for name in visible])


def settings_digest(path: Path, patterns: Collection[str]) -> str | None:
    """A hash of the files that match `patterns` and that `local_digest(path)` does not cover, if any do.

    Those are the files beside a checkpoint file, or the links to other folders within a model's folder.
    """
    found = sorted(file for pattern in patterns for file in folder_of(path).glob(pattern) if file.exists())
    if path.is_dir():
        found = [file for file in found if file.is_symlink() and file.is_dir()]
    return digest([(file.name, local_digest(file)) for file in found]) if found else None


def sha256(path: Path) -> str:
    """The hash that `sha256sum` prints, by which people compare downloads."""
    return _remembered(_sha256, path)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _remembered(hasher: Callable[[Path], str], path: Path) -> str:
    status = path.stat()
    return _hash(hasher, path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@cache
def _hash(hasher: Callable[[Path], str], path: Path, *_state: int) -> str:
    return hasher(path)


@dataclass(frozen=True)
class Hub:
    """Files of a Hugging Face repository. With none named, they are whichever make up the `part`."""

    repository: str
    files: tuple[str, ...] = ()
    revision: str | None = None  # a commit; None is whichever `main` was when it was downloaded
    part: Literal["model", "checkpoint", "tokeniser"] = "model"

    @property
    def url(self) -> str:
        return f"https://huggingface.co/{self.repository}"

    def cached(self) -> Path | None:
        """The `snapshot`, if the files are all there."""
        if (folder := self.snapshot()) is None:
            return None
        if self.files:
            return folder if all((folder / name).is_file() for name in self.files) else None
        return folder if _IS_WHOLE[self.part](folder) else None

    def snapshot(self) -> Path | None:
        """The revision's folder in Hugging Face's cache. None until `main` has been looked up."""
        from huggingface_hub.constants import HF_HUB_CACHE  # its lookup functions are slow to import

        home = Path(HF_HUB_CACHE, "models--" + self.repository.replace("/", "--"))
        main = home / "refs" / "main"
        revision = self.revision or (main.read_text().strip() if main.is_file() else None)
        return None if revision is None else home / "snapshots" / revision

    def provenance(self) -> dict[str, str] | None:
        if self.revision:
            return {"revision": self.revision}
        return {"revision": folder.name} if (folder := self.cached()) else None

    def pinned(self, provenance: Mapping[str, str]) -> Hub:
        return replace(self, revision=provenance.get("revision", self.revision))


@dataclass(frozen=True)
class Url:
    """One checkpoint file on the web."""

    url: str
    sha256: str | None = None

    @property
    def path(self) -> Path:
        """The file's place in torch's own cache, so that a copy fetched by torch.hub is found."""
        cache_home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        torch_home = Path(os.environ.get("TORCH_HOME") or Path(cache_home, "torch")).expanduser()
        return torch_home / "hub" / "checkpoints" / self.url.rpartition("/")[2]

    @property
    def expected_hash(self) -> str:
        """How the file's SHA-256 must begin. By torch.hub's convention, a file's name may end in that."""
        named = re.search(r"-([0-9a-f]{8,})\.", self.path.name)
        return self.sha256 or (named[1] if named else "")

    def cached(self) -> Path | None:
        return self.path if self.path.is_file() else None

    def provenance(self) -> dict[str, str] | None:
        if self.sha256:
            return {"sha256": self.sha256}
        return {"sha256": sha256(self.path)} if self.cached() else None

    def pinned(self, provenance: Mapping[str, str]) -> Url:
        return replace(self, sha256=provenance.get("sha256", self.sha256))
