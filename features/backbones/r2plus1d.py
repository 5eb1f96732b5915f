"""R(2+1)D-34 trained on IG-65M (Ghadiyaram et al., 2019): what happens in a clip."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import nn
from torchvision.models.video.resnet import BasicBlock, Conv2Plus1D, R2Plus1dStem, VideoResNet

from acp_retrieval.features.backbones.network import VisualNetwork
from acp_retrieval.features.decoding.pieces import View
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.kernels.convolutions import optimise
from acp_retrieval.features.kernels.runtime import Runtime
from acp_retrieval.features.weights.checkpoints import fill, read_checkpoint, reading

_VIEW = View((128, 171), (112, 112), "bilinear", clip_frames=8)
_MEAN = (0.43216, 0.394666, 0.37645)
_STD = (0.22803, 0.22145, 0.216989)
_CLASSES_OF_32_FRAME_MODEL = 359


def architecture(classes: int) -> VideoResNet:
    """torchvision's network, with the two ways in which the Caffe2 original differs from it."""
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


def load(_expert: Expert, path: Path, runtime: Runtime) -> VisualNetwork:
    state = read_checkpoint(path)
    with reading():
        classes = len(state["fc.bias"])
    with torch.device("meta"):
        model = architecture(classes)
    fill(model, state)
    model.fc = nn.Identity()
    view = replace(_VIEW, clip_frames=32) if classes == _CLASSES_OF_32_FRAME_MODEL else _VIEW
    return VisualNetwork(optimise(model, view, runtime), view, _MEAN, _STD, runtime)
