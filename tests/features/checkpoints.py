"""Seeded stand-ins for the paper's three visual checkpoints, in their published layouts."""

import re
from pathlib import Path

import timm
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional
from torchvision.models import densenet161
from torchvision.models.video.resnet import BasicBlock, Conv2Plus1D, R2Plus1dStem, VideoResNet

FILE_NAMES = {
    "resnext101": "resnext101_32x8d.tv2_in1k.safetensors",
    "places365": "densenet161_places365.pth.tar",
    "r2plus1d": "r2plus1d_34_clip8_ig65m_from_scratch-9bae36ae.pth",
}


def write_paper_checkpoints(folder: Path) -> dict[str, Path]:
    """Paths by expert name, for the `weights` key. Files that are already there are kept."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / file for name, file in FILE_NAMES.items()}
    for name, path in paths.items():
        if not path.exists():
            _save(name, seeded_model(name).state_dict(), path)
    return paths


def blank_model(name: str) -> nn.Module:
    """The architecture as its publisher builds it, classifier included, on the meta device."""
    with torch.device("meta"):
        if name == "resnext101":
            return timm.create_model("resnext101_32x8d.tv2_in1k")
        if name == "places365":
            return densenet161(num_classes=365)
        model = VideoResNet(BasicBlock, [Conv2Plus1D] * 4, [3, 4, 6, 3], R2Plus1dStem, num_classes=487)
        model.layer2[0].conv2[0] = Conv2Plus1D(128, 128, 288)
        model.layer3[0].conv2[0] = Conv2Plus1D(256, 256, 576)
        model.layer4[0].conv2[0] = Conv2Plus1D(512, 512, 1152)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm3d):
            module.eps = 1e-3
    return model


@torch.no_grad()
def seeded_model(name: str) -> nn.Module:
    """Random weights, scaled as a trained network's are, so that features depend on the picture."""
    random = torch.Generator().manual_seed(0)
    model = blank_model(name).to_empty(device="cpu")
    for path, module in model.named_modules():
        if isinstance(module, nn.Conv2d | nn.Conv3d | nn.Linear):
            bound = (3 / module.weight[0].numel()) ** 0.5
            module.weight.uniform_(-bound, bound, generator=random)
            if module.bias is not None:
                module.bias.zero_()
        elif isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            module.reset_parameters()
            module.momentum = 1.0
            # Deep random networks amplify rounding, unless each residual branch adds only a little.
            ends_branch = path.endswith(("bn3", "conv2.1"))
            module.weight.uniform_(0.8, 1.2, generator=random).mul_(0.1 if ends_branch else 1)
            module.bias.uniform_(0, 0 if ends_branch else 0.6, generator=random)
    frames = (8,) if name == "r2plus1d" else ()
    colours = torch.randn(6, 3, *(1 for _ in frames), 1, 1, generator=random)
    blotches = colours + torch.randn(6, 3, *(2 for _ in frames), 6, 6, generator=random)
    side = 32 if frames else 64
    model.train()(functional.interpolate(blotches, size=(*frames, side, side)))  # sets BatchNorm's statistics
    return model.eval()


def _save(name: str, state: dict[str, torch.Tensor], path: Path) -> None:
    if name == "resnext101":
        save_file(state, path)
    elif name == "r2plus1d":
        torch.save(state, path)
    else:
        old = {
            "module." + re.sub(r"(denselayer\d+\.(?:norm|conv))(\d)", r"\1.\2", key): tensor
            for key, tensor in state.items()
            if not key.endswith("num_batches_tracked")
        }
        checkpoint = {"epoch": 90, "arch": "densenet161", "best_prec1": 0.0, "state_dict": old}
        torch.save(checkpoint, path, _use_new_zipfile_serialization=False)
