"""Refusing a model that cannot be run, from its settings alone and so before its weights are fetched."""

from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from acp_retrieval.errors import UserError
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.weights.folders import is_open_clip, read_settings

WHAT_AN_EXPERT_IS = "An expert is an image-text model, or a timm model with its tag."


def require_supported(expert: Expert, folder: Path, listing: Collection[str] | None = None) -> None:
    """`listing` names the model's files where `folder` does not hold them all yet."""
    library = expert.loader.partition(":")[0]
    if library == "image_text" and is_open_clip(folder, listing):
        if find_spec("open_clip") is None:
            raise UserError(
                f"{expert.name} is an open_clip model, and that library is not installed. Add it with "
                "`pip install open_clip_torch`, or install acp-retrieval with its `open-clip` extra."
            )
    elif library in ("image_text", "sentences"):
        require_no_remote_code(expert, folder)
        kind = read_settings(folder / "config.json").get("model_type", "siglip")
        if library == "image_text" and kind != "siglip":  # the usual kind is known without any import
            _require_both_towers(expert, kind)


def require_no_remote_code(expert: Expert, folder: Path) -> None:
    config = read_settings(folder / "config.json")
    if "auto_map" in config and not _network_class(config.get("model_type", "")):
        raise UserError(
            f"{expert.name} is not supported: it needs `trust_remote_code`, and code that comes with a "
            "model is never run. Choose another model, or supply its vectors under `features`."
        )


def _require_both_towers(expert: Expert, kind: str) -> None:
    if not (network := _network_class(kind)):
        fault = f"the installed transformers knows no model of the type `{kind}`"
    elif hasattr(network, "get_image_features") and hasattr(network, "get_text_features"):
        return
    elif hasattr(network, "get_video_features"):
        fault = f"its {network.__name__} embeds whole clips, and this tool embeds a video frame by frame"
    else:
        fault = f"its {network.__name__} does not embed both pictures and texts"
    raise UserError(f"{expert.name} is not supported: {fault}. {WHAT_AN_EXPERT_IS}")


def _network_class(kind: str) -> Any:
    from transformers import CONFIG_MAPPING, MODEL_MAPPING

    if kind not in CONFIG_MAPPING or CONFIG_MAPPING[kind] not in MODEL_MAPPING:
        return None
    return MODEL_MAPPING[CONFIG_MAPPING[kind]]
