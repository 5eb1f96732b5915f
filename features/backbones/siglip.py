"""SigLIP (Zhai et al., 2023) and SigLIP 2 (Tschannen et al., 2025), of any size and fixed resolution."""

import math
import string
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL.Image import Resampling
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer
from torch import Tensor

from acp_retrieval.features.backbones.network import Forward, TextEncoder, TokenNetwork, VisualNetwork
from acp_retrieval.features.backbones.transformer import (
    Block,
    Norm,
    Patches,
    ProbeAttention,
    Shape,
    read_block,
    run_blocks,
)
from acp_retrieval.features.decoding.pieces import View
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.kernels.linear import Linear
from acp_retrieval.features.kernels.runtime import Runtime
from acp_retrieval.features.weights.checkpoints import BadCheckpoint, Weights, reading, require_rows
from acp_retrieval.features.weights.download import companion
from acp_retrieval.features.weights.folders import Hub, folder_of, processor_settings, read_settings

# A model's files leave out whatever has transformers' default, and those describe SigLIP B/16.
_TOWER_DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
    "image_size": 224,
    "patch_size": 16,
    "vocab_size": 32000,
    "max_position_embeddings": 64,
}
_PROCESSOR_DEFAULTS = {
    "image_processor_type": "SiglipImageProcessor",
    "resample": Resampling.BICUBIC,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
}
_GELUS = {"gelu_pytorch_tanh": "tanh", "gelu_new": "tanh", "gelu": "none"}
_NAMES = (
    "layer_norm1 self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.out_proj "
    "layer_norm2 mlp.fc1 mlp.fc2"
)

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def computes(expert: Expert, path: Path) -> bool:
    """Whether this module's towers compute what transformers would for the model at `path`."""
    config = _config(expert, path)
    if config.get("model_type", "siglip") != "siglip":
        return False
    processor = _processor(expert, path)
    return (
        all(_tower(config, name)["hidden_act"] in _GELUS for name in ("vision", "text"))
        and processor["image_processor_type"].startswith("SiglipImageProcessor")
        and processor["do_rescale"]
        and processor["do_normalize"]
        and math.isclose(processor["rescale_factor"], 1 / 255)
    )


def load_vision(expert: Expert, path: Path, runtime: Runtime) -> VisualNetwork:
    config, processor = _tower(_config(expert, path), "vision"), _processor(expert, path)
    weights, shape, patch = Weights(path, "vision_model."), _shape(config), config["patch_size"]
    grid = config["image_size"] // patch
    patches = Patches(
        weights.layer("embeddings.patch_embedding", shape.width, 3, patch, patch),
        weights.take("embeddings.position_embedding.weight", grid**2, shape.width),
        runtime,
    )
    blocks = _blocks(weights, config, runtime)
    norm = Norm(weights.layer("post_layernorm", shape.width), shape, runtime)
    pool = _attention_pool(weights, config, runtime)
    weights.finish(unused=("embeddings.position_ids",))

    def forward(pixels: Tensor) -> Tensor:
        whole_patches = pixels[..., : grid * patch, : grid * patch]  # 14 does not divide 384
        return pool(norm(run_blocks(blocks, patches(whole_patches))))

    size = (config["image_size"], config["image_size"])
    view = View(size, size, Resampling(processor["resample"]).name.lower())
    return VisualNetwork(forward, view, processor["image_mean"], processor["image_std"], runtime)


def load_text(expert: Expert, path: Path, runtime: Runtime) -> TextEncoder:
    config = _tower(_config(expert, path), "text")
    weights, shape = Weights(path, "text_model."), _shape(config)
    vocabulary, length = config["vocab_size"], config["max_position_embeddings"]
    # Most of SigLIP 2's text tower is this table. It stays in the file, and only the rows in use are read.
    words = weights.take_unread("embeddings.token_embedding.weight", vocabulary, shape.width)
    positions = weights.take("embeddings.position_embedding.weight", length, shape.width).to(runtime.device)
    blocks = _blocks(weights, config, runtime)
    norm = Norm(weights.layer("final_layer_norm", shape.width), shape, runtime)
    head = Linear(weights.layer("head", config.get("projection_size") or shape.width, shape.width), runtime)
    weights.finish(unused=("embeddings.position_ids",))
    tokeniser = load_tokeniser(expert, path, vocabulary, length)

    def forward(ids: Tensor) -> Tensor:
        tokens = runtime.place(words[ids.cpu()].to(runtime.device) + positions)
        return head(norm(run_blocks(blocks, tokens, keep=slice(-1, None))))[:, 0]

    return TextEncoder(TokenNetwork(tokeniser, forward, runtime), tokeniser.cut)


def _config(expert: Expert, path: Path) -> dict[str, Any]:
    return read_settings(companion(expert, path, "config.json"))


def _processor(expert: Expert, path: Path) -> dict[str, Any]:
    saved = processor_settings(path) or read_settings(companion(expert, path, "preprocessor_config.json"))
    built_in = isinstance(expert.source, Hub) and expert.source.files
    if not saved and not built_in:
        raise BadCheckpoint("it has no preprocessor_config.json to say how its pictures are prepared")
    return _PROCESSOR_DEFAULTS | saved


def _tower(config: dict[str, Any], name: str) -> dict[str, Any]:
    return _TOWER_DEFAULTS | (config.get(f"{name}_config") or {})


