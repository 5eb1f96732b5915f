"""Models as their own libraries name, publish and cache them."""

import json

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers
from huggingface_hub import constants, hf_hub_download
from safetensors.torch import save
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer

from acp_retrieval.errors import UserError
from acp_retrieval.features import encode
from acp_retrieval.features.kernels.machine import GPU_PRECISIONS, Machine
from acp_retrieval.features.registry import find_expert, find_text_encoder
from acp_retrieval.pipeline.findings import check
from tests.features.references import cosines
from tests.image_text import write_tokeniser

TEXTS = ["a dog runs", "two cats"]
SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_model_of_open_clips_has_its_text_tower_and_none_of_timms_is_taken_for_one(hub):
    tags = open_clip.list_pretrained()
    repositories = {open_clip.get_pretrained_cfg(*tag).get("hf_hub", "").rstrip("/") for tag in tags}
    whole = {name for name in repositories if name.count("/") == 1}
    assert "timm/vit_base_patch16_clip_224.openai" in whole
    whole.add("timm/vit_base_patch16_plus_clip_240.laion400m_e32")  # for which its table repeats e31's
    assert [name for name in whole if not find_expert(name).text_tower] == []
    for name in timm.list_pretrained():
        expert, config = find_expert(f"timm/{name}"), timm.get_pretrained_cfg(name)
        if f"timm/{name}" not in whole:
            published = f"https://huggingface.co/{config.hf_hub_id}" if config.hf_hub_id else config.url
            assert (expert.text_tower, expert.published.url) == (None, published), name


def test_a_misspelt_timm_model_is_refused_without_a_request(hub):
    with pytest.raises(UserError, match=r"no model 'resnet18\.a1_in1l'.*resnet18\.a1_in1k"):
        find_expert("timm/resnet18.a1_in1l")
    assert hub.requests == []


def publish_open_clip(hub, folder, kind):
    """Publish `some/clip`, whose tokeniser is in `some/words`. Returns the library's vectors of TEXTS."""
    folder.mkdir()
    words = write_tokeniser(folder, 16)
    transformers.BertConfig(**SMALL, vocab_size=words).save_pretrained(folder)
    hub.own["some/words"] = hub.publish(files_of(folder))
    text = {"context_length": 16, "hf_tokenizer_name": "some/words"}
    if kind == "text tower of transformers":
        text |= {"hf_model_name": str(folder), "hf_model_pretrained": False, "hf_pooler_type": "mean_pooler"}
    else:
        text |= {"vocab_size": words, "width": 32, "heads": 2, "layers": 1, "pool_type": "last"}
    vision = {"image_size": 32, "patch_size": 8, "width": 32, "head_width": 16, "layers": 1}
    config = {"embed_dim": 24, "vision_cfg": vision, "text_cfg": text}
    model = open_clip.CustomTextCLIP(**config).eval()
    text.pop("hf_model_pretrained", None)
    described = json.dumps({"model_cfg": config | {"custom_text": True}}).replace(str(folder), "some/words")
    weights = save(model.state_dict())
    files = {"open_clip_config.json": described.encode(), "open_clip_model.safetensors": weights}
    if kind == "stub config":
        files |= {"config.json": b'{"model_type": "clip"}', "model.safetensors": b"not for transformers"}
    hub.publish(files)
    with torch.no_grad():
        return model.encode_text(open_clip.tokenizer.HFTokenizer(str(folder), context_length=16)(TEXTS))


@pytest.mark.parametrize("kind", ["tokeniser elsewhere", "stub config", "text tower of transformers"])
def test_an_open_clip_model_is_downloaded_whole_and_then_needs_no_connection(hub, tmp_path, kind):
    expected, expert = publish_open_clip(hub, tmp_path / "words", kind), find_expert("some/clip")
    encode.fetch([expert])
    hub.refusal, hub.requests = (503, "Down"), []
    assert cosines(encode.encode_texts(TEXTS, expert.text_tower, "float32"), expected).min() > 0.9999
    assert encode.load(expert, "float32") and hub.requests == []
    assert not (expert.published.cached() / "model.safetensors").exists()


def test_a_cache_that_open_clip_filled_is_used_offline(hub, tmp_path, monkeypatch):
    expected = publish_open_clip(hub, tmp_path / "words", "tokeniser elsewhere")
    for name in ("open_clip_config.json", "open_clip_model.safetensors"):
        hf_hub_download("some/clip", name)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        hf_hub_download("some/words", name)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    expert = find_expert("some/clip")
    assert expert.pending_download() is None
    assert cosines(encode.encode_texts(TEXTS, expert.text_tower, "float32"), expected).min() > 0.9999


def test_a_static_embedding_is_a_text_encoder(hub, tmp_path):
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    write_tokeniser(tmp_path, 16)
    words = StaticEmbedding(Tokenizer.from_file(str(tmp_path / "tokenizer.json")), embedding_dim=8)
    model = SentenceTransformer(modules=[words], device="cpu")
    model.save(str(tmp_path / "static"), create_model_card=False)
    hub.publish(files_of(tmp_path / "static"))
    encoder = find_text_encoder("some/static")
    assert cosines(encode.encode_texts(TEXTS, encoder, "auto"), model.encode(TEXTS)).min() > 0.999
    assert encode.cut_texts(["a dog " * 999], encoder, "auto") == [False]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "xclip"}, "embeds whole clips"),
        ({"model_type": "of-next-year"}, "knows no model"),
        ({"model_type": "own", "auto_map": {}}, "trust_remote_code"),
    ],
)
def test_the_check_says_what_is_not_supported_and_no_weights_are_fetched(hub, project, config, message):
    hub.publish({"config.json": json.dumps(config).encode(), "model.safetensors": b"gigabytes"})
    for attempt in (lambda: check(project.plan("experts=[a/b]")), lambda: project.run("experts=[a/b]")):
        with pytest.raises(UserError, match=f"a/b is not supported.*{message}"):
            attempt()
    assert not any(path.endswith("safetensors") for path in hub.requests)


def test_a_text_model_that_overflows_in_float16_is_not_run_in_it(hub, tmp_path):
    words = write_tokeniser(tmp_path, 16)
    config = transformers.Gemma3TextConfig(**SMALL, vocab_size=words, num_key_value_heads=1, head_dim=16)
    model = transformers.AutoModel.from_config(config)
    model.layers[0].post_feedforward_layernorm.weight.data.fill_(5e4)
    model.save_pretrained(tmp_path)
    encoder = find_text_encoder("some/gemma", tmp_path)
    with pytest.raises(UserError, match=r"overflows in float16.*keeps the features of the pictures"):
        encode.encode_texts(TEXTS, encoder, "float16")
    card = Machine("cuda", GPU_PRECISIONS)
    assert np.isfinite(encode.encode_texts(TEXTS, encoder, card.precision(encoder, "auto"))).all()
    assert card.precision(find_expert("dinov2"), "auto") == "float16"
