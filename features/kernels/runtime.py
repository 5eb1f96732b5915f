"""Where and how one network runs."""

from dataclasses import dataclass

import torch

from acp_retrieval.features.kernels import onednn
from acp_retrieval.features.kernels.machine import native_precisions


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str

    def unquantised(self) -> Runtime:
        """The runtime of the layers that stay in floating point under int8."""
        if self.precision != "int8":
            return self
        return Runtime(self.device, "bfloat16" if "bfloat16" in native_precisions() else "float32")

    @property
    def dtype(self) -> torch.dtype:
        """The type of the activations between layers."""
        return getattr(torch, self.unquantised().precision)

    @property
    def onednn(self) -> bool:
        """Whether oneDNN's fused operators, with their weights packed in advance, can be used."""
        return self.device.type == "cpu" and self.precision in onednn.precisions()

    def place(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().to(self.device, self.dtype)
