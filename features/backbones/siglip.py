"""SigLIP B/16 (Zhai et al., 2023): a vision tower and a text tower that share one space."""

import string
from collections.abc import Callable
from pathlib import Path

from sentencepiece import SentencePieceProcessor
from torch import Tensor

from acp_retrieval.features.backbones.network import Forward, TokenNetwork, VisualNetwork
from acp_retrieval.features.backbones.transformer import (
    Block,
    Norm,
    Patches,
    Shape,
    attend,
    read_block,
    run_blocks,
)
from acp_retrieval.features.decoding.pieces import View
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.kernels.hardware import Runtime
from acp_retrieval.features.kernels.linear import Linear
from acp_retrieval.features.weights.checkpoints import Weights, checkpoint_file

_WIDTH = 768
_SHAPE = Shape(_WIDTH, heads=12, depth=12, gelu="tanh", eps=1e-6)
_VIEW = View((224, 224), (224, 224), "bicubic")
_PATCH, _PATCHES = 16, 196
_TOKENS, _VOCABULARY = 64, 32000
_NAMES = (
    "layer_norm1 self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.out_proj "
    "layer_norm2 mlp.fc1 mlp.fc2"
)
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def load_vision(_expert: Expert, path: Path, runtime: Runtime) -> VisualNetwork:
    weights = Weights(path, "vision_model.")
    patches = Patches(
        weights.layer("embeddings.patch_embedding", _WIDTH, 3, _PATCH, _PATCH),
        weights.take("embeddings.position_embedding.weight", _PATCHES, _WIDTH),
        runtime,
    )
    blocks = _blocks(weights, runtime)
    norm = Norm(weights.layer("post_layernorm", _WIDTH), _SHAPE, runtime)
    pool = _attention_pool(weights, runtime)
    weights.finish()

    def forward(pixels: Tensor) -> Tensor:
        return pool(norm(run_blocks(blocks, patches(pixels))))

    return VisualNetwork(forward, _VIEW, mean=(0.5,) * 3, std=(0.5,) * 3, runtime=runtime)


def _attention_pool(weights: Weights, runtime: Runtime) -> Forward:
    """One learned query attends over the patches: (n, patches, width) to (n, width)."""
    weight = weights.take("head.attention.in_proj_weight", 3 * _WIDTH, _WIDTH)
    bias = weights.take("head.attention.in_proj_bias", 3 * _WIDTH)
    query = runtime.place(weights.take("head.probe", 1, 1, _WIDTH) @ weight[:_WIDTH].T + bias[:_WIDTH])
    keys_and_values = Linear((weight[_WIDTH:], bias[_WIDTH:]), runtime)
    out = Linear(weights.layer("head.attention.out_proj", _WIDTH, _WIDTH), runtime)
    norm = Norm(weights.layer("head.layernorm", _WIDTH), _SHAPE, runtime)
    up = Linear(weights.layer("head.mlp.fc1", 4 * _WIDTH, _WIDTH), runtime, _SHAPE.gelu)
    down = Linear(weights.layer("head.mlp.fc2", _WIDTH, 4 * _WIDTH), runtime)

    def pool(tokens: Tensor) -> Tensor:
        keys, values = keys_and_values(tokens).chunk(2, dim=-1)
        pooled = out(attend(query.expand(len(tokens), -1, -1), keys, values, _SHAPE.heads))
        return down(up(norm(pooled)), pooled)[:, 0]

    return pool


def load_text(_expert: Expert, path: Path, runtime: Runtime) -> TokenNetwork:
    weights = Weights(path, "text_model.")
    words = weights.take("embeddings.token_embedding.weight", _VOCABULARY, _WIDTH).to(runtime.device)
    positions = weights.take("embeddings.position_embedding.weight", _TOKENS, _WIDTH).to(runtime.device)
    blocks = _blocks(weights, runtime)
    norm = Norm(weights.layer("final_layer_norm", _WIDTH), _SHAPE, runtime)
    head = Linear(weights.layer("head", _WIDTH, _WIDTH), runtime)
    weights.finish()

    def forward(ids: Tensor) -> Tensor:
        tokens = runtime.place(words[ids] + positions)
        return head(norm(run_blocks(blocks, tokens, keep=slice(-1, None))))[:, 0]

    return TokenNetwork(_tokeniser(checkpoint_file(path).with_name("spiece.model")), forward, runtime)


def _tokeniser(path: Path) -> Callable[[list[str]], list[list[int]]]:
    """The tower was trained to attend to its padding, so every text is padded to the full length."""
    pieces = SentencePieceProcessor(model_proto=path.read_bytes())

    def tokenise(texts: list[str]) -> list[list[int]]:
        plain = [" ".join(text.lower().translate(_NO_PUNCTUATION).split()) for text in texts]
        cut = (ids[: _TOKENS - 1] for ids in pieces.encode(plain))
        return [ids + [pieces.eos_id()] * (_TOKENS - len(ids)) for ids in cut]

    return tokenise


def _blocks(weights: Weights, runtime: Runtime) -> list[Block]:
    layers = (read_block(weights, f"encoder.layers.{index}", _NAMES, _WIDTH) for index in range(_SHAPE.depth))
    return [Block(layer, _SHAPE, runtime) for layer in layers]
