"""Refusing the wrong checkpoint, and blaming it for nothing else."""

import os
from unittest.mock import Mock

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from acp_retrieval.errors import UserError
from acp_retrieval.features import encode
from acp_retrieval.features.kernels.runtime import Runtime
from acp_retrieval.features.registry import find_expert, find_text_encoder
from acp_retrieval.features.weights.checkpoints import BadCheckpoint, read_checkpoint
from acp_retrieval.features.weights.download import locate
from tests.image_text import write_image_text_model, write_tokeniser


@pytest.mark.parametrize("name", ["resnet50", "resnext101", "timm/test_vit.r160_in1k"])
def test_timm_does_not_run_a_random_network_on_an_unrelated_tensor(tmp_path, name):
    save_file({"unrelated": torch.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=f"cannot be loaded as {name}.*missing"):
        encode.load(find_expert(name, tmp_path), "float32")


def test_a_timm_checkpoint_may_differ_in_its_classifier_and_in_nothing_else(tmp_path):
    def load(state):
        torch.save({"state_dict": state}, tmp_path / "mine.pth")
        return encode.load(find_expert("timm/test_vit.r160_in1k", tmp_path / "mine.pth"), "float32")

    state = timm.create_model("test_vit", num_classes=3).state_dict()
    assert load(state).view.crop == (160, 160)
    with pytest.raises(UserError, match="adapter is unexpected"):
        load(state | {"adapter": torch.zeros(1)})
    with pytest.raises(UserError, match=r"norm\.bias is missing"):
        load({key: tensor for key, tensor in state.items() if key != "norm.bias"})


@pytest.mark.parametrize("lost", ["encoder.layer.0.output.dense.weight", "tokeniser"])
def test_a_sentence_transformer_that_lacks_a_part_is_refused(tmp_path, lost):
    from transformers import BertConfig, BertModel

    words = write_tokeniser(tmp_path, 16) if lost != "tokeniser" else 100
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = BertModel(BertConfig(vocab_size=words, **sizes), add_pooling_layer=False)
    model.save_pretrained(tmp_path, state_dict={k: v for k, v in model.state_dict().items() if k != lost})
    with pytest.raises(UserError, match=f"{lost} is missing"):
        encode.load(find_text_encoder("all-mpnet-base-v2", tmp_path), "float32")


@pytest.mark.parametrize(
    "failure", [RuntimeError("CUDA error: no kernel image"), AttributeError("no operator")]
)
def test_the_checkpoint_is_not_blamed_for_the_device_or_an_operator(tmp_path, monkeypatch, failure):
    monkeypatch.setattr(Runtime, "place", Mock(side_effect=failure))
    with pytest.raises(type(failure), match=str(failure)):
        encode.load(find_expert(str(write_image_text_model(tmp_path))), "float32")


@pytest.mark.parametrize(
    ("name", "wrong"), [("places365", "r2plus1d"), ("r2plus1d", "places365"), ("resnet50", "resnext101")]
)
def test_another_networks_checkpoint_is_refused(paper_checkpoints, name, wrong):
    with pytest.raises(UserError, match=f"cannot be loaded as {name}.*weights.{name}"):
        encode.load(find_expert(name, paper_checkpoints[wrong]), "float32")


@pytest.mark.parametrize("change", ["missing", "unexpected", "shape"])
def test_one_wrong_tensor_is_refused(tmp_path, change):
    state = load_file(locate(find_expert("dinov2")) / "model.safetensors")
    bias = state.pop("layernorm.bias")
    state |= {
        "missing": {},
        "unexpected": {"layernorm.bias": bias, "embeddings.register_tokens": torch.zeros(4)},
        "shape": {"layernorm.bias": bias[:5].clone()},
    }[change]
    save_file(state, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=change):
        encode.load(find_expert("dinov2", tmp_path), "float32")


def test_places365_does_not_load_without_one_of_its_layers(paper_checkpoints, tmp_path):
    checkpoint = torch.load(paper_checkpoints["places365"], weights_only=False)
    del checkpoint["state_dict"]["module.features.denseblock1.denselayer1.conv.1.weight"]
    torch.save(checkpoint, tmp_path / "partial.pth.tar")
    with pytest.raises(UserError, match=r"denselayer1\.conv1\.weight"):
        encode.load(find_expert("places365", tmp_path / "partial.pth.tar"), "float32")


def test_the_32_frame_checkpoint_is_given_clips_of_32_frames(paper_checkpoints, tmp_path):
    state = torch.load(paper_checkpoints["r2plus1d"])
    torch.save(state | {"fc.weight": torch.zeros(359, 512), "fc.bias": torch.zeros(359)}, tmp_path / "32.pth")
    assert encode.load(find_expert("r2plus1d", tmp_path / "32.pth"), "auto").view.clip_frames == 32
    encode.unload()


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("name", ["places365", "timm/resnet18.a1_in1k"])
@pytest.mark.parametrize("zipped", [True, False])
def test_code_in_a_checkpoint_is_never_run(tmp_path, name, zipped):
    content = {"state_dict": MakesAFolder(tmp_path / "ran")}
    torch.save(content, tmp_path / "code.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(UserError, match="cannot be loaded"):
        encode.load(find_expert(name, tmp_path / "code.pth"), "float32")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short", b"version https://git-lfs.github.com"])
@pytest.mark.parametrize("file", ["damaged.pth", "damaged.safetensors"])
def test_a_damaged_checkpoint_gives_one_message(tmp_path, file, content):
    (tmp_path / file).write_bytes(content)
    for expert in (
        find_expert("r2plus1d", tmp_path / file),
        find_text_encoder("siglip-text", tmp_path / file),
    ):
        with pytest.raises(UserError, match=f"{file} cannot be loaded as {expert.name}"):
            encode.load(expert, "float32")


def test_the_format_before_torch_1_6_gives_the_same_tensors_unless_it_is_cut_short(tmp_path):
    table, path = torch.arange(24.0).view(4, 6), tmp_path / "old.pth"
    views = {"whole": table, "turned": table.T[1:, ::2], "learnt": torch.nn.Parameter(table.half())}
    state = views | {"count": torch.tensor(7), "none": torch.zeros(0), "more": [table[2]]}
    torch.save(state, path, _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_checkpoint(path), state, rtol=0, atol=0)
    whole = path.read_bytes()
    for end in range(20, len(whole), 23):
        path.write_bytes(whole[:end])
        with pytest.raises(BadCheckpoint):
            read_checkpoint(path)


def test_a_timm_model_loads_from_that_format_too(tmp_path):
    state, pixels = timm.create_model("test_vit").state_dict(), [np.zeros((160, 160, 3), np.uint8)]
    vectors = []
    for zipped in (True, False):
        torch.save(state, path := tmp_path / f"{zipped}.pth", _use_new_zipfile_serialization=zipped)
        vectors.append(encode.load(find_expert("timm/test_vit.r160_in1k", path), "float32")(pixels))
    np.testing.assert_array_equal(*vectors)
