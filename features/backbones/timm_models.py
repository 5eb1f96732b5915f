"""Any timm model, with the preprocessing that timm records for its weights."""

import inspect
import math
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import resolve_model_data_config

from acp_retrieval.errors import UserError, did_you_mean
from acp_retrieval.features.backbones.network import Forward, VisualNetwork, autocast
from acp_retrieval.features.decoding.pieces import View
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.kernels.convolutions import optimise
from acp_retrieval.features.kernels.runtime import Runtime
from acp_retrieval.features.weights.checkpoints import in_current_format, reading, require_match
from acp_retrieval.features.weights.folders import Hub, Url, checkpoint_files

# These layers find small differences between large numbers, so their rounding costs more than all the rest.
_RESNET_ENTRANCE = ("conv1", "layer1.0.")


def load(expert: Expert, path: Path, runtime: Runtime, test_size: bool = False) -> VisualNetwork:
    assert expert.timm_name
    model = _create(expert.timm_name, path)
    config = resolve_model_data_config(model, use_test_size=test_size)
    view = _view(config)
    return VisualNetwork(_prepare(model, view, runtime), view, config["mean"], config["std"], runtime)


load_at_test_size = partial(load, test_size=True)


def published_weights(name: str) -> Hub | Url:
    """Where timm's own config says that a model's weights are."""
    config = _pretrained_config(name)
    return Hub(config.hf_hub_id, part="checkpoint") if config.hf_hub_id else Url(config.url)


def _pretrained_config(name: str) -> Any:
    if name not in (known := timm.list_pretrained()):
        raise UserError(
            f"timm {timm.__version__} has no model '{name}'.{did_you_mean(name, known)} "
            "Check the name, or upgrade timm."
        )
    return timm.get_pretrained_cfg(name)


def _create(name: str, path: Path) -> torch.nn.Module:
    """The model without its classifier. timm's own loading would then overlook any missing tensor."""
    classifiers = _pretrained_config(name).classifier or ()
    model: Any = timm.create_model(name, num_classes=0)
    from_other_layouts = getattr(inspect.getmodule(model), "checkpoint_filter_fn", None)
    with reading(), in_current_format(checkpoint_files(path)[0]) as file:
        keys = timm.models.load_checkpoint(model, str(file), strict=False, filter_fn=from_other_layouts)
    heads = {name.split(".")[0] for name in ([classifiers] if isinstance(classifiers, str) else classifiers)}
    extra = [key for key in keys.unexpected_keys if key.split(".")[0] not in heads | {"AuxLogits"}]
    require_match(keys.missing_keys, extra)
    return model.eval().requires_grad_(False)


def _view(config: dict[str, Any]) -> View:
    _, height, width = config["input_size"]
    scaled = (math.floor(height / config["crop_pct"]), math.floor(width / config["crop_pct"]))
    squash = config["crop_mode"] == "squash" or height != width
    return View(scaled if squash else scaled[0], (height, width), config["interpolation"])


def _prepare(model: torch.nn.Module, view: View, runtime: Runtime) -> Forward:
    if type(model) is timm.models.ResNet:
        return optimise(model, view, runtime, _RESNET_ENTRANCE)
    if type(model) is timm.models.DenseNet:
        return optimise(model, view, runtime)
    model.to(runtime.device)  # other families may not be traceable

    def forward(pixels: torch.Tensor) -> torch.Tensor:
        with autocast(runtime):
            return model(pixels)

    return forward
