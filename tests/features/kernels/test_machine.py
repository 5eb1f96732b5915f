"""Which precision an expert runs in, on which processor."""

import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.features import encode
from acp_retrieval.features.kernels import machine
from acp_retrieval.features.kernels.machine import Machine, expected_machine
from acp_retrieval.features.registry import find_expert, find_text_encoder

ZEN_3, ALDER_LAKE = {"avx2"}, {"avx2", "avx_vnni"}
ZEN_4 = {"avx2", "avx512_vnni", "avx512_bf16"}
ZEN_5 = ZEN_4 | {"avx_vnni"}


@pytest.mark.parametrize(
    ("flags", "cap", "precisions", "vnni"),
    [
        (set(), "", "float32", False),
        (ZEN_3, "", "int8 float32", False),
        (ZEN_3, "AVX2_VNNI", "int8 float32", False),
        (ALDER_LAKE, "", "int8 float32", True),
        (ZEN_4, "AVX2_VNNI", "int8 float32", False),
        (ZEN_5, "", "int8 bfloat16 float32", True),
        (ZEN_5, "ALL", "int8 bfloat16 float32", True),
        (ZEN_5, "AVX512_CORE_VNNI", "int8 float32", True),
        (ZEN_5, "AVX512_CORE", "int8 float32", False),
        (ZEN_5, "avx2_vnni", "int8 float32", True),
        (ZEN_5, "AVX2", "int8 float32", False),
        (ZEN_5, "AVX", "float32", False),
    ],
)
def test_the_instructions_are_the_processors_less_those_over_the_cap(
    monkeypatch, flags, cap, precisions, vnni
):
    monkeypatch.setattr(machine, "_flags", lambda: flags)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)
    assert expected_machine("cpu").precisions == tuple(precisions.split())
    assert machine.has_vnni() == vnni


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
def test_precision_follows_the_expert_and_the_machine(native, name, requested, chosen):
    expert = find_expert(name)
    assert Machine("cpu", native).precision(expert, requested) == chosen
    assert chosen in expert.accepted_precisions(requested)


def test_int8_is_refused_on_a_processor_without_avx2(monkeypatch, untried):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX")
    assert encode.resolve_precision(find_expert("resnet50"), "auto", "cpu") == "float32"
    with pytest.raises(UserError, match="precision: auto"):
        encode.resolve_precision(find_expert("resnet50"), "int8", "cpu")


def test_the_description_names_the_experts_only_where_their_precisions_differ():
    machine, resnet = Machine("cpu", ("int8", "float32")), find_expert("resnet50")
    assert machine.describe([resnet], "auto") == ["Device: cpu. Precision: int8."]
    assert machine.describe([resnet, find_text_encoder("all-MiniLM-L6-v2")], "auto") == [
        "Device: cpu. Precision: int8 for resnet50; float32 for all-MiniLM-L6-v2."
    ]
