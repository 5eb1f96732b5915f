"""The table of experts, and finding one by its name. Importing it loads no library."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from acp_retrieval.errors import UserError, did_you_mean
from acp_retrieval.features.experts import FLOATS, Expert
from acp_retrieval.features.weights.folders import (
    SENTENCE_SETTINGS,
    TEXT_SETTINGS,
    VISION_SETTINGS,
    Hub,
    Url,
    checkpoint_files,
    local_digest,
    processor_settings,
)

# For experts whose every int8 vector was within cosine 0.99 of float32 with the published weights.
_FLOATS_AND_INT8 = (*FLOATS, "int8")
# Many text models overflow in float16, as those built on Gemma or T5 do. Only a tested one is run in it.
_WIDE_FLOATS = ("float32", "bfloat16")
_OWN_PREPROCESSING = "the model's own"
_BICUBIC = 3  # Pillow's number for it
_REPOSITORY = r"\w[\w.-]*/\w[\w.-]*"

# The names in timm's form whose repositories hold a whole open_clip model, and not just its image tower.
_OPEN_CLIP_AT_TIMM = r"timm/\w+_clip(_\d+)?\.(openai|yfcc15m|cc12m|metaclip\w+|laion\w+_e\d+|\w+_s\d+b_b\d+k)"
# timm's smaller relatives of the paper's experts, for which `precision: int8` has been measured.
_TIMM_IN_INT8 = ("resnext50_32x4d.a1h_in1k", "densenet121.ra_in1k")


def _timm(
    name: str,
    model: str,
    licence: str = "see its model card",
    gflops: float = 20,
    revision: str | None = None,
) -> Expert:
    source = Hub(f"timm/{model}", ("model.safetensors",) if revision else (), revision, part="checkpoint")
    expert = partial(Expert, name, source=source, licence=licence, gflops=gflops, timm_name=model)
    if ".tv2_" in model:  # torchvision trains these at 176 pixels, and evaluates them at 224
        return expert("timm_models:load_at_test_size", preprocessing=f"timm's test configuration of {model}")
    return expert("timm_models:load", preprocessing=f"timm's configuration of {model}")


def _sentence(
    name: str,
    source: Hub,
    licence: str = "see its model card",
    gflops: float = 3,
    faithful: tuple[str, ...] = _WIDE_FLOATS,
) -> Expert:
    expert = Expert(name, "sentences:load", source, "the model's own modules", licence, gflops, prompt=None)
    return replace(expert, faithful=faithful, settings_files=SENTENCE_SETTINGS)


def _image_text(
    name: str,
    source: Hub | None,
    licence: str = "see its model card",
    faithful: tuple[str, ...] | None = None,
    pictures: str = _OWN_PREPROCESSING,
    texts: str = _OWN_PREPROCESSING,
) -> Expert:
    tower = partial(Expert, source=source, licence=licence, quantisable=True)
    text = tower(
        f"{name}-text",
        "image_text:load_text",
        preprocessing=texts,
        gflops=11,
        faithful=faithful or _WIDE_FLOATS,
        settings_files=TEXT_SETTINGS,
    )
    return tower(
        name,
        "image_text:load_vision",
        preprocessing=pictures,
        gflops=35,
        faithful=faithful or FLOATS,
        settings_files=VISION_SETTINGS,
        text_tower=text,
    )


_SIGLIP = Hub(
    "google/siglip-base-patch16-224",
    ("spiece.model", "model.safetensors"),  # its settings are the architecture's defaults
    "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
)
_SIGLIP2 = Hub(
    "google/siglip2-base-patch16-224",
    ("config.json", "preprocessor_config.json", "tokenizer.model", "model.safetensors"),
    "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
)

_VISUAL = (
    replace(_timm("resnext101", "resnext101_32x8d.tv2_in1k", "BSD-3-Clause", gflops=33), quantisable=True),
    Expert(
        "places365",
        "torchvision_models:load_places365",
        Url("http://places2.csail.mit.edu/models_places365/densenet161_places365.pth.tar"),
        "short side 256, bilinear, centre 224, ImageNet statistics",
        "CC BY",
        gflops=16,
        quantisable=True,
    ),
    Expert(
        "r2plus1d",
        "torchvision_models:load_r2plus1d",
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
        _timm("resnet50", "resnet50.a1_in1k", "Apache-2.0", 8.2, "767268603ca0cb0bfe326fa87277f19c419566ef"),
        quantisable=True,
        faithful=_FLOATS_AND_INT8,
    ),
    Expert(
        "dinov2",
        "dinov2:load",
        Hub("facebook/dinov2-small", ("model.safetensors",), "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
        "short side 256, bicubic, centre 224, ImageNet statistics, class token",
        "Apache-2.0",
        gflops=12,
        quantisable=True,
        faithful=_FLOATS_AND_INT8,
    ),
    _image_text(
        "siglip",
        _SIGLIP,
        "Apache-2.0",
        _FLOATS_AND_INT8,
        pictures="squashed to 224, bicubic, scaled to [-1, 1]",
        texts="lower case, no punctuation, padded to 64 tokens",
    ),
    _image_text("siglip2", _SIGLIP2, "Apache-2.0", _FLOATS_AND_INT8),
)

_TEXT = (
    *(expert.text_tower for expert in _VISUAL if expert.text_tower),
    Expert(
        "all-MiniLM-L6-v2",
        "minilm:load",
        Hub(
            "sentence-transformers/all-MiniLM-L6-v2",
            ("model.safetensors", "tokenizer.json"),
            "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
        ),
        "the model's own modules",
        "Apache-2.0",
        gflops=0.4,
        settings_files=SENTENCE_SETTINGS,
    ),
    _sentence(
        "all-mpnet-base-v2",
        Hub("sentence-transformers/all-mpnet-base-v2", revision="e8c3b32edf5434bc2275fc9bab85f82640a19130"),
        "Apache-2.0",
        gflops=2.6,
        faithful=FLOATS,
    ),
)

VISUAL_EXPERTS = {expert.name: expert for expert in _VISUAL}
TEXT_ENCODERS = {expert.name: expert for expert in _TEXT}


def find_expert(name: str, weights: Path | None = None) -> Expert:
    """A visual expert: from the table, from timm, or an image-text model by repository or absolute path."""
    if name in VISUAL_EXPERTS:
        return _with_weights(VISUAL_EXPERTS[name], weights)
    if re.fullmatch(r"timm/[a-z][\w-]*\.[\w.-]+", name) and not re.fullmatch(_OPEN_CLIP_AT_TIMM, name):
        return find_timm_model(name, weights)
    if Path(name).is_absolute():
        return _from_folder(name, weights or Path(name))
    # timm's own architectures are in lower case, unlike the open_clip models that it also publishes.
    if re.fullmatch(_REPOSITORY, name) and not re.fullmatch(r"timm/[a-z\d_]+", name):
        built_in = (e for e in _VISUAL if isinstance(e.source, Hub) and e.source.repository == name)
        return _with_weights(next(built_in, _image_text(name, Hub(name))), weights)
    raise UserError(
        f"Unknown expert '{name}'.{did_you_mean(name, VISUAL_EXPERTS)} Choose from "
        f"{', '.join(VISUAL_EXPERTS)}, or name a timm model with its tag, as in timm/resnet18.a1_in1k, "
        "or an image-text model by its repository or folder, as in google/siglip2-large-patch16-256."
    )


def find_timm_model(name: str, weights: Path | None = None) -> Expert:
    """The model that timm knows as `name`, less `timm/`."""
    model = name.removeprefix("timm/")
    expert = replace(_timm(name, model), quantisable=model in _TIMM_IN_INT8)
    if not (weights or expert.published.cached()):  # asking timm takes seconds, so the usual place is first
        from acp_retrieval.features.backbones.timm_models import published_weights

        expert = replace(expert, source=published_weights(model))
    return _with_weights(expert, weights)


def configured_expert(name: str, weights: Mapping[str, Path]) -> Expert:
    """A visual expert, given a config's whole `weights` section. Either tower's key stands for the pair."""
    plain = find_expert(name)
    pictures = weights.get(name) or weights.get(plain.name)
    texts = weights.get(plain.text_tower.name) if plain.text_tower else None
    if not (plain.text_tower and pictures and texts):
        return find_expert(name, pictures or texts)
    expert, tower = find_expert(name, pictures), _with_weights(plain.text_tower, texts)
    first, second = ([local_digest(file) for file in checkpoint_files(path)] for path in (pictures, texts))
    if first != second:
        raise UserError(
            f"weights.{expert.name} and weights.{tower.name} are different checkpoints, and towers only work "
            f"as the pair that was trained together. Keep weights.{expert.name} alone, with both towers."
        )
    return replace(expert, text_tower=tower)


def find_text_encoder(name: str, weights: Path | None = None) -> Expert:
    """A text encoder from the table, or any Sentence-Transformer as `organisation/name`."""
    if name in TEXT_ENCODERS:
        return _with_weights(TEXT_ENCODERS[name], weights)
    if re.fullmatch(_REPOSITORY, name):
        return _with_weights(_sentence(name, Hub(name)), weights)
    raise UserError(
        f"Unknown text encoder '{name}'.{did_you_mean(name, TEXT_ENCODERS)} Choose from "
        f"{', '.join(TEXT_ENCODERS)}, or name a Sentence-Transformer in full, as in intfloat/e5-small-v2."
    )


def _from_folder(name: str, folder: Path) -> Expert:
    if not folder.is_dir():
        raise UserError(f"experts: {folder} is not a folder. Give an image-text model's whole folder.")
    expert = _with_weights(_image_text(name, None), folder)
    assert expert.text_tower is not None
    return replace(expert, table="folder", text_tower=replace(expert.text_tower, table="folder-text"))


def _with_weights(expert: Expert, weights: Path | None) -> Expert:
    if weights is None:
        return expert
    if not weights.exists():
        raise UserError(
            f"weights.{expert.name}: {weights} does not exist. "
            f"Correct the path, or remove the key to download {expert.published.url}."
        )
    tower = expert.text_tower and _with_weights(expert.text_tower, weights)
    if tower and processor_settings(weights).get("resample", _BICUBIC) != _BICUBIC:  # as in SigLIP 2
        expert = replace(expert, preprocessing=_OWN_PREPROCESSING)
    # Nobody has measured int8 with these weights, so `auto` does not choose it.
    faithful = tuple(precision for precision in expert.faithful if precision != "int8")
    return replace(expert, weights=weights.absolute(), faithful=faithful, text_tower=tower)
