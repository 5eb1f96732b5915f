"""Linear layers, each fused with the activation or the residual sum that follows it."""

import torch
from torch import Tensor
from torch.nn import functional

from acp_retrieval.features.kernels.hardware import Runtime
from acp_retrieval.features.kernels.int8 import ROTATION_WIDTH, Int8Weights, quantise, quantise_rows, rotation

Layer = tuple[Tensor, Tensor]  # weight and bias, float32

_TYPICAL_ROWS = 256
_INT8_OUTPUTS = 768  # with fewer, quantising the input takes as long as the faster product saves


class Linear:
    """`gelu` is None, or torch's name for the approximation: "none" or "tanh"."""

    def __init__(self, layer: Layer, runtime: Runtime, gelu: str | None = None) -> None:
        self._weight, self._bias = map(runtime.place, layer)
        self._gelu = gelu
        if runtime.onednn:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, _TYPICAL_ROWS)

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if not self._weight.is_mkldnn:
            y = functional.linear(x, self._weight, self._bias)
            y = functional.gelu(y, approximate=self._gelu) if self._gelu else y
            return y if residual is None else y.add_(residual)
        fused = torch.ops.mkldnn._linear_pointwise
        if residual is not None:
            return fused.binary(x, residual, self._weight, self._bias, "add")
        return fused.default(x, self._weight, self._bias, "gelu" if self._gelu else "none", [], self._gelu)


class Int8Linear:
    """The same function of one picture, (1, tokens, inputs), with the product taken in eight bits."""

    def __init__(self, layer: Layer, runtime: Runtime, gelu: str | None = None) -> None:
        weight, self._bias = layer
        self._rotation = torch.ops.mkldnn._reorder_linear_weight(runtime.place(rotation()), _TYPICAL_ROWS)
        weights = Int8Weights((weight.reshape(-1, ROTATION_WIDTH) @ rotation().T).view(weight.shape))
        packed = torch.ops.onednn.qlinear_prepack(weights.integers, [_TYPICAL_ROWS, weight.shape[1]])
        self._weights = (packed, weights.scales, weights.zero_points)
        self._activation: tuple[object, ...] = ("gelu", [], gelu) if gelu else ("none", [], "")

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        parts = x.reshape(-1, ROTATION_WIDTH)
        x = torch.ops.mkldnn._linear_pointwise.default(parts, self._rotation, None, "none", [], "").view(
            x.shape
        )
        multiply = torch.ops.onednn.qlinear_pointwise.default
        if residual is None:  # the input was normalised, so its tokens are alike and can share a scale
            operands = (*quantise(x, signed=True), *self._weights, self._bias)
            return multiply(*operands, 1.0, 0, x.dtype, *self._activation)
        integers, scales = quantise_rows(x)
        y = multiply(integers, 1.0, 128, *self._weights, None, 1.0, 0, torch.float32, *self._activation)
        return y.mul_(scales).add_(self._bias).to(x.dtype).add_(residual)


def fastest_linear(layer: Layer, runtime: Runtime, gelu: str | None = None) -> Linear | Int8Linear:
    pays = runtime.precision == "int8" and len(layer[0]) >= _INT8_OUTPUTS
    return (Int8Linear if pays else Linear)(layer, runtime, gelu)


def stacked(*layers: Layer) -> Layer:
    """One layer that computes all their outputs side by side."""
    weights, biases = zip(*layers, strict=True)
    return torch.cat(weights), torch.cat(biases)


def scaled(layer: Layer, gain: Tensor) -> Layer:
    """The layer with each output multiplied by its gain."""
    return layer[0] * gain[:, None], layer[1] * gain


def balanced(norm: Layer, layer: Layer) -> tuple[Layer, Layer]:
    """The same composition, with half of the unevenness of the layer's columns moved into the norm."""
    gain = layer[0].norm(dim=0).clamp(min=1e-8).sqrt()
    return (norm[0] * gain, norm[1] * gain), (layer[0] / gain, layer[1])
