"""all-MiniLM-L6-v2, the Sentence-Transformer of two presets, without that library's slow import."""

from pathlib import Path

from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from acp_retrieval.features.backbones.network import TextEncoder, TokenNetwork
from acp_retrieval.features.backbones.transformer import Block, Norm, Shape, read_block
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.kernels.runtime import Runtime
from acp_retrieval.features.weights.checkpoints import Weights, reading

_SHAPE = Shape(width=384, heads=12, depth=6, gelu="none", eps=1e-12)
_VOCABULARY, _POSITIONS, _MAX_TOKENS = 30522, 512, 256
_NAMES = (
    "attention.output.LayerNorm attention.self.query attention.self.key attention.self.value "
    "attention.output.dense output.LayerNorm intermediate.dense output.dense"
)


def load(expert: Expert, path: Path, runtime: Runtime) -> TextEncoder:
    if expert.weights:  # a user's own folder may pool or cut its texts differently
        from acp_retrieval.features.backbones import sentences

        return sentences.load(expert, path, runtime)
    weights, width = Weights(path), _SHAPE.width
    words = weights.take("embeddings.word_embeddings.weight", _VOCABULARY, width).to(runtime.device)
    first_segment = weights.take("embeddings.token_type_embeddings.weight", 2, width)[0]
    positions = weights.take("embeddings.position_embeddings.weight", _POSITIONS, width) + first_segment
    positions = positions.to(runtime.device)
    norm = Norm(weights.layer("embeddings.LayerNorm", width), _SHAPE, runtime)
    layers = (read_block(weights, f"encoder.layer.{index}", _NAMES, width) for index in range(_SHAPE.depth))
    blocks = [Block(layer, _SHAPE, runtime) for layer in layers]
    weights.finish(unused=("pooler.", "embeddings.position_ids"))

    with reading():
        tokeniser = Tokenizer.from_buffer((path / "tokenizer.json").read_bytes())
    tokeniser.no_padding()
    tokeniser.enable_truncation(_MAX_TOKENS)

    def tokenise(texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in tokeniser.encode_batch_fast(texts)]

    def cut(texts: list[str]) -> list[bool]:
        return [bool(encoding.overflowing) for encoding in tokeniser.encode_batch_fast(texts)]

    def forward(ids: Tensor) -> Tensor:
        tokens = norm(runtime.place(words[ids] + positions[: ids.shape[1]]))
        for block in blocks:
            tokens = block.norm_last(tokens)
        return functional.normalize(tokens.float().mean(dim=1))

    return TextEncoder(TokenNetwork(tokenise, forward, runtime), cut)
