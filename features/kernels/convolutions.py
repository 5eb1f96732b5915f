"""Rewrites a convolutional network so that each convolution does the work of its neighbours too.

BatchNorm is folded into the weights. On x86 the residual sum and the ReLU then run inside oneDNN's
convolution, on weights packed once, which spares several passes over the activations for each layer.
"""

import operator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from acp_retrieval.features.backbones.network import Forward
from acp_retrieval.features.decoding.pieces import View
from acp_retrieval.features.kernels.fused import Convolution, Fused
from acp_retrieval.features.kernels.runtime import Runtime

_SUMS = (operator.add, operator.iadd, torch.add)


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
