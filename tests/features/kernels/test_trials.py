"""GPUs and operators that torch offers but that do not work."""

import warnings

import numpy as np
import pytest
import torch

from acp_retrieval.errors import UserError
from acp_retrieval.features import encode
from acp_retrieval.features.kernels import trials
from acp_retrieval.features.kernels.machine import expected_machine, has_vnni, native_precisions
from acp_retrieval.features.registry import find_text_encoder
from tests.gpus import NO_KERNELS, OLD_DRIVER, pretend_cards

pytestmark = pytest.mark.usefixtures("untried")
needs_onednn = pytest.mark.skipif("int8" not in native_precisions(), reason="oneDNN is not used here")


def test_a_processor_that_works_is_as_it_was_expected_without_torch():
    assert trials.usable_machine("cpu") == expected_machine("cpu")


def test_without_a_gpu_auto_says_nothing_and_a_named_one_is_refused(monkeypatch):
    pretend_cards(monkeypatch)
    assert trials.usable_machine("auto") == expected_machine("cpu")
    for device in ("cuda", "mps"):
        with pytest.raises(UserError, match=f"`device: {device}` cannot be used .*no such GPU"):
            trials.usable_machine(device)


def test_a_card_without_kernels_gives_way_to_the_cpu_with_the_reason(monkeypatch):
    pretend_cards(monkeypatch, NO_KERNELS)
    machine = trials.usable_machine("auto")
    assert machine.device == "cpu"
    assert machine.notes == (
        "The GPU cannot be used (CUDA error: no kernel image is available for execution on the device). "
        "Going on with the CPU.",
    )
    assert not trials.usable_machine("cpu").notes
    with pytest.raises(UserError, match="no kernel image"):
        trials.usable_machine("cuda")


@pytest.mark.parametrize("warns", [True, False], ids=["as at first", "once its warning is spent"])
def test_an_old_driver_is_named_and_its_cards_are_not_usable(monkeypatch, warns):
    def is_available():
        if warns:
            warnings.warn(f"CUDA initialization: {OLD_DRIVER}", stacklevel=1)
        return False

    pretend_cards(monkeypatch, OLD_DRIVER, OLD_DRIVER)
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    with warnings.catch_warnings(action="ignore"):  # as while a model loads
        (note,) = trials.usable_machine("auto").notes
    assert "driver on your system is too old" in note
    assert trials.usable_gpus() == []


def test_only_the_cards_that_work_are_used(monkeypatch):
    pretend_cards(monkeypatch, NO_KERNELS, None, None)
    machine = trials.usable_machine("auto")
    assert (machine.device, machine.precisions[0], machine.notes) == ("cuda:1", "float16", ())
    assert trials.usable_gpus() == [1, 2]


def fail(*arguments):
    raise RuntimeError("could not create a primitive")


@needs_onednn
@pytest.mark.parametrize(
    "operator",
    [
        "mkldnn._reorder_linear_weight",
        "mkldnn._linear_pointwise",
        "mkldnn._reorder_convolution_weight",
        "mkldnn._convolution_pointwise",
        "mkldnn._convolution_pointwise_",
        "onednn.qlinear_pointwise" if has_vnni() else "onednn.qconv_pointwise",
        "onednn.qconv_prepack",
        "onednn.qconv2d_pointwise",
    ],
)
def test_each_operator_is_tried_and_its_failure_is_named(monkeypatch, operator):
    family, name = operator.split(".")
    monkeypatch.setattr(getattr(torch.ops, family), name, fail)
    machine = trials.usable_machine("cpu")
    assert machine.precisions == (("float32",) if family == "mkldnn" else native_precisions()[1:])
    assert operator in machine.notes[0]
    with pytest.raises(UserError, match=name):
        encode.resolve_precision(find_text_encoder("siglip-text"), "int8", "cpu")


@needs_onednn
def test_an_operator_whose_meaning_has_changed_is_not_used(monkeypatch):
    monkeypatch.setattr(torch.ops.mkldnn._linear_pointwise, "binary", lambda x, *_: x)
    machine = trials.usable_machine("cpu")
    assert machine.precisions == ("float32",)
    assert "results in float32 are wrong" in machine.notes[0]


@needs_onednn
def test_an_operator_that_passes_the_trial_and_fails_later_is_replaced(monkeypatch):
    encoder = find_text_encoder("all-MiniLM-L6-v2")
    expected = encode.encode_texts(["a dog"], encoder, "float32", "cpu")
    monkeypatch.setattr(torch.ops.mkldnn._linear_pointwise, "binary", fail)
    np.testing.assert_allclose(encode.encode_texts(["a dog"], encoder, "float32", "cpu"), expected, atol=1e-5)
    assert "portable layers" in encode.machine("cpu").notes[0]
    encode.unload()
