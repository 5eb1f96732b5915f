"""DINOv2 ViT-S/14 (Oquab et al., 2023). The feature is the class token."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from acp_retrieval.features.backbones.network import IMAGENET_MEAN, IMAGENET_STD, VisualNetwork
from acp_retrieval.features.backbones.transformer import (
    Block,
    BlockWeights,
    Norm,
    Patches,
    Shape,
    read_block,
    run_blocks,
)
from acp_retrieval.features.decoding.pieces import View
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.kernels.linear import scaled
from acp_retrieval.features.kernels.runtime import Runtime
from acp_retrieval.features.weights.checkpoints import Weights

_SHAPE = Shape(width=384, heads=6, depth=12, gelu="none", eps=1e-6)
_VIEW = View(256, (224, 224), "bicubic", round_down=True)
_PATCH, _GRID, _TRAINED_GRID = 14, 16, 37
_NAMES = (
    "norm1 attention.attention.query attention.attention.key attention.attention.value "
    "attention.output.dense norm2 mlp.fc1 mlp.fc2"
)


def load(_expert: Expert, path: Path, runtime: Runtime) -> VisualNetwork:
    weights, width = Weights(path), _SHAPE.width
    positions = weights.take("embeddings.position_embeddings", 1, 1 + _TRAINED_GRID**2, width)
    class_token = runtime.place(weights.take("embeddings.cls_token", 1, 1, width) + positions[:, :1])
    projection = weights.layer("embeddings.patch_embeddings.projection", width, 3, _PATCH, _PATCH)
    patches = Patches(projection, _resampled(positions[:, 1:]), runtime)
    # On line drawings, int8 in the first block causes four times the error of all the others together.
    runtimes = [runtime.unquantised()] + [runtime] * (_SHAPE.depth - 1)
    blocks = [Block(_read_block(weights, index), _SHAPE, chosen) for index, chosen in enumerate(runtimes)]
    norm = Norm(weights.layer("layernorm", width), _SHAPE, runtime)
    weights.finish(unused=("embeddings.mask_token",))

    def forward(pixels: Tensor) -> Tensor:
        tokens = torch.cat([class_token.expand(len(pixels), -1, -1), patches(pixels)], dim=1)
        return norm(run_blocks(blocks, tokens, keep=slice(1)))[:, 0]

    return VisualNetwork(forward, _VIEW, IMAGENET_MEAN, IMAGENET_STD, runtime)


def _resampled(positions: Tensor) -> Tensor:
    """The position embeddings of 518 pixels, (1, 37², width), for 224 pixels: (1, 16², width)."""
    grid = positions.unflatten(1, (_TRAINED_GRID, _TRAINED_GRID)).movedim(-1, 1)
    return functional.interpolate(grid, size=(_GRID, _GRID), mode="bicubic").movedim(1, -1).flatten(1, 2)


def _read_block(weights: Weights, index: int) -> BlockWeights:
    """Read one block, with LayerScale folded into the layers before it."""
    prefix = f"encoder.layer.{index}"
    block = read_block(weights, prefix, _NAMES, _SHAPE.width)
    first, second = (weights.take(f"{prefix}.layer_scale{i}.lambda1", _SHAPE.width) for i in (1, 2))
    return block._replace(out=scaled(block.out, first), down=scaled(block.down, second))
