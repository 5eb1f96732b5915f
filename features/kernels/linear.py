"""Linear layers, each fused with the activation or the residual sum that follows it."""

from enum import Enum, auto

import torch
from torch import Tensor
from torch.nn import functional

from acp_retrieval.features.kernels import onednn
from acp_retrieval.features.kernels.int8 import (
    GELU_ZERO,
    ROTATION_WIDTH,
    SIGNED_ZERO,
    TYPICAL_ROWS,
    int8_product,
    quantise,
    quantise_rows,
    rotated,
    rotation,
)
from acp_retrieval.features.kernels.runtime import Runtime

Layer = tuple[Tensor, Tensor]  # weight and bias, float32

# With fewer, quantising the input takes as long as int8 saves over bfloat16. Over float32 it always pays.
_INT8_OUTPUTS = 768


class Linear:
    """A linear layer. `gelu` is None, or torch's name for the approximation: "none" or "tanh"."""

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


class Inputs(Enum):
    """What is known of a layer's inputs, which decides how they are rounded to eight bits."""

    ANY = auto()  # rotated, and then each token gets a scale
    ALIKE = auto()  # the tokens are of one size, so they share a scale, which spares two passes
    ROTATED = auto()  # the layer before has done that: see `rotating`
    ACTIVATED = auto()  # a GELU's outputs are hardly negative; the bit gained replaces the rotation


class Int8Linear:
    """`Linear` for one picture or text, (1, tokens, inputs), with the product taken in eight bits."""

    def __init__(
        self, layer: Layer, runtime: Runtime, gelu: str | None = None, inputs: Inputs = Inputs.ANY
    ) -> None:
        weight, self._bias = layer
        self._inputs, self._rotation = inputs, None
        if inputs in (Inputs.ANY, Inputs.ALIKE):
            matrix = runtime.place(rotation())
            self._rotation = onednn.call("mkldnn._reorder_linear_weight", matrix, TYPICAL_ROWS)
        # The two forms of GELU differ by far less than a step of eight bits, and tanh's is the slower.
        self._gelu = gelu is not None
        if inputs is Inputs.ACTIVATED:
            self._multiply = int8_product(weight, GELU_ZERO, gelu=False)
        else:
            self._multiply = int8_product(rotated(weight), SIGNED_ZERO, self._gelu and inputs is Inputs.ALIKE)

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if self._rotation is not None:
            parts = (x.reshape(-1, ROTATION_WIDTH), self._rotation, None)
            x = onednn.call("mkldnn._linear_pointwise.default", *parts, "none", [], "").view(x.shape)
        if self._inputs is Inputs.ALIKE:
            integers, scale, _ = quantise(x, signed=True)
            y = self._multiply(integers, scale, self._bias, x.dtype)
        else:
            integers, scales = quantise_rows(x, activated=self._inputs is Inputs.ACTIVATED)
            y = self._multiply(integers, 1.0, None, torch.float32)
            y = torch.addcmul(self._bias, y, scales, out=y).to(x.dtype)
            y = functional.gelu(y) if self._gelu else y
        return y if residual is None else y.add_(residual)


def suits_int8(layer: Layer, runtime: Runtime) -> bool:
    outputs, inputs = layer[0].shape
    pays = outputs >= _INT8_OUTPUTS or runtime.dtype == torch.float32
    return runtime.precision == "int8" and pays and inputs % ROTATION_WIDTH == 0


def fastest_linear(
    layer: Layer, runtime: Runtime, gelu: str | None = None, inputs: Inputs = Inputs.ANY
) -> Linear | Int8Linear:
    if suits_int8(layer, runtime):
        return Int8Linear(layer, runtime, gelu, inputs)
    return Linear(layer, runtime, gelu)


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
    """An equivalent norm and layer, with half the unevenness of the layer's columns moved into the norm."""
    gain = layer[0].square().sum(dim=0).clamp(min=1e-16) ** 0.25  # norm() takes four times as long
    return (norm[0] * gain, norm[1] * gain), (layer[0] / gain, layer[1])