def _shape(config: dict[str, Any]) -> Shape:
    return Shape(
        width=config["hidden_size"],
        heads=config["num_attention_heads"],
        depth=config["num_hidden_layers"],
        gelu=_GELUS[config["hidden_act"]],
        eps=config["layer_norm_eps"],
    )


def _blocks(weights: Weights, config: dict[str, Any], runtime: Runtime) -> list[Block]:
    shape = _shape(config)
    layers = (
        read_block(weights, f"encoder.layers.{index}", _NAMES, shape.width, config["intermediate_size"])
        for index in range(shape.depth)
    )
    return [Block(layer, shape, runtime, first=index == 0) for index, layer in enumerate(layers)]


def _attention_pool(weights: Weights, config: dict[str, Any], runtime: Runtime) -> Forward:
    """One learned query attends over the patches: (n, patches, width) to (n, width)."""
    shape, width, hidden = _shape(config), config["hidden_size"], config["intermediate_size"]
    qkv = (
        weights.take("head.attention.in_proj_weight", 3 * width, width),
        weights.take("head.attention.in_proj_bias", 3 * width),
    )
    attention = ProbeAttention(weights.take("head.probe", 1, 1, width), qkv, shape.heads, runtime)
    out = Linear(weights.layer("head.attention.out_proj", width, width), runtime)
    norm = Norm(weights.layer("head.layernorm", width), shape, runtime)
    up = Linear(weights.layer("head.mlp.fc1", hidden, width), runtime, shape.gelu)
    down = Linear(weights.layer("head.mlp.fc2", width, hidden), runtime)

    def pool(tokens: Tensor) -> Tensor:
        pooled = out(attention(tokens))
        return down(up(norm(pooled)), pooled)[:, 0]

    return pool


@dataclass(frozen=True)
class Tokeniser:
    split: Callable[[list[str]], list[list[int]]]  # whole texts, with their end token
    words: int  # any beyond these have no row in the tower, and are left out
    padding: int
    length: int

    def __call__(self, texts: list[str]) -> list[list[int]]:
        """Token ids, padded to the full length because the tower was trained to attend to padding."""
        known = ([token for token in ids if token < self.words] for ids in self.split(texts))
        kept = (ids[:-1][: self.length - 1] + ids[-1:] for ids in known)
        return [ids + [self.padding] * (self.length - len(ids)) for ids in kept]

    def cut(self, texts: list[str]) -> list[bool]:
        return [len(ids) > self.length for ids in self.split(texts)]


@reading()
def load_tokeniser(expert: Expert, path: Path, words: int, length: int) -> Tokeniser:
    """The tokeniser of a tower with this many words and positions, without importing transformers."""
    # SigLIP 2's SentencePiece file is an eighth of the size of its JSON, and far quicker to load.
    file = companion(expert, path, "spiece.model", "tokenizer.model", "tokenizer.json")
    if file is None:
        raise BadCheckpoint("its tokeniser is missing")
    settings = read_settings(file.with_name("tokenizer_config.json"))
    tokeniser = _from_pieces(file, settings, length) if file.suffix == ".model" else None
    if tokeniser is None or (tokeniser.words < words and file.with_name("tokenizer.json").is_file()):
        tokeniser = _from_json(file.with_name("tokenizer.json"), settings, length)  # it has the added words
    # A tower may have rows to spare, but beside another model's tokeniser that means they do not match.
    if tokeniser.words < words and file.parent != folder_of(path):
        raise BadCheckpoint(f"its text tower has {words:,} words, and their tokeniser is missing")
    require_rows(words, tokeniser.words)
    return replace(tokeniser, words=words)


def _folded(text: str, settings: dict[str, Any]) -> str:
    """The text in lower case, as in training. SigLIP 2's tokeniser files do not apply that."""
    return text.lower() if settings.get("do_lower_case", True) else text


def _from_pieces(file: Path, settings: dict[str, Any], length: int) -> Tokeniser:
    pieces = SentencePieceProcessor(model_proto=file.read_bytes())
    first_generation = file.name == "spiece.model" or settings.get("tokenizer_class") == "SiglipTokenizer"

    def split(texts: list[str]) -> list[list[int]]:
        if first_generation:
            texts = [" ".join(text.translate(_NO_PUNCTUATION).split()) for text in texts]
        return [[*pieces.encode(_folded(text, settings)), pieces.eos_id()] for text in texts]

    return Tokeniser(split, len(pieces), pieces.eos_id() if first_generation else pieces.pad_id(), length)


def _from_json(file: Path, settings: dict[str, Any], length: int) -> Tokeniser:
    tokeniser = Tokenizer.from_buffer(file.read_bytes())
    tokeniser.no_padding()
    tokeniser.no_truncation()

    def split(texts: list[str]) -> list[list[int]]:
        return [
            encoding.ids
            for encoding in tokeniser.encode_batch_fast([_folded(text, settings) for text in texts])
        ]

    padding = settings.get("pad_token", "<pad>")
    padding_id = tokeniser.token_to_id(padding)
    if padding_id is None:
        raise BadCheckpoint(f"{file.name} lacks the padding token {padding}")
    return Tokeniser(split, tokeniser.get_vocab_size(), padding_id, length)
