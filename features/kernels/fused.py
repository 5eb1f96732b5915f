"""A convolution that also adds the residual and applies the ReLU, in three implementations."""

from functools import partial

from torch import Tensor, nn

from acp_retrieval.features.kernels import onednn
from acp_retrieval.features.kernels.int8 import Int8Weights, quantise
from acp_retrieval.features.kernels.runtime import Runtime

Convolution = nn.Conv2d | nn.Conv3d

# Narrower layers gain little from int8. They are also ResNet-50's first stage, whose rounding errors
# the rest of the network amplifies: with it quantised, the cosine to float32 falls as low as 0.86.
_INT8_CHANNELS = 128


class Fused(nn.Module):
    """Runs on any device. `rectified` means that no input is negative. A residual may be overwritten."""

    def __init__(self, convolution: Convolution, relu: bool, rectified: bool) -> None:
        super().__init__()
        self.convolution = convolution
        self.relu = relu
        self.rectified = rectified

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        return _finish(self.convolution(x.to(self.convolution.weight.dtype)), residual, self.relu)

    def for_onednn(self, sample: Tensor, runtime: Runtime) -> nn.Module:
        """The same layer with its weights rounded, and packed for inputs like one of the sample's."""
        wide = min(self.convolution.weight.shape[:2]) >= _INT8_CHANNELS
        kind = _Int8 if runtime.precision == "int8" and wide and self.rectified else _Packed
        return kind(self.convolution, self.relu, sample, runtime)


class _Packed(nn.Module):
    def __init__(self, layer: Convolution, relu: bool, sample: Tensor, runtime: Runtime) -> None:
        super().__init__()
        geometry = (layer.padding, layer.stride, layer.dilation, layer.groups)
        weight = runtime.place(layer.weight)
        packed = onednn.call("mkldnn._reorder_convolution_weight", weight, *geometry, sample[:1].shape)
        self._layer = (packed, runtime.place(_corrected_bias(layer, weight, sample)), *geometry)
        self._dtype = runtime.dtype
        self._activation: tuple[object, ...] = ("relu" if relu else "none", [], "")

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        x = x.to(self._dtype)
        if residual is None:
            return onednn.call("mkldnn._convolution_pointwise.default", x, *self._layer, *self._activation)
        return onednn.call(
            "mkldnn._convolution_pointwise_.binary",
            residual.to(self._dtype),
            x,
            *self._layer,
            "add",
            1.0,
            *self._activation,
        )


class _Int8(nn.Module):
    """For one picture or clip at a time, since the whole input shares a scale."""

    def __init__(self, layer: Convolution, relu: bool, sample: Tensor, _runtime: Runtime) -> None:
        super().__init__()
        geometry = (layer.stride, layer.padding, layer.dilation, layer.groups)
        weights = Int8Weights(layer.weight.detach())
        packed = onednn.call(
            "onednn.qconv_prepack", weights.integers, weights.scales, 1.0, 0, *geometry, sample[:1].shape
        )
        self._weights = (packed, weights.scales, weights.zero_points)
        self._layer = (_corrected_bias(layer, weights.values(), sample), *geometry, 1.0, 0)
        self._relu = relu
        self._activation: tuple[object, ...] = ("relu" if relu else "none", [], "")

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        operands = (*quantise(x, signed=False), *self._weights)
        convolve = partial(onednn.call, "onednn.qconv_pointwise.default")
        if x.ndim == 5:  # nothing can be fused in three dimensions
            return _finish(convolve(*operands, *self._layer, x.dtype, "none", [], ""), residual, self._relu)
        if residual is None:
            return convolve(*operands, *self._layer, x.dtype, *self._activation)
        return onednn.call(
            "onednn.qconv2d_pointwise.binary",
            *operands,
            residual,
            *self._layer,
            x.dtype,
            1.0,
            0,
            "sum",
            1.0,
            *self._activation,
        )


def _corrected_bias(layer: Convolution, rounded: Tensor, sample: Tensor) -> Tensor:
    """The bias that cancels the mean error which rounding the weights causes (Nagel et al., 2019).

    Rectified inputs have large means that vary little between pictures, so this is most of the error.
    """
    means = sample.movedim(1, -1).flatten(0, -2).mean(dim=0).view(layer.groups, -1, 1)
    errors = (layer.weight.detach() - rounded).flatten(2).sum(dim=2).unflatten(0, (layer.groups, -1))
    return (errors @ means).flatten() + (0 if layer.bias is None else layer.bias.detach())


def _finish(y: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
    y = y if residual is None else y.add_(residual)
    return y.relu_() if relu else y
