"""Multi-head attention, for the transformers' blocks and for SigLIP's pooling."""

import torch
from torch import Tensor
from torch.nn import functional

from acp_retrieval.features.kernels.int8 import ROTATION_WIDTH
from acp_retrieval.features.kernels.linear import (
    Inputs,
    Int8Linear,
    Layer,
    Linear,
    fastest_linear,
    rotating,
    stacked,
    suits_int8,
)
from acp_retrieval.features.kernels.runtime import Runtime

_TEXT_TOKENS = 128  # fewer are a text's, whose batches come in every shape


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
