"""DenseNet-161 trained on Places365 (Zhou et al., 2017): what scene a picture shows."""

import re
from pathlib import Path

import torch
from torch import nn
from torchvision.models import densenet161

from acp_retrieval.features.backbones.network import IMAGENET_MEAN, IMAGENET_STD, VisualNetwork
from acp_retrieval.features.decoding.pieces import View
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.kernels.convolutions import optimise
from acp_retrieval.features.kernels.runtime import Runtime
from acp_retrieval.features.weights.checkpoints import fill, read_checkpoint, reading

_VIEW = View(256, (224, 224), "bilinear")


def load(_expert: Expert, path: Path, runtime: Runtime) -> VisualNetwork:
    with torch.device("meta"):
        model = densenet161(num_classes=365)
    with reading():
        state = {_modern(key): tensor for key, tensor in read_checkpoint(path)["state_dict"].items()}
    fill(model, state)
    model.classifier = nn.Identity()
    return VisualNetwork(optimise(model, _VIEW, runtime), _VIEW, IMAGENET_MEAN, IMAGENET_STD, runtime)


def _modern(key: str) -> str:
    """The checkpoint was saved from DataParallel, when a layer could still be called `norm.1`."""
    return re.sub(r"\.(norm|conv)\.([12])\.", r".\1\2.", key.removeprefix("module."))
