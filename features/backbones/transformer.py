"""The transformer encoder that DINOv2, both SigLIP towers and MiniLM share, for inference only.

It reads their published checkpoints directly. That spares the seconds that importing `transformers`
takes, and lets each layer be fused and quantised. The tests hold it to that library's outputs.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from acp_retrieval.features.kernels.int8 import ROTATION_WIDTH
from acp_retrieval.features.kernels.linear import (
    Inputs,
    Int8Linear,
    Layer,
    Linear,
    balanced,
    fastest_linear,
    rotating,
    stacked,
    suits_int8,
)
from acp_retrieval.features.kernels.runtime import Runtime
from acp_retrieval.features.weights.checkpoints import Weights

_TEXT_TOKENS = 128  # fewer are a text's, whose batches come in every shape


@dataclass(frozen=True)
class Shape:
    width: int
    heads: int
    depth: int
    gelu: str  # "none" for the exact function, or "tanh"
    eps: float


class BlockWeights(NamedTuple):
    attention_norm: Layer
    qkv: Layer
    out: Layer
    mlp_norm: Layer
    up: Layer
    down: Layer


def read_block(
    weights: Weights, prefix: str, names: str, width: int, hidden: int | None = None
) -> BlockWeights:
    """Read one block. `names` are those of its attention norm, query, key, value, out, MLP norm, up, down."""
    attention_norm, *qkv, out, mlp_norm, up, down = (f"{prefix}.{name}" for name in names.split())
    hidden = hidden or 4 * width
    return BlockWeights(
        weights.layer(attention_norm, width),
        stacked(*(weights.layer(name, width, width) for name in qkv)),
        weights.layer(out, width, width),
        weights.layer(mlp_norm, width),
        weights.layer(up, hidden, width),
        weights.layer(down, width, hidden),
    )


class Norm:
    def __init__(self, layer: Layer, shape: Shape, runtime: Runtime) -> None:
        self._weight, self._bias = map(runtime.place, layer)
        self._eps = shape.eps

    def __call__(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, self._weight.shape, self._weight, self._bias, self._eps)


class Patches:
    """Cuts (n, 3, height, width) into square patches and embeds them: (n, patches, width)."""

    def __init__(self, convolution: Layer, positions: Tensor, runtime: Runtime) -> None:
        weight, bias = convolution
        self._side = weight.shape[-1]
        # In bfloat16, dark and bright pixels would be rounded to about a whole grey level.
        exact = replace(runtime, precision="float32")
        self._embed = Linear((weight.permute(0, 2, 3, 1).flatten(1), bias), exact)
        self._positions = exact.place(positions)
        self._dtype = runtime.dtype

    def __call__(self, pixels: Tensor) -> Tensor:
        count, _, height, width = pixels.shape
        grid = pixels.movedim(1, -1).reshape(count, height // self._side, self._side, width // self._side, -1)
        patches = grid.transpose(2, 3).flatten(3).flatten(1, 2)
        return self._embed(patches).add_(self._positions).to(self._dtype)


class Block:
    """Self-attention and an MLP over (n, tokens, width)."""

    def __init__(self, weights: BlockWeights, shape: Shape, runtime: Runtime, first: bool = False) -> None:
        if runtime.precision == "int8":  # only norm-first networks are quantised
            attention_norm, qkv = balanced(weights.attention_norm, weights.qkv)
            mlp_norm, up = balanced(weights.mlp_norm, weights.up)
            weights = weights._replace(attention_norm=attention_norm, qkv=qkv, mlp_norm=mlp_norm, up=up)
        # In the first block a drawing's lines dwarf its background, and rounding costs the most.
        normalised, activated = (Inputs.ANY, Inputs.ANY) if first else (Inputs.ALIKE, Inputs.ACTIVATED)
        self._heads = shape.heads
        self._attention_norm = Norm(weights.attention_norm, shape, runtime)
        self._qkv, self._out = attention_layers(weights.qkv, weights.out, shape.heads, runtime, normalised)
        self._mlp_norm = Norm(weights.mlp_norm, shape, runtime)
        self._up = fastest_linear(weights.up, runtime, shape.gelu, normalised)
        self._down = fastest_linear(weights.down, runtime, inputs=activated)

    def norm_first(self, x: Tensor, keep: slice = slice(None)) -> Tensor:
        """Run the block as a vision transformer does. Only the tokens in `keep` are computed and returned."""
        queries, keys, values = self._qkv(self._attention_norm(x)).chunk(3, dim=-1)
        x = self._out(attend(queries[:, keep], keys, values, self._heads), x[:, keep].contiguous())
        return self._down(self._up(self._mlp_norm(x)), x)

    def norm_last(self, x: Tensor) -> Tensor:
        """Run the block as BERT does, with each norm after its residual sum."""
        queries, keys, values = self._qkv(x).chunk(3, dim=-1)
        x = self._attention_norm(self._out(attend(queries, keys, values, self._heads), x))
        return self._mlp_norm(self._down(self._up(x), x))


def run_blocks(blocks: list[Block], x: Tensor, keep: slice = slice(None)) -> Tensor:
    """A stack of norm-first blocks. The last one skips the tokens that the caller would discard."""
    for block in blocks[:-1]:
        x = block.norm_first(x)
    return blocks[-1].norm_first(x, keep)


def attend(queries: Tensor, keys: Tensor, values: Tensor, heads: int) -> Tensor:
    """Multi-head attention of (n, q, width) over (n, tokens, width), giving (n, q, width)."""
    queries, keys, values = (
        part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in (queries, keys, values)
    )
    # The fused kernel takes twice as long in bfloat16 on a CPU, and cuDNN plans it anew for each shape.
    short_on_cuda = queries.is_cuda and keys.shape[2] < _TEXT_TOKENS
    if short_on_cuda or (queries.is_cpu and queries.dtype == torch.bfloat16):
        mixed = ((queries * queries.shape[-1] ** -0.5) @ keys.mT).softmax(dim=-1) @ values
    else:
        mixed = functional.scaled_dot_product_attention(queries, keys, values)
    return mixed.transpose(1, 2).flatten(2)


def attention_layers(
    qkv: Layer, out: Layer, heads: int, runtime: Runtime, inputs: Inputs
) -> tuple[Linear | Int8Linear, Linear | Int8Linear]:
    """The layers before and after `attend`.

    It mixes a head's channels all alike, so the rotation that int8 needs can be done to the values.
    """
    if not suits_int8(out, runtime) or len(out[0]) // heads % ROTATION_WIDTH:
        return fastest_linear(qkv, runtime, inputs=inputs), fastest_linear(out, runtime)
    queries, keys, values = zip(*(tensor.chunk(3) for tensor in qkv), strict=True)
    qkv = stacked(queries, keys, rotating(values))
    return fastest_linear(qkv, runtime, inputs=inputs), Int8Linear(out, runtime, inputs=Inputs.ROTATED)


class ProbeAttention:
    """One fixed query attends over (n, tokens, width), giving (n, 1, width).

    The tokens are mixed first and projected afterwards, so that no token's key or value is computed.
    """

    def __init__(self, probe: Tensor, qkv: Layer, heads: int, runtime: Runtime) -> None:
        queries, keys, values = qkv[0].unflatten(0, (3, heads, -1))
        query_bias, _, value_bias = qkv[1].unflatten(0, (3, heads, -1))  # softmax cancels the keys' bias
        query = (queries @ probe.flatten() + query_bias) * keys.shape[1] ** -0.5
        self._scores = torch.einsum("hd,hdw->hw", query, keys).to(runtime.device)
        self._values, self._bias = values.to(runtime.device), value_bias.to(runtime.device)

    def __call__(self, tokens: Tensor) -> Tensor:
        exact = tokens.float()
        mixed = (self._scores @ exact.mT).softmax(dim=-1) @ exact
        pooled = torch.einsum("nhw,hdw->nhd", mixed, self._values) + self._bias
        return pooled.flatten(1)[:, None].to(tokens.dtype)
