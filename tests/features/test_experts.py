import json
import shutil

import numpy as np
import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.features import encode, experts
from acp_retrieval.features.decoding.pieces import Piece, Sampling
from acp_retrieval.features.files import MediaFile
from acp_retrieval.features.registry import (
    TEXT_ENCODERS,
    VISUAL_EXPERTS,
    configured_expert,
    find_expert,
    find_text_encoder,
)
from acp_retrieval.features.store import KEY, Table, write_shard
from tests.features.media import scene
from tests.image_text import write_image_text_model


def test_a_misspelt_name_is_answered_with_the_nearest():
    with pytest.raises(UserError, match="Did you mean 'resnet50'"):
        find_expert("resnet-50")
    with pytest.raises(UserError, match="Did you mean 'all-MiniLM-L6-v2'"):
        find_text_encoder("all-minilm-l6")


def test_a_timm_model_needs_its_tag():
    with pytest.raises(UserError, match="with its tag"):
        find_expert("timm/ig_resnext101_32x48d")


def test_a_missing_checkpoint_names_its_key_and_address(tmp_path):
    with pytest.raises(UserError, match=r"weights\.places365.*places2\.csail\.mit\.edu"):
        find_expert("places365", tmp_path / "absent.pth")


def test_the_spec_follows_a_checkpoints_content_and_not_its_path(tmp_path):
    for name, content in (("a", b"one"), ("moved", b"one"), ("other", b"two")):
        (tmp_path / name).write_bytes(content)
    a, moved, other = (find_expert("places365", tmp_path / name).spec() for name in ("a", "moved", "other"))
    assert a == moved != other
    assert a != find_expert("places365").spec()


def test_a_repositorys_name_means_the_built_in_model():
    assert find_expert("google/siglip2-base-patch16-224") == find_expert("siglip2")
    assert find_expert("siglip2").text_tower == find_text_encoder("siglip2-text")
    assert find_expert("facebook/dinov2-small").text_tower is None


@pytest.mark.parametrize(
    "name", ["openai/clip-vit-base-patch32", "timm/ViT-B-16-SigLIP", "laion/CLIP-s34B.b79K"]
)
def test_any_other_repository_is_an_image_text_model(name):
    assert find_expert(name).text_tower.source.repository == name


def test_the_built_in_models_are_pinned():
    hub_models = [
        e for e in (*VISUAL_EXPERTS.values(), *TEXT_ENCODERS.values()) if "huggingface" in e.source.url
    ]
    assert [expert.name for expert in hub_models if not expert.source.revision] == ["resnext101"]


def test_raising_the_version_changes_every_identity(monkeypatch):
    before = find_expert("siglip2").identity()
    monkeypatch.setattr(experts, "VERSION", experts.VERSION + 1)
    assert find_expert("siglip2").identity() != before


def test_a_moved_folder_keeps_its_identity_and_an_edited_one_does_not(tmp_path):
    def identities(name):
        expert = find_expert(str(tmp_path / name))
        return expert.identity(), expert.text_tower.identity()

    write_image_text_model(tmp_path / "first")
    before = identities("first")
    (tmp_path / "first").rename(tmp_path / "moved")
    assert identities("moved") == before
    write_image_text_model(tmp_path / "moved", seed=1)
    assert all(now != then for now, then in zip(identities("moved"), before, strict=True))


