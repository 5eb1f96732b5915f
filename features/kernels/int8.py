"""Eight-bit arithmetic that needs no calibration set.

Weights get one scale for each output channel. Activations get one for each picture or token, from its own
range as it passes, so a vector depends neither on its neighbours nor on any sample of files.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from acp_retrieval.features.kernels import onednn
from acp_retrieval.features.kernels.machine import has_vnni

# At this size float32 has no fraction, so adding it rounds, and the lowest byte is the integer itself.
# That takes half the time of round() and a cast to uint8.
_ROUNDER = 1.5 * 2**23
_SMALLEST_SCALE = 1e-12  # for a tensor of zeros

_LOWEST_GELU = -0.171

ROTATION_WIDTH = 64
SIGNED_ZERO, GELU_ZERO = 128, 16  # the bytes that stand for zero

TYPICAL_ROWS = 256
_POINTWISE = ((1, 1), (0, 0), (1, 1), 1)  # a convolution's stride, padding, dilation and groups


class Int8Weights:
    """Weights as `integers` times `scales`, which has one entry for each output channel."""

    def __init__(self, weight: Tensor) -> None:
        rows = weight.flatten(1)
        self.scales = (_reach(weight) / 127).clamp_(min=_SMALLEST_SCALE)
        self.integers = (rows / self.scales[:, None]).round_().to(torch.int8).view(weight.shape)
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)

    def values(self) -> Tensor:
        return (self.integers.flatten(1) * self.scales[:, None]).view(self.integers.shape)


def _reach(weight: Tensor) -> Tensor:
    """For each output channel, the largest value that has to fit in seven bits and a sign.

    Without VNNI the products of two neighbouring inputs are first added in 16 bits, which hold 255 × 128,
    so the sum of their weights has to fit too. That leaves less than half the error of limiting each to ±63.
    """
    largest = _largest(weight.flatten(1))
    if has_vnni():
        return largest
    if weight.shape[1] % 2:  # then which inputs are neighbours depends on the kernel
        return 2 * largest
    return torch.maximum(largest, _largest((weight[:, ::2] + weight[:, 1::2]).flatten(1)))


def _largest(x: Tensor) -> Tensor:
    """Each row's largest size, without the copy that abs() would make."""
    return torch.maximum(x.amax(-1), -x.amin(-1))


def quantise(x: Tensor, signed: bool) -> tuple[Tensor, float, int]:
    """Bytes q, a scale and a zero point, with x ≈ scale × (q − zero point)."""
    x = x.float()
    if signed:
        low, high = torch.aminmax(x)
        scale, zero_point = max(-low.item(), high.item()) / 127, SIGNED_ZERO
    else:
        scale, zero_point = x.amax().item() / 255, 0
    scale = max(scale, _SMALLEST_SCALE)
    return _low_bytes(torch.add(_offset(zero_point), x, alpha=1 / scale)), scale, zero_point


def quantise_rows(x: Tensor, activated: bool = False) -> tuple[Tensor, Tensor]:
    """Bytes q (..., width) and scales (..., 1), with x ≈ scale × (q − zero).

    The zero is `GELU_ZERO` if a GELU has `activated` x, and otherwise `SIGNED_ZERO`.
    """
    x = x.float()
    if activated:
        zero, scales = GELU_ZERO, (x.amax(-1) / (255 - GELU_ZERO)).clamp_(min=-_LOWEST_GELU / GELU_ZERO)
    else:
        zero, scales = SIGNED_ZERO, _largest(x) / 127 + _SMALLEST_SCALE
    scales = scales[..., None]
    return _low_bytes((x * scales.reciprocal()).add_(_offset(zero))), scales


def _low_bytes(shifted: Tensor) -> Tensor:
    return shifted.view(torch.int32).to(torch.int8).view(torch.uint8)


@cache
def _offset(zero_point: int) -> Tensor:
    return torch.tensor(_ROUNDER + zero_point)


@cache
def rotation() -> Tensor:
    """An orthogonal matrix whose entries all have one size: a Hadamard matrix with scrambled signs.

    A few of a transformer's channels are far larger than the rest, and would use up all eight bits.
    Rotating activations and weights alike spreads them out and leaves the product unchanged, as in
    QuaRot (Ashkboos et al., 2024). Its entries, ±1/8, are exact in every precision.
    """
    matrix = torch.ones(1, 1)
    while len(matrix) < ROTATION_WIDTH:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    signs = torch.tensor([1.0 if pow(i + 1, 33, 67) == 1 else -1.0 for i in range(ROTATION_WIDTH)])
    return matrix * signs / ROTATION_WIDTH**0.5


def rotated(x: Tensor) -> Tensor:
    """Float32 (..., width), with each run of `ROTATION_WIDTH` channels rotated."""
    return (x.reshape(-1, ROTATION_WIDTH) @ rotation().T).view(x.shape)


class _AsMatrix:
    def __init__(self, weights: Int8Weights, zero: int, gelu: bool) -> None:
        shape = [TYPICAL_ROWS, weights.integers.shape[1]]
        packed = onednn.call("onednn.qlinear_prepack", weights.integers, shape)
        self._operands = (zero, packed, weights.scales, weights.zero_points)
        self._activation: tuple[object, ...] = ("gelu", [], "none") if gelu else ("none", [], "")

    def __call__(self, integers: Tensor, scale: float, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
        operands = (integers, scale, *self._operands, bias)
        return onednn.call("onednn.qlinear_pointwise.default", *operands, 1.0, 0, dtype, *self._activation)


class _AsConvolution:
    def __init__(self, weights: Int8Weights, zero: int, gelu: bool) -> None:
        kernel, shape = weights.integers[..., None, None], [1, weights.integers.shape[1], 1, TYPICAL_ROWS]
        layout = (1.0, zero, *_POINTWISE, shape)
        packed = onednn.call("onednn.qconv_prepack", kernel, weights.scales, *layout)
        self._operands = (zero, packed, weights.scales, weights.zero_points)
        self._gelu = gelu

    def __call__(self, integers: Tensor, scale: float, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
        operands = (integers[:, None].permute(0, 3, 1, 2), scale, *self._operands, bias)
        output: tuple[object, ...] = (1.0, 0, dtype, "none", [], "")
        planes = onednn.call("onednn.qconv_pointwise.default", *operands, *_POINTWISE, *output)
        y = planes.permute(0, 2, 3, 1)[:, 0]
        return functional.gelu(y) if self._gelu else y


def int8_product(weight: Tensor, zero: int, gelu: bool) -> _AsMatrix | _AsConvolution:
    """A product of bytes (1, tokens, inputs) with `weight` in int8. The byte `zero` stands for zero."""
    # Without VNNI, oneDNN packs a matrix anew for each product, but keeps a 1×1 convolution packed.
    return (_AsMatrix if has_vnni() else _AsConvolution)(Int8Weights(weight), zero, gelu)
