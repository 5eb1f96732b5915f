"""Rewrites a convolutional network so that each convolution does the work of its neighbours too.

BatchNorm is folded into the weights. On x86 the residual sum and the ReLU then run inside oneDNN's
convolution, on weights packed once, which spares several passes over the activations for each layer.
"""

import operator

import torch
from torch import Tensor, fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from features.backbones.network import Forward
from features.hardware import Runtime
from features.pieces import View

Convolution = nn.Conv2d | nn.Conv3d

_SUMS = (operator.add, operator.iadd, torch.add)


class Fused(nn.Module):
    """A convolution, plus a residual if one is passed, then a ReLU if `relu`."""

    def __init__(self, convolution: Convolution, relu: bool) -> None:
        super().__init__()
        self.convolution = convolution
        self.relu = relu
        self.geometry = (convolution.padding, convolution.stride, convolution.dilation, convolution.groups)
        self.packed: Tensor | None = None

    def pack(self, x: Tensor) -> None:
        """Lay the weights out as oneDNN wants them for inputs of this shape."""
        weight = self.convolution.weight.detach()
        self.packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *self.geometry, x.shape)
        del self.convolution.weight

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if self.packed is None:
            y = self.convolution(x)
            y = y if residual is None else y.add_(residual)
            return y.relu_() if self.relu else y
        fused, bias = torch.ops.mkldnn._convolution_pointwise, self.convolution.bias
        activation = "relu" if self.relu else "none"
        if residual is None:
            return fused.default(x, self.packed, bias, *self.geometry, activation, [], "")
        return fused.binary(x, residual, self.packed, bias, *self.geometry, "add", 1.0, activation, [], "")


def optimise(model: nn.Module, view: View, runtime: Runtime) -> Forward:
    """The same function of a float32 model in evaluation mode, as fast as the runtime allows."""
    graph = fuse(model)
    layout = torch.channels_last_3d if view.clip_frames else torch.channels_last
    graph.to(runtime.device, runtime.dtype, memory_format=layout)  # type: ignore[call-overload]
    if runtime.onednn:
        _pack(graph, view, runtime)
    return graph


def fuse(model: nn.Module) -> fx.GraphModule:
    graph = fx.symbolic_trace(model)
    for node in list(graph.graph.nodes):
        if type(module_at(node)) is nn.Identity:
            _bypass(node, node.args[0])
    for node in list(graph.graph.nodes):
        if type(module_at(node)) in (nn.Conv2d, nn.Conv3d):
            _absorb_followers(graph, node)
    graph.delete_all_unused_submodules()
    graph.recompile()
    return graph


def module_at(node: fx.Node | None) -> nn.Module | None:
    if node is None or node.op != "call_module" or node.graph.owning_module is None:
        return None
    return node.graph.owning_module.get_submodule(str(node.target))


def _absorb_followers(graph: fx.GraphModule, node: fx.Node) -> None:
    convolution = module_at(node)
    assert isinstance(convolution, Convolution)
    follower = _only_user(node)
    if follower and type(norm := module_at(follower)) in (nn.BatchNorm2d, nn.BatchNorm3d):
        convolution = fuse_conv_bn_eval(convolution, norm)  # type: ignore[arg-type]
        follower = _bypass(follower, node)
    if follower and follower.target in _SUMS:
        (residual,) = (term for term in follower.args if term is not node)
        follower.prepend(node)  # the residual may be computed after the convolution
        node.args = (*node.args, residual)
        follower = _bypass(follower, node)
    relu = type(module_at(follower)) is nn.ReLU
    if follower and relu:
        _bypass(follower, node)
    graph.add_submodule(f"fused_{node.name}", Fused(convolution, relu))
    node.target = f"fused_{node.name}"


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _bypass(node: fx.Node, replacement: fx.Node) -> fx.Node | None:
    node.replace_all_uses_with(replacement)
    node.graph.erase_node(node)
    return _only_user(replacement)


@torch.no_grad()
def _pack(graph: fx.GraphModule, view: View, runtime: Runtime) -> None:
    """Runs one blank input, to tell each convolution the shape that it will get."""
    fused = [module for module in graph.modules() if isinstance(module, Fused)]
    hooks = [
        module.register_forward_pre_hook(lambda module, inputs: module.pack(inputs[0])) for module in fused
    ]
    frames = (view.clip_frames,) if view.clip_frames else ()
    graph(torch.zeros(1, *frames, *view.crop, 3, dtype=runtime.dtype).movedim(-1, 1))
    for hook in hooks:
        hook.remove()
