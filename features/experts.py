"""The table of experts: each one's weights, licence and cost. Importing it loads no library."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from acp_retrieval.features.errors import UserError
from acp_retrieval.features.weights.sources import Hub, Url, local_digest

PRECISIONS = ("auto", "float32", "bfloat16", "float16", "int8")

# Raise this when a change to decoding, sampling or a network moves the vectors.
VERSION = 1

_FLOATS = ("float32", "float16", "bfloat16")
# For experts whose every int8 vector was within cosine 0.99 of float32 with the published weights.
_FLOATS_AND_INT8 = (*_FLOATS, "int8")


@dataclass(frozen=True)
class Expert:
    """A pretrained network that turns pictures, clips or captions into vectors."""

    name: str
    loader: str  # "module:function" in features.backbones
    source: Hub | Url
    preprocessing: str
    licence: str
    gflops: float  # per frame, clip or caption
    video_only: bool = False
    quantisable: bool = False  # whether it has an int8 form
    faithful: tuple[str, ...] = _FLOATS  # precisions that `auto` may use, most exact first
    weights: Path | None = None  # a local checkpoint that replaces `source`

    def spec(self) -> dict[str, Any]:
        """All that moves the vectors, except sampling and precision."""
        return {
            "name": self.name,
            "weights": f"xxh3:{local_digest(self.weights)}" if self.weights else self.source.url,
            "preprocessing": self.preprocessing,
            "version": VERSION,
        }

    def pending_download(self) -> str | None:
        """The address that loading would download from, or None if the weights are on this machine."""
        return None if self.weights or self.source.cached() else self.source.url

    def accepted_precisions(self, requested: str) -> tuple[str, ...]:
        """The precisions of stored rows that satisfy a request, best first."""
        automatic = requested == "auto" or (requested == "int8" and not self.quantisable)
        return self.faithful if automatic else (requested,)


def _timm(name: str, model: str, licence: str = "see its model card", gflops: float = 20) -> Expert:
    source = Hub(f"timm/{model}", ("model.safetensors",))
    return Expert(name, "timm_models:load", source, f"timm's configuration of {model}", licence, gflops)


def _sentence(name: str, repository: str, licence: str = "see its model card", gflops: float = 3) -> Expert:
    return Expert(name, "sentences:load", Hub(repository), "the model's own modules", licence, gflops)


_SIGLIP = "google/siglip-base-patch16-224"

_VISUAL = (
    replace(_timm("resnext101", "resnext101_32x8d.tv2_in1k", "BSD-3-Clause", gflops=33), quantisable=True),
    Expert(
        "places365",
        "places365:load",
        Url("http://places2.csail.mit.edu/models_places365/densenet161_places365.pth.tar"),
        "short side 256, bilinear, centre 224, ImageNet statistics",
        "CC BY",
        gflops=16,
        quantisable=True,
    ),
    Expert(
        "r2plus1d",
        "r2plus1d:load",
        Url(
            "https://github.com/moabitcoin/ig65m-pytorch/releases/download/v1.0.0/"
            "r2plus1d_34_clip8_ig65m_from_scratch-9bae36ae.pth"
        ),
        "up to 3 clips of consecutive frames, 128x171, bilinear, centre 112, Kinetics statistics",
        "MIT (the code; no separate terms for the weights were found)",
        gflops=77,
        quantisable=True,
        video_only=True,
    ),
    replace(
        _timm("resnet50", "resnet50.a1_in1k", "Apache-2.0", gflops=8.2),
        quantisable=True,
        faithful=_FLOATS_AND_INT8,
    ),
    Expert(
        "dinov2",
        "dinov2:load",
        Hub("facebook/dinov2-small", ("model.safetensors",)),
        "short side 256, bicubic, centre 224, ImageNet statistics, class token",
        "Apache-2.0",
        gflops=12,
        quantisable=True,
        faithful=_FLOATS_AND_INT8,
    ),
    Expert(
        "siglip",
        "siglip:load_vision",
        Hub(_SIGLIP, ("model.safetensors",)),
        "squashed to 224, bicubic, scaled to [-1, 1]",
        "Apache-2.0",
        gflops=35,
        quantisable=True,
        faithful=_FLOATS_AND_INT8,
    ),
)

_TEXT = (
    Expert(
        "siglip-text",
        "siglip:load_text",
        Hub(_SIGLIP, ("model.safetensors", "spiece.model")),
        "lower case, no punctuation, padded to 64 tokens",
        "Apache-2.0",
        gflops=11,
        quantisable=True,
        faithful=_FLOATS_AND_INT8,
    ),
    Expert(
        "all-MiniLM-L6-v2",
        "minilm:load",
        Hub("sentence-transformers/all-MiniLM-L6-v2", ("model.safetensors", "tokenizer.json")),
        "the model's own modules",
        "Apache-2.0",
        gflops=0.4,
    ),
    _sentence("all-mpnet-base-v2", "sentence-transformers/all-mpnet-base-v2", "Apache-2.0", gflops=2.6),
)

VISUAL_EXPERTS = {expert.name: expert for expert in _VISUAL}
TEXT_ENCODERS = {expert.name: expert for expert in _TEXT}


def find_expert(name: str, weights: Path | None = None) -> Expert:
    """A visual expert from the table, or any timm model as `timm/<architecture>.<tag>`."""
    if name in VISUAL_EXPERTS:
        return _with_weights(VISUAL_EXPERTS[name], weights)
    if re.fullmatch(r"timm/[\w-]+\.[\w.-]+", name):
        return _with_weights(_timm(name, name.removeprefix("timm/")), weights)
    raise UserError(
        f"Unknown expert '{name}'.{did_you_mean(name, VISUAL_EXPERTS)} Choose from "
        f"{', '.join(VISUAL_EXPERTS)}, or name a timm model with its tag, as in timm/resnet18.a1_in1k."
    )


def find_text_encoder(name: str, weights: Path | None = None) -> Expert:
    """A text encoder from the table, or any Sentence-Transformer as `organisation/name`."""
    if name in TEXT_ENCODERS:
        return _with_weights(TEXT_ENCODERS[name], weights)
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        return _with_weights(_sentence(name, name), weights)
    raise UserError(
        f"Unknown text encoder '{name}'.{did_you_mean(name, TEXT_ENCODERS)} Choose from "
        f"{', '.join(TEXT_ENCODERS)}, or name a Sentence-Transformer in full, as in intfloat/e5-small-v2."
    )


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with its leading space, that offers the nearest known name. Empty if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[matches[0]]}'?" if matches else ""


def _with_weights(expert: Expert, weights: Path | None) -> Expert:
    if weights is None:
        return expert
    if not weights.exists():
        raise UserError(
            f"weights.{expert.name}: {weights} does not exist. "
            f"Correct the path, or remove the key to download {expert.source.url}."
        )
    # Nobody has measured int8 with these weights, so `auto` does not choose it.
    return replace(expert, weights=weights.absolute(), faithful=_FLOATS)
