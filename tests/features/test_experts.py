import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.features import experts
from acp_retrieval.features.registry import (
    TEXT_ENCODERS,
    VISUAL_EXPERTS,
    configured_expert,
    find_expert,
    find_text_encoder,
)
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


def test_both_towers_may_be_given_only_if_they_are_one_checkpoint(tmp_path):
    first, second = (write_image_text_model(tmp_path / str(seed), seed) for seed in range(2))
    expert = configured_expert("siglip", {"siglip": first / "model.safetensors", "siglip-text": first})
    assert expert.text_tower.weights == first
    with pytest.raises(UserError, match="different checkpoints"):
        configured_expert("siglip", {"siglip": first, "siglip-text": second})


def test_auto_never_quantises_weights_that_were_not_measured(tmp_path):
    (tmp_path / "mine.pth").touch()
    assert "int8" not in find_expert("resnet50", tmp_path / "mine.pth").accepted_precisions("auto")
