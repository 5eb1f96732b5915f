"""Linear layers, each fused with the activation or the residual sum that follows it."""

import torch
from torch import Tensor
from torch.nn import functional

from features.hardware import Runtime

Layer = tuple[Tensor, Tensor]  # weight and bias, float32

_TYPICAL_ROWS = 256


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


def stacked(*layers: Layer) -> Layer:
    """One layer that computes all their outputs side by side."""
    weights, biases = zip(*layers, strict=True)
    return torch.cat(weights), torch.cat(biases)


def scaled(layer: Layer, gain: Tensor) -> Layer:
    """The layer with each output multiplied by its gain."""
    return layer[0] * gain[:, None], layer[1] * gain
