"""Stand-ins for NVIDIA cards, which fail with the messages of real ones."""

import torch

from acp_retrieval.features.kernels import trials

NO_KERNELS = (
    "CUDA error: no kernel image is available for execution on the device\n"
    "For debugging consider passing CUDA_LAUNCH_BLOCKING=1"
)
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040)."


def pretend_cards(monkeypatch, *errors):
    """A card for each error. One whose error is None passes the trial, which the CPU computes for it."""
    ones = torch.ones

    def on_a_card(*shape, device=None, **options):
        if not str(device).startswith("cuda:"):
            return ones(*shape, device=device, **options)
        if error := errors[int(device.removeprefix("cuda:"))]:
            raise RuntimeError(error)
        return ones(*shape)

    monkeypatch.setattr(torch, "ones", on_a_card)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(errors))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(errors))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(trials, "gpu_in_sight", lambda: "cuda" if errors else None)
