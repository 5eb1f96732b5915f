"""A model's folder, as transformers, Sentence-Transformers and open_clip lay it out."""

import json
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Any

from acp_retrieval.errors import UserError

# In order of preference. An index lists the shards of a checkpoint that is split over several files.
_TRANSFORMERS_CHECKPOINTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_OPEN_CLIP_CHECKPOINTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_CHECKPOINTS = (*_TRANSFORMERS_CHECKPOINTS, *_OPEN_CLIP_CHECKPOINTS)
_OPEN_CLIP_CONFIG = "open_clip_config.json"

_DESCRIPTIONS = (".json", ".txt", ".model", ".jinja")  # settings, vocabularies and tokenisers
_TOKENISERS = ("tokenizer_config.json", "tokenizer.json", "vocab.json", "vocab.txt")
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
    first = next((path / name for name in _CHECKPOINTS if (path / name).is_file()), path / _CHECKPOINTS[0])
    if first.suffix != ".json":
        return [first]
    return [path / name for name in sorted(set(read_settings(first)["weight_map"].values()))]


def is_open_clip(path: Path) -> bool:
    """Whether only open_clip can load it. A folder may hold the same model for transformers too."""
    for_transformers = "model_type" in read_settings(path / "config.json") and any(
        (path / name).is_file() for name in _TRANSFORMERS_CHECKPOINTS
    )
    return (path / _OPEN_CLIP_CONFIG).is_file() and not for_transformers


def processor_settings(path: Path) -> dict[str, Any]:
    """The settings of the image processor that was saved with a checkpoint. Empty if there is none."""
    folder = folder_of(path)
    within_processor = read_settings(folder / "processor_config.json").get("image_processor")
    return within_processor or read_settings(folder / "preprocessor_config.json")


def is_whole_model(folder: Path) -> bool:
    """Whether a download has finished, be it this project's or that of the model's own library."""
    if not all(file.is_file() for file in checkpoint_files(folder)):
        return False
    if is_open_clip(folder):
        return True
    modules = [
        module for module in read_settings(folder / "modules.json") if "Normalize" not in module["type"]
    ]
    config = read_settings(folder / "config.json")
    return (
        bool(config)
        and any((folder / name).is_file() for name in _TOKENISERS)
        and all((folder / module["path"] / "config.json").is_file() for module in modules)
        and ("vision_config" not in config or bool(processor_settings(folder)))
    )


def files_to_download(listing: Collection[str]) -> list[str]:
    """Of a repository's files, its descriptions and one form of its weights, the top folder's last.

    So a folder that holds the weights holds everything.
    """
    paths = sorted(map(PurePosixPath, listing), key=lambda path: (-len(path.parts), path))
    # Sentence-Transformers numbers its modules' folders. Other folders hold exports, as for ONNX.
    paths = [path for path in paths if len(path.parts) == 1 or re.match(r"\d+_", path.parts[0])]
    wanted = [path for path in paths if path.suffix in _DESCRIPTIONS and path.name not in _CHECKPOINTS]
    for folder in dict.fromkeys(path.parent for path in paths):
        if form := next((name for name in _CHECKPOINTS if str(folder / name) in listing), None):
            stem, extension = form.split(".")[:2]
            shards = folder / f"{stem}-*-of-*.{extension}"
            wanted.append(folder / form)
            wanted += [path for path in paths if form.endswith(".json") and path.match(str(shards))]
    return [str(path) for path in dict.fromkeys(wanted)]


def query_prompt(name: str, folder: Path) -> str:
    """What a Sentence-Transformer wants before a query. Captions get it too, as they stand for queries."""
    prompts = read_settings(folder / "config_sentence_transformers.json").get("prompts") or {}
    # The E5 models were published before that file could hold prompts. Only their cards name one.
    return prompts.get("query") or ("query: " if _E5.search(name) else "")
