"""Bytes (1, tokens, inputs) times a matrix of int8 weights, through whichever operator is faster here."""

import torch
from torch import Tensor
from torch.nn import functional

from acp_retrieval.features.kernels import onednn
from acp_retrieval.features.kernels.int8 import Int8Weights
from acp_retrieval.features.kernels.processor import has_vnni

TYPICAL_ROWS = 256
_POINTWISE = ((1, 1), (0, 0), (1, 1), 1)  # a convolution's stride, padding, dilation and groups


class _AsMatrix:
    def __init__(self, weights: Int8Weights, zero: int, gelu: bool) -> None:
        shape = [TYPICAL_ROWS, weights.integers.shape[1]]
        packed = onednn.call("onednn.qlinear_prepack", weights.integers, shape)
        self._operands = (zero, packed, weights.scales, weights.zero_points)
        self._activation: tuple[object, ...] = ("gelu", [], "none") if gelu else ("none", [], "")

    def __call__(self, integers: Tensor, scale: float, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
        operands = (integers, scale, *self._operands, bias)
        return onednn.call("onednn.qlinear_pointwise.default", *operands, 1.0, 0, dtype, *self._activation)


class _AsConvolution:
    def __init__(self, weights: Int8Weights, zero: int, gelu: bool) -> None:
        kernel, shape = weights.integers[..., None, None], [1, weights.integers.shape[1], 1, TYPICAL_ROWS]
        layout = (1.0, zero, *_POINTWISE, shape)
        packed = onednn.call("onednn.qconv_prepack", kernel, weights.scales, *layout)
        self._operands = (zero, packed, weights.scales, weights.zero_points)
        self._gelu = gelu

    def __call__(self, integers: Tensor, scale: float, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
        operands = (integers[:, None].permute(0, 3, 1, 2), scale, *self._operands, bias)
        output: tuple[object, ...] = (1.0, 0, dtype, "none", [], "")
        planes = onednn.call("onednn.qconv_pointwise.default", *operands, *_POINTWISE, *output)
        y = planes.permute(0, 2, 3, 1)[:, 0]
        return functional.gelu(y) if self._gelu else y


def int8_product(weight: Tensor, zero: int, gelu: bool) -> _AsMatrix | _AsConvolution:
    """`zero` is the byte that stands for zero in the inputs."""
    # Without VNNI, oneDNN packs a matrix anew for each product, but keeps a 1×1 convolution packed.
    return (_AsMatrix if has_vnni() else _AsConvolution)(Int8Weights(weight), zero, gelu)
