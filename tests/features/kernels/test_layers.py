"""The rewritten layers, against the plain ones."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from timm.models import ResNet
from timm.models.resnet import Bottleneck
from torch.nn import functional

from acp_retrieval.features.decoding.pieces import View
from acp_retrieval.features.kernels import hardware, int8
from acp_retrieval.features.kernels.convolutions import optimise
from acp_retrieval.features.kernels.hardware import Runtime
from acp_retrieval.features.kernels.linear import Linear

CPU = Runtime(torch.device("cpu"), "float32")


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.fixture(params=["oneDNN", "portable, as on a GPU or Arm"])
def runtime(request, monkeypatch):
    if request.param != "oneDNN":
        monkeypatch.setattr(hardware, "_has_onednn", lambda: False)
    return CPU


@torch.no_grad()
def test_a_fused_network_computes_the_same_function(runtime):
    torch.manual_seed(0)
    model = ResNet(Bottleneck, (2, 1, 1, 1), num_classes=0, cardinality=2, base_width=8, zero_init_last=False)
    pixels = normal(4, 3, 32, 32)
    model(pixels + 1)  # moves BatchNorm's statistics away from the identity
    expected = model.eval()(pixels)
    fused = optimise(model, View(32, (32, 32), "bilinear"), runtime)
    torch.testing.assert_close(fused(pixels), expected, atol=1e-3, rtol=1e-3)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in fused.modules())


def test_a_fused_linear_layer_computes_the_same_function(runtime):
    layer, x = (normal(8, 8), normal(8, seed=1)), normal(2, 5, 8, seed=2)
    plain = functional.linear(x, *layer)
    torch.testing.assert_close(Linear(layer, runtime)(x, residual=x), plain + x)
    torch.testing.assert_close(Linear(layer, runtime, "tanh")(x), functional.gelu(plain, approximate="tanh"))


@given(st.integers(0, 1000), st.sampled_from([0, 1e-6, 1, 1e6]), st.booleans())
def test_quantising_rounds_to_the_nearest_step(seed, size, signed):
    x = normal(7, 64, seed=seed) * size
    x = x if signed else x.relu()
    integers, scale, zero_point = int8.quantise(x, signed)
    assert ((integers.float() - zero_point) * scale - x).abs().max() <= 0.501 * scale
    integers, scales = int8.quantise_rows(x)
    assert (((integers.float() - 128) * scales - x).abs() <= 0.501 * scales).all()


def test_the_rotation_keeps_products_and_spreads_an_outlier():
    rotation = int8.rotation()
    assert torch.equal(rotation @ rotation.T, torch.eye(int8.ROTATION_WIDTH))
    assert rotation.abs().max() == 1 / 8
