"""Rewrites a convolutional network so that each convolution does the work of its neighbours too.

BatchNorm is folded into the weights. On x86 the residual sum and the ReLU then run inside oneDNN's
convolution, on weights packed once, which spares several passes over the activations for each layer.
"""

import operator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from acp_retrieval.features.backbones.network import Forward
from acp_retrieval.features.decoding.pieces import View
from acp_retrieval.features.kernels import onednn
from acp_retrieval.features.kernels.int8 import Int8Weights, quantise
from acp_retrieval.features.kernels.runtime import Runtime

_SUMS = (operator.add, operator.iadd, torch.add)

Convolution = nn.Conv2d | nn.Conv3d

# Narrower layers gain little from int8. They are also ResNet-50's first stage, whose rounding errors
# the rest of the network amplifies: with it quantised, the cosine to float32 falls as low as 0.86.
_INT8_CHANNELS = 128


def optimise(model: nn.Module, view: View, runtime: Runtime, delicate: tuple[str, ...] = ()) -> Forward:
    """The same function as a float32 model in evaluation mode, as fast as the runtime allows.

    On a CPU, the convolutions whose names start with one of `delicate` stay in float32.
    """
    graph = _fuse(model)
    if runtime.onednn:
        with torch.no_grad():
            _Packer(graph, runtime, delicate).run(_clouds(view))
    layout = torch.channels_last_3d if view.clip_frames else torch.channels_last
    return graph.to(runtime.device, runtime.dtype, memory_format=layout)  # type: ignore[call-overload]


def _fuse(model: nn.Module) -> fx.GraphModule:
    graph = fx.symbolic_trace(model)
    for node in list(graph.graph.nodes):
        if type(_module_at(node)) is nn.Identity:
            _bypass(node, node.args[0])
    for node in list(graph.graph.nodes):
        if type(_module_at(node)) in (nn.Conv2d, nn.Conv3d):
            _absorb_followers(graph, node)
    return fx.GraphModule(graph, graph.graph)  # without the modules that were absorbed


def _module_at(node: fx.Node | None) -> nn.Module | None:
    if node is None or node.op != "call_module" or node.graph.owning_module is None:
        return None
    return node.graph.owning_module.get_submodule(str(node.target))


def _absorb_followers(graph: fx.GraphModule, node: fx.Node) -> None:
    convolution = _module_at(node)
    assert isinstance(convolution, Convolution)
    follower = _only_user(node)
    if follower and type(norm := _module_at(follower)) in (nn.BatchNorm2d, nn.BatchNorm3d):
        convolution = fuse_conv_bn_eval(convolution, norm)  # type: ignore[arg-type]
        follower = _bypass(follower, node)
    if follower and follower.target in _SUMS:
        (residual,) = (term for term in follower.args if term is not node)
        follower.prepend(node)  # the residual may be computed after the convolution
        node.args = (*node.args, residual)
        follower = _bypass(follower, node)
    relu = type(_module_at(follower)) is nn.ReLU
    if follower and relu:
        _bypass(follower, node)
    source = _module_at(node.all_input_nodes[0])
    rectified = type(source) is nn.ReLU or (isinstance(source, Fused) and source.relu)
    graph.add_submodule(str(node.target), Fused(convolution, relu, rectified))


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _bypass(node: fx.Node, replacement: fx.Node) -> fx.Node | None:
    node.replace_all_uses_with(replacement)
    node.graph.erase_node(node)
    return _only_user(replacement)


class _Packer(fx.Interpreter):
    """Runs a sample in float32, and swaps each fused layer for oneDNN's once it has seen its input."""

    def __init__(self, graph: fx.GraphModule, runtime: Runtime, delicate: tuple[str, ...]) -> None:
        super().__init__(graph)
        self._graph_module = graph
        self._runtime = runtime
        self._delicate = delicate

    def call_module(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        layer = self.fetch_attr(target)
        if isinstance(layer, Fused):
            exact = target.startswith(self._delicate)
            runtime = replace(self._runtime, precision="float32") if exact else self._runtime
            self._graph_module.add_submodule(target, layer.for_onednn(args[0], runtime))
        return layer(*args, **kwargs)


def _clouds(view: View) -> Tensor:
    """A fixed synthetic input, normalised, with edges at every scale as photographs have."""
    random = np.random.RandomState(0)  # its stream, unlike torch's, is the same in every release
    count = view.clip_frames or 2
    pixels = torch.zeros(count, 3, *view.crop)
    for side in (2, 4, 8, 16, 32, 64, 128):
        noise = random.randn(count, 1, side, side) + 0.4 * random.randn(count, 3, side, side)
        smooth = functional.interpolate(torch.from_numpy(noise).float(), view.crop, mode="bicubic")
        pixels += 0.8 * side**-0.25 * torch.tanh(3 * smooth)
    pixels = pixels.clamp(-2, 2.4).contiguous(memory_format=torch.channels_last)
    return pixels.transpose(0, 1)[None] if view.clip_frames else pixels


class Fused(nn.Module):
    """A convolution, then a residual sum and a ReLU, on any device. The residual may be overwritten.

    `rectified` means that no input is negative.
    """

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
        summed = (residual.to(self._dtype), x, *self._layer, "add", 1.0)
        return onednn.call("mkldnn._convolution_pointwise_.binary", *summed, *self._activation)


class _Int8(nn.Module):
    """`Fused` in eight bits. It takes one picture or clip at a time, as the whole input shares a scale."""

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
        summed = (*operands, residual, *self._layer, x.dtype, 1.0, 0, "sum", 1.0)
        return onednn.call("onednn.qconv2d_pointwise.binary", *summed, *self._activation)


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
