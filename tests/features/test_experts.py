import pytest

from acp_retrieval.features.errors import UserError
from acp_retrieval.features.experts import find_expert, find_text_encoder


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


def test_auto_never_quantises_weights_that_were_not_measured(tmp_path):
    (tmp_path / "mine.pth").touch()
    assert "int8" not in find_expert("resnet50", tmp_path / "mine.pth").accepted_precisions("auto")
