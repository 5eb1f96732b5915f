"""The rewritten layers, against the plain ones."""

from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from timm.models import ResNet
from timm.models.resnet import Bottleneck
from torch.nn import functional

from acp_retrieval.features.backbones.transformer import Block, BlockWeights, ProbeAttention, Shape
from acp_retrieval.features.decoding.pieces import View
from acp_retrieval.features.kernels import int8, linear, onednn
from acp_retrieval.features.kernels.convolutions import optimise
from acp_retrieval.features.kernels.linear import Linear
from acp_retrieval.features.kernels.runtime import Runtime

CPU = Runtime(torch.device("cpu"), "float32")


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.fixture(params=["oneDNN", "portable, as on a GPU or Arm"])
def runtime(request, monkeypatch):
    if request.param != "oneDNN":
        monkeypatch.setitem(onednn.failures, onednn.FLOAT, "not wanted")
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


needs_int8 = pytest.mark.skipif("int8" not in onednn.precisions(), reason="this processor has no int8")


@needs_int8
@pytest.mark.parametrize("vnni", [False, True])
@pytest.mark.parametrize(("heads", "hidden"), [(2, 256), (4, 200)], ids=["as in SigLIP B", "odd sizes"])
def test_an_int8_block_is_close_to_float32_through_either_product(monkeypatch, vnni, heads, hidden):
    monkeypatch.setattr(int8, "has_vnni", lambda: vnni)
    shapes = [(128,), (384, 128), (128, 128), (128,), (hidden, 128), (128, hidden)]
    layers = [(normal(*shape, seed=n), normal(shape[0], seed=9 + n)) for n, shape in enumerate(shapes)]
    weights = BlockWeights(*((weight / 16 if weight.ndim == 2 else weight, bias) for weight, bias in layers))
    shape, x, quantised = Shape(128, heads, 1, "tanh", 1e-6), normal(1, 9, 128), Runtime(CPU.device, "int8")
    expected = Block(weights, shape, CPU).norm_first(x)
    found = Block(weights, shape, quantised).norm_first(quantised.place(x))
    assert 0 < (found - expected).norm() < 0.03 * expected.norm()


@needs_int8
def test_the_largest_weights_and_inputs_do_not_overflow():
    layer, x = (
        (int8.rotation().sum(dim=0).repeat(64, 1), torch.zeros(64)),
        int8.rotation().sum(dim=0)[None, None],
    )
    quantised = Runtime(CPU.device, "int8")  # both are all ones once they are rotated
    found = linear.Int8Linear(layer, quantised)(quantised.place(x)).float()
    torch.testing.assert_close(found, functional.linear(x, *layer), rtol=0.02, atol=0)


@given(st.integers(0, 1000), st.sampled_from([(5, 8), (5, 8, 3, 3), (5, 7, 1, 1)]), st.booleans())
def test_without_vnni_no_two_neighbouring_weights_can_overflow(seed, shape, alike):
    weight = torch.ones(shape) if alike else normal(*shape, seed=seed)
    with mock.patch.object(int8, "has_vnni", return_value=False):
        weights = int8.Int8Weights(weight)
    inputs_last = weights.integers.movedim(1, -1).flatten(1).int()
    steps = weights.scales.view(-1, *[1] * (len(shape) - 1))
    assert (255 * (inputs_last[:, :-1:2] + inputs_last[:, 1::2])).abs().max() < 2**15
    assert ((weights.values() - weight).abs() <= 0.501 * steps).all()


@torch.no_grad()
def test_attention_from_a_fixed_query_equals_the_usual_attention():
    usual = torch.nn.MultiheadAttention(8, 2, batch_first=True)
    usual.in_proj_bias.copy_(normal(24))
    probe, tokens = normal(1, 1, 8, seed=1), normal(3, 5, 8, seed=2)
    ours = ProbeAttention(probe, (usual.in_proj_weight, usual.in_proj_bias), 2, CPU)
    torch.testing.assert_close(usual.out_proj(ours(tokens)), usual(probe.expand(3, 1, 8), tokens, tokens)[0])


@given(st.integers(0, 1000), st.sampled_from([0, 1e-6, 1, 1e6]), st.booleans())
def test_quantising_rounds_to_the_nearest_step(seed, size, signed):
    x = normal(7, 64, seed=seed) * size
    x = x if signed else x.relu()
    integers, scale, zero_point = int8.quantise(x, signed)
    assert ((integers.float() - zero_point) * scale - x).abs().max() <= 0.501 * scale
    integers, scales = int8.quantise_rows(x)
    assert (((integers.float() - 128) * scales - x).abs() <= 0.501 * scales).all()
    x = functional.gelu(x)
    integers, scales = int8.quantise_rows(x, activated=True)
    assert (((integers.float() - int8.GELU_ZERO) * scales - x).abs() <= 0.501 * scales).all()


def test_the_rotation_keeps_products_and_spreads_an_outlier():
    rotation = int8.rotation()
    assert torch.equal(rotation @ rotation.T, torch.eye(int8.ROTATION_WIDTH))
    assert rotation.abs().max() == 1 / 8
