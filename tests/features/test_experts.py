import pytest
import torch

from acp_retrieval.features.errors import UserError
from acp_retrieval.features.experts import find_expert, find_text_encoder
from acp_retrieval.features.kernels import hardware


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


@pytest.mark.parametrize(
    ("native", "name", "requested", "chosen"),
    [
        (("int8", "bfloat16", "float32"), "resnet50", "auto", "int8"),
        (("int8", "bfloat16", "float32"), "resnext101", "auto", "bfloat16"),
        (("int8", "bfloat16", "float32"), "resnext101", "int8", "int8"),
        (("int8", "bfloat16", "float32"), "timm/resnet18.a1_in1k", "int8", "bfloat16"),
        (("int8", "float32"), "places365", "auto", "float32"),
        (("float16", "float32"), "siglip", "auto", "float16"),
        (("float32",), "siglip", "auto", "float32"),
        (("float32",), "siglip", "bfloat16", "bfloat16"),
    ],
)
def test_precision_follows_the_expert_and_the_hardware(monkeypatch, native, name, requested, chosen):
    monkeypatch.setattr(hardware, "fast_precisions", lambda: native)
    expert = find_expert(name)
    assert hardware.choose_precision(expert, requested) == chosen
    assert chosen in expert.accepted_precisions(requested)


def test_auto_never_quantises_weights_that_were_not_measured(tmp_path):
    (tmp_path / "mine.pth").touch()
    assert "int8" not in find_expert("resnet50", tmp_path / "mine.pth").accepted_precisions("auto")


def test_a_processor_without_avx2_gets_float32_and_refuses_int8(monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX")
    monkeypatch.setattr(hardware, "best_device", lambda: torch.device("cpu"))
    monkeypatch.setattr(hardware, "fast_precisions", hardware.fast_precisions.__wrapped__)
    assert hardware.choose_precision(find_expert("resnet50"), "auto") == "float32"
    with pytest.raises(UserError, match="precision: auto"):
        hardware.choose_precision(find_expert("resnet50"), "int8")
