"""The paper's scene and action experts, which are built from torchvision's networks."""

import re
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn
from torchvision.models import densenet161
from torchvision.models.video.resnet import BasicBlock, Conv2Plus1D, R2Plus1dStem, VideoResNet

from acp_retrieval.features.backbones.network import IMAGENET_MEAN, IMAGENET_STD, VisualNetwork
from acp_retrieval.features.decoding.pieces import View
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.kernels.convolutions import optimise
from acp_retrieval.features.kernels.runtime import Runtime
from acp_retrieval.features.weights.checkpoints import fill, read_checkpoint, reading

_PLACES_VIEW = View(256, (224, 224), "bilinear")

_R2PLUS1D_VIEW = View((128, 171), (112, 112), "bilinear", clip_frames=8)
_KINETICS_MEAN = (0.43216, 0.394666, 0.37645)
_KINETICS_STD = (0.22803, 0.22145, 0.216989)
_CLASSES_OF_32_FRAME_MODEL = 359


def load_places365(_expert: Expert, path: Path, runtime: Runtime) -> VisualNetwork:
    """DenseNet-161 trained on Places365 (Zhou et al., 2017): what scene a picture shows."""
    with torch.device("meta"):
        model = densenet161(num_classes=365)
    with reading():
        state = {_modern(key): tensor for key, tensor in read_checkpoint(path)["state_dict"].items()}
    fill(model, state)
    model.classifier = nn.Identity()
    return VisualNetwork(
        optimise(model, _PLACES_VIEW, runtime), _PLACES_VIEW, IMAGENET_MEAN, IMAGENET_STD, runtime
    )


def _modern(key: str) -> str:
    """Today's name for a key that was saved from DataParallel, when a layer could be called `norm.1`."""
    return re.sub(r"\.(norm|conv)\.([12])\.", r".\1\2.", key.removeprefix("module."))


def architecture(classes: int) -> VideoResNet:
    """torchvision's R(2+1)D, with the two ways in which the Caffe2 original differs from it."""
    model = VideoResNet(BasicBlock, [Conv2Plus1D] * 4, [3, 4, 6, 3], R2Plus1dStem, num_classes=classes)
    for stage, width, middle in (
        (model.layer2, 128, 288),
        (model.layer3, 256, 576),
        (model.layer4, 512, 1152),
    ):
        stage[0].conv2[0] = Conv2Plus1D(width, width, middle)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm3d):
            module.eps = 1e-3  # not in the checkpoint, so a wrong value would load without complaint
    return model


def load_r2plus1d(_expert: Expert, path: Path, runtime: Runtime) -> VisualNetwork:
    """R(2+1)D-34 trained on IG-65M (Ghadiyaram et al., 2019): what happens in a clip."""
    state = read_checkpoint(path)
    with reading():
        classes = len(state["fc.bias"])
    with torch.device("meta"):
        model = architecture(classes)
    fill(model, state)
    model.fc = nn.Identity()
    view = (
        replace(_R2PLUS1D_VIEW, clip_frames=32) if classes == _CLASSES_OF_32_FRAME_MODEL else _R2PLUS1D_VIEW
    )
    return VisualNetwork(optimise(model, view, runtime), view, _KINETICS_MEAN, _KINETICS_STD, runtime)
