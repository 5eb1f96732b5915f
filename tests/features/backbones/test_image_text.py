"""Image-text models of every layout, seeded and tiny, against their own libraries."""

import json
import math
import shutil
import sys
from itertools import pairwise

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from acp_retrieval.errors import UserError
from acp_retrieval.features import encode
from acp_retrieval.features.decoding.pieces import Piece, Sampling
from acp_retrieval.features.files import MediaFile
from acp_retrieval.features.registry import configured_expert, find_expert
from tests.features.media import scene
from tests.features.references import cosines
from tests.image_text import LOGIT_SCALE, write_image_text_model, write_tokeniser

TEXTS = ["A Dog runs.", "two cats", "far too many words " * 30]
TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}


def write_for_transformers(folder, family, vision, processor):
    words = write_tokeniser(folder, 16)
    text = {"vocab_size": words, "max_position_embeddings": 16, "eos_token_id": words - 1, "bos_token_id": 0}
    config = getattr(transformers, f"{family}Config")(
        vision_config=TOWER | vision, text_config=TOWER | text | {"pad_token_id": 0}
    )
    model = transformers.AutoModel.from_config(config)
    model.logit_scale.data.fill_(math.log(LOGIT_SCALE))
    model.save_pretrained(folder)
    getattr(transformers, f"{family}ImageProcessor")(**processor).save_pretrained(folder)


def write_for_open_clip(folder):
    import open_clip

    config = {
        "embed_dim": 24,
        "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 32, "head_width": 16, "layers": 1},
        "text_cfg": {"context_length": 16, "width": 32, "heads": 2, "layers": 1},
    }
    model = open_clip.CLIP(**config, init_logit_scale=math.log(LOGIT_SCALE))
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    padded = {"mean": [0.4, 0.5, 0.6], "std": [0.3] * 3, "resize_mode": "longest"}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config, "preprocess_cfg": padded}))


WRITERS = {
    # Like SigLIP so400m, its patches do not fill the picture and its MLP is not four times as wide.
    "siglip": lambda folder: write_image_text_model(folder, side=40, patch=7, hidden=72, tokens=16),
    "clip": lambda folder: write_for_transformers(
        folder, "CLIP", {"image_size": 32, "patch_size": 8}, {"size": {"shortest_edge": 36}, "crop_size": 32}
    ),
    "naflex": lambda folder: write_for_transformers(
        folder, "Siglip2", {"num_patches": 16, "patch_size": 8}, {"max_num_patches": 16, "patch_size": 8}
    ),
    "open_clip": write_for_open_clip,
}


@pytest.fixture(scope="module", params=WRITERS)
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param, numbered=False)
    torch.manual_seed(0)
    WRITERS[request.param](folder)
    yield folder
    encode.unload()


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for seed, size in enumerate([(101, 60), (50, 90)]):
        scene(seed, size).save(folder / f"{seed}.png")
    return sorted(folder.iterdir())


@torch.no_grad()
def reference(folder, pictures):
    """The vectors of the pictures and of TEXTS, from the library's whole model."""
    pictures = [Image.open(path) for path in pictures]
    if folder.name == "open_clip":
        import open_clip

        model, transform = open_clip.create_model_from_pretrained(f"local-dir:{folder}")
        tokens = open_clip.get_tokenizer(f"local-dir:{folder}")(TEXTS)
        return model.eval()(torch.stack([transform(picture) for picture in pictures]), tokens)[:2]
    pixels = transformers.AutoImageProcessor.from_pretrained(folder)(pictures, return_tensors="pt")
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        [text.lower() for text in TEXTS], padding="max_length", truncation=True, return_tensors="pt"
    )
    output = transformers.AutoModel.from_pretrained(folder)(**pixels, **tokens)
    return output.image_embeds, output.text_embeds


def embed(expert, pictures):
    rows = encode.encode_media(
        [Piece(MediaFile.at(path), False) for path in pictures], [expert], Sampling(), "float32"
    )
    return [row[expert.name] for row in rows], encode.encode_texts(TEXTS, expert.text_tower, "float32")


