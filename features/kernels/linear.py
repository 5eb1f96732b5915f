"""Linear layers, each fused with the activation or the residual sum that follows it."""

import torch
from torch import Tensor
from torch.nn import functional

from acp_retrieval.features.kernels import onednn
from acp_retrieval.features.kernels.hardware import Runtime
from acp_retrieval.features.kernels.int8 import ROTATION_WIDTH, quantise, quantise_rows, rotated, rotation
from acp_retrieval.features.kernels.products import TYPICAL_ROWS, int8_product

Layer = tuple[Tensor, Tensor]  # weight and bias, float32

# With fewer, quantising the input takes as long as int8 saves over bfloat16. Over float32 it always pays.
_INT8_OUTPUTS = 768


class Linear:
    """`gelu` is None, or torch's name for the approximation: "none" or "tanh"."""

    def __init__(self, layer: Layer, runtime: Runtime, gelu: str | None = None) -> None:
        self._weight, self._bias = map(runtime.place, layer)
        self._gelu = gelu
        if runtime.onednn:
            self._weight = onednn.call("mkldnn._reorder_linear_weight", self._weight, TYPICAL_ROWS)

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        layer = (self._weight, self._bias)
        if not self._weight.is_mkldnn:
            y = functional.linear(x, *layer)
            y = functional.gelu(y, approximate=self._gelu) if self._gelu else y
            return y if residual is None else y.add_(residual)
        if residual is not None:
            return onednn.call("mkldnn._linear_pointwise.binary", x, residual, *layer, "add")
        activation = "gelu" if self._gelu else "none"
        return onednn.call("mkldnn._linear_pointwise.default", x, *layer, activation, [], self._gelu)


class Int8Linear:
    """The same function of one picture or text, (1, tokens, inputs), with the product taken in eight bits.

    Without `rotate`, the layer before this one must have had the rotation folded in: see `rotating`.
    """

    def __init__(self, layer: Layer, runtime: Runtime, gelu: str | None = None, rotate: bool = True) -> None:
        weight, self._bias = layer
        self._rotation = None
        if rotate:
            matrix = runtime.place(rotation())
            self._rotation = onednn.call("mkldnn._reorder_linear_weight", matrix, TYPICAL_ROWS)
        # The two forms of GELU differ by far less than a step of eight bits, and tanh's is the slower.
        self._multiply = int8_product(rotated(weight), gelu=gelu is not None)

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if self._rotation is not None:
            parts = (x.reshape(-1, ROTATION_WIDTH), self._rotation, None)
            x = onednn.call("mkldnn._linear_pointwise.default", *parts, "none", [], "").view(x.shape)
        if residual is None:  # the input was normalised, so its tokens are alike and can share a scale
            integers, scale, _ = quantise(x, signed=True)
            return self._multiply(integers, scale, self._bias, x.dtype)
        integers, scales = quantise_rows(x)
        y = self._multiply(integers, 1.0, None, torch.float32)
        return torch.addcmul(self._bias, y, scales, out=y).to(x.dtype).add_(residual)


def suits_int8(layer: Layer, runtime: Runtime) -> bool:
    outputs, inputs = layer[0].shape
    pays = outputs >= _INT8_OUTPUTS or runtime.dtype == torch.float32
    return runtime.precision == "int8" and pays and inputs % ROTATION_WIDTH == 0


def fastest_linear(layer: Layer, runtime: Runtime, gelu: str | None = None) -> Linear | Int8Linear:
    return (Int8Linear if suits_int8(layer, runtime) else Linear)(layer, runtime, gelu)


def rotating(layer: Layer) -> Layer:
    """The layer followed by the rotation of its outputs."""
    return rotated(layer[0].T).T, rotated(layer[1])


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
