"""A tiny SigLIP with seeded weights, laid out as transformers saves one. Writing it needs no torch."""

import json
from itertools import product
from string import ascii_lowercase, digits, punctuation

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WIDTH = 32
LOGIT_SCALE = 50.0


def write_image_text_model(folder, seed=0, side=32, patch=8, hidden=4 * WIDTH, tokens=64):
    """The folder, for `experts: [FOLDER]` or `weights: {siglip2: FOLDER}`.

    Its vectors tell pictures and texts apart, and mean nothing. A word costs a token for every two letters.
    """
    folder.mkdir(parents=True, exist_ok=True)
    words = write_tokeniser(folder, tokens)
    tower = {
        "hidden_size": WIDTH,
        "intermediate_size": hidden,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    vision = tower | {"image_size": side, "patch_size": patch}
    text = tower | {"vocab_size": words, "max_position_embeddings": tokens}
    _write(folder / "config.json", model_type="siglip", vision_config=vision, text_config=text)
    _write(
        folder / "preprocessor_config.json",
        image_processor_type="SiglipImageProcessor",
        size={"height": side, "width": side},
        resample=2,
        image_mean=[0.4, 0.5, 0.6],
        image_std=[0.3, 0.4, 0.5],
    )
    random = np.random.default_rng(seed)
    state = {"logit_scale": np.log([LOGIT_SCALE]), "logit_bias": np.zeros(1)}
    for name, shape in _shapes(side // patch, patch, hidden, words, tokens).items():
        if len(shape) > 1:
            state[name] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        else:  # a norm's gains, or biases
            state[name] = random.normal(name.endswith("weight"), 0.02, shape)
    # Or else the padding, which is most of every text, would drown the words.
    state["text_model.embeddings.token_embedding.weight"][0] = 0
    state["text_model.embeddings.position_embedding.weight"] *= 1e-3
    save_file(
        {name: tensor.astype(np.float32) for name, tensor in state.items()}, folder / "model.safetensors"
    )
    return folder


def write_tokeniser(folder, tokens):
    """Returns the size of its vocabulary."""
    pieces = [*ascii_lowercase, *digits, *punctuation, *map("".join, product(ascii_lowercase, repeat=2))]
    words = ["<pad>", "<unk>", *pieces, *(f"##{piece}" for piece in pieces), "<eos>"]
    tokeniser = Tokenizer(models.WordPiece({word: id for id, word in enumerate(words)}, unk_token="<unk>"))
    tokeniser.pre_tokenizer = pre_tokenizers.Whitespace()
    tokeniser.post_processor = processors.TemplateProcessing("$A <eos>", None, [("<eos>", len(words) - 1)])
    tokeniser.save(str(folder / "tokenizer.json"))
    _write(
        folder / "tokenizer_config.json",
        tokenizer_class="PreTrainedTokenizerFast",
        pad_token="<pad>",
        eos_token="<eos>",
        do_lower_case=True,
        model_max_length=tokens,
        model_input_names=["input_ids"],
    )
    return len(words)


def _write(path, **settings):
    path.write_text(json.dumps(settings))


def _shapes(grid, patch, hidden, words, tokens):
    square, norm, up, down = (WIDTH, WIDTH), (WIDTH,), (hidden, WIDTH), (WIDTH, hidden)
    block = {f"self_attn.{name}_proj": square for name in ("q", "k", "v", "out")}
    block |= {"layer_norm1": norm, "layer_norm2": norm, "mlp.fc1": up, "mlp.fc2": down}
    layers = {
        f"{tower}_model.encoder.layers.{index}.{name}": shape
        for tower, index, (name, shape) in product(("vision", "text"), range(2), block.items())
    } | {
        "vision_model.embeddings.patch_embedding": (WIDTH, 3, patch, patch),
        "vision_model.post_layernorm": norm,
        "vision_model.head.attention.out_proj": square,
        "vision_model.head.layernorm": norm,
        "vision_model.head.mlp.fc1": up,
        "vision_model.head.mlp.fc2": down,
        "text_model.final_layer_norm": norm,
        "text_model.head": square,
    }
    return {
        **{f"{name}.weight": shape for name, shape in layers.items()},
        **{f"{name}.bias": shape[:1] for name, shape in layers.items()},
        "vision_model.embeddings.position_embedding.weight": (grid**2, WIDTH),
        "vision_model.head.probe": (1, 1, WIDTH),
        "vision_model.head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "vision_model.head.attention.in_proj_bias": (3 * WIDTH,),
        "text_model.embeddings.token_embedding.weight": (words, WIDTH),
        "text_model.embeddings.position_embedding.weight": (tokens, WIDTH),
    }