def test_a_model_brings_its_own_towers_preprocessing_and_scale(folder, pictures):
    expert = find_expert(str(folder))
    for ours, theirs in zip(embed(expert, pictures), reference(folder, pictures), strict=True):
        assert cosines(ours, theirs).min() > 0.9999 > 0.999 > cosines(ours[0], theirs[1])
    assert encode.logit_scale(expert) == pytest.approx(LOGIT_SCALE)
    assert encode.cut_texts(TEXTS, expert.text_tower, "float32") == [False, False, True]


def test_a_text_is_reported_as_cut_just_when_its_end_is_ignored(folder):
    tower, texts = find_expert(str(folder)).text_tower, ["1" * count for count in range(12, 19)]
    vectors = encode.encode_texts(texts, tower, "float32")
    ignored = [np.allclose(first, second, atol=1e-6) for first, second in pairwise(vectors)]
    assert encode.cut_texts(texts[1:], tower, "float32") == ignored
    assert not ignored[0] and ignored[-1]


def test_a_picture_of_any_shape_is_embedded(folder, tmp_path):
    for size in [(1, 1), (3, 2), (20_000, 1), (2, 9_000)]:
        Image.new("RGB", size, "red").save(tmp_path / f"{size}.png")
    assert np.isfinite(embed(find_expert(str(folder)), tmp_path.iterdir())[0]).all()


@pytest.mark.parametrize("key", ["siglip", "siglip-text"])
def test_local_weights_replace_both_towers(folder, pictures, key):
    expected = embed(find_expert(str(folder)), pictures)
    for ours, theirs in zip(
        embed(configured_expert("siglip", {key: folder}), pictures), expected, strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)


def test_a_text_tower_with_a_tensor_missing_is_refused(folder, tmp_path):
    checkpoint = next(shutil.copytree(folder, tmp_path / "copy").glob("*.safetensors"))
    state = load_file(folder / checkpoint.name)
    key = next(key for key in state if "token_embedding" in key)
    del state[key]
    save_file(state, checkpoint)
    with pytest.raises(UserError, match=f"cannot be loaded.*{key}"):
        encode.load(find_expert(str(checkpoint.parent)).text_tower, "float32")


@pytest.mark.parametrize("lost", ["tokenizer*", "preprocessor*", "*config.json"])
def test_a_folder_that_lacks_a_part_is_refused(folder, pictures, tmp_path, lost):
    copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns(lost))
    if not any(folder.glob(lost)):
        pytest.skip("this layout has no such file")
    with pytest.raises(UserError, match=r"cannot be loaded.*whole folder"):
        embed(find_expert(str(copy)), pictures)


def test_the_built_in_tokeniser_is_not_given_to_a_tower_with_other_words(tmp_path):
    for file in write_image_text_model(tmp_path).glob("tokenizer*"):
        file.unlink()
    with pytest.raises(UserError, match="its tokeniser has 32,000"):
        encode.load(find_expert("siglip", tmp_path).text_tower, "float32")


def test_a_tokeniser_may_have_markers_that_the_tower_lacks(tmp_path):
    """As the multilingual SigLIP's has."""
    tokeniser = Tokenizer.from_file(str(write_image_text_model(tmp_path) / "tokenizer.json"))
    tokeniser.add_special_tokens([f"<extra_id_{number}>" for number in range(100)])
    tokeniser.save(str(tmp_path / "tokenizer.json"))
    tower = find_expert(str(tmp_path)).text_tower
    np.testing.assert_allclose(
        *encode.encode_texts(["a dog", "a dog <extra_id_7>"], tower, "float32"), atol=1e-6
    )


def test_a_model_with_one_tower_is_refused(tmp_path):
    transformers.ViTModel(transformers.ViTConfig(**TOWER, image_size=32)).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="ViTModel does not embed both pictures and texts"):
        encode.load(find_expert(str(tmp_path)), "float32")


def test_without_open_clip_the_message_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "open_clip_config.json").write_text("{}")
    monkeypatch.setitem(sys.modules, "open_clip", None)
    with pytest.raises(UserError, match="pip install open_clip_torch"):
        encode.load(find_expert(str(tmp_path)), "float32")


def test_loading_shows_no_progress_and_leaves_the_callers_bars_on(folder, capfd):
    encode.unload()
    encode.load(find_expert(str(folder)), "float32")
    assert capfd.readouterr() == ("", "")
    list(transformers.logging.tqdm(range(1), desc="the caller's"))
    assert "the caller's" in capfd.readouterr().err