def edit(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def test_editing_the_mean_beside_a_checkpoint_gives_new_vectors_that_never_meet_the_old(tmp_path):
    checkpoint = write_image_text_model(tmp_path / "model") / "model.safetensors"
    scene().save(tmp_path / "a.png")
    expert, piece = find_expert("siglip", checkpoint), Piece(MediaFile.at(tmp_path / "a.png"), False)

    def vector():
        return next(encode.encode_media([piece], [expert], Sampling(), "float32"))["siglip"]

    def stored():
        return Table(tmp_path, expert.spec(), ["float32"], expert.provenance()).has(
            np.array(["a" * 32], KEY)
        )[0]

    before = vector()
    write_shard(tmp_path, expert.spec(), "float32", ["a" * 32], before[None], encode.provenance(expert))
    assert stored()
    edit(checkpoint.with_name("preprocessor_config.json"), image_mean=[0.9, 0.1, 0.9])
    assert not stored()
    assert not np.allclose(vector(), before, atol=0.01)


@pytest.mark.parametrize(
    ("name", "changed"),
    [
        ("config.json", [True, True]),
        ("preprocessor_config.json", [True, False]),
        ("processor_config.json", [True, False]),
        ("tokenizer.json", [False, True]),
        ("tokenizer_config.json", [False, True]),
        ("tokenizer.model", [False, True]),
        ("spiece.model", [False, True]),
        ("notes.json", [False, False]),
    ],
)
def test_a_file_beside_a_checkpoint_is_in_the_identity_of_each_tower_that_reads_it(tmp_path, name, changed):
    def identities(folder):
        expert = find_expert("siglip", folder / "model.safetensors")
        return expert.identity(), expert.text_tower.identity()

    before = identities(write_image_text_model(tmp_path / "first"))
    copy = shutil.copytree(tmp_path / "first", tmp_path / "copy")
    assert identities(copy) == before
    (copy / name).write_text(((copy / name).read_text() if (copy / name).exists() else "{}") + "\n")
    assert [now != then for now, then in zip(identities(copy), before, strict=True)] == changed


def test_weights_whose_hash_covers_all_that_is_read_have_no_further_provenance(tmp_path):
    """So rows that were stored under an empty provenance are still theirs."""
    folder = write_image_text_model(tmp_path / "model")
    alone = shutil.copy(folder / "model.safetensors", tmp_path / "alone.safetensors")
    for name, weights in (("siglip", folder), ("siglip", alone), ("resnet50", folder / "model.safetensors")):
        expert = find_expert(name, weights)
        assert expert.provenance() == (expert.text_tower or expert).provenance() == {}


def test_a_module_that_is_linked_into_a_sentence_transformer_is_in_its_identity(tmp_path):
    for folder in ("model", "pooling"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "config.json").write_text("{}")
    (tmp_path / "model/1_Pooling").symlink_to(tmp_path / "pooling")
    encoders = [find_text_encoder(name, tmp_path / "model") for name in ("all-MiniLM-L6-v2", "some/model")]
    before = [encoder.identity() for encoder in encoders]
    edit(tmp_path / "pooling/config.json", pooling_mode_cls_token=True)
    assert all(encoder.identity() != then for encoder, then in zip(encoders, before, strict=True))


def test_a_pinned_tower_refuses_a_changed_tokeniser_unless_none_was_recorded(tmp_path):
    tower = find_expert("siglip", write_image_text_model(tmp_path) / "model.safetensors").text_tower
    recorded, unrecorded = encode.pin(tower), tower.pinned({})
    edit(tmp_path / "tokenizer_config.json", do_lower_case=False)
    with pytest.raises(UserError, match=r"tokeniser .* have changed"):
        encode.encode_texts(["a dog"], recorded, "float32")
    assert len(encode.encode_texts(["a dog"], unrecorded, "float32")) == 1


def test_both_towers_may_be_given_only_if_they_are_one_checkpoint(tmp_path):
    first, second = (write_image_text_model(tmp_path / str(seed), seed) for seed in range(2))
    expert = configured_expert("siglip", {"siglip": first / "model.safetensors", "siglip-text": first})
    assert expert.text_tower.weights == first
    with pytest.raises(UserError, match="different checkpoints"):
        configured_expert("siglip", {"siglip": first, "siglip-text": second})


def test_auto_never_quantises_weights_that_were_not_measured(tmp_path):
    (tmp_path / "mine.pth").touch()
    assert "int8" not in find_expert("resnet50", tmp_path / "mine.pth").accepted_precisions("auto")
