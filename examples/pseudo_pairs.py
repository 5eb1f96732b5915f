"""A training method to copy: ACP, and a loss on pairs that the model makes up for the target.

acp compare --rows acp,examples/pseudo_pairs.py:losses
"""

import torch
from torch.nn.functional import cross_entropy

import acp_retrieval as acp


def losses(batch: acp.Batch) -> dict:
    """A target item and a source caption that are each other's best match are drawn together."""
    cosines = batch.v_t @ batch.l_s.T
    captions, items = cosines.argmax(dim=1), cosines.argmax(dim=0)
    mutual = items[captions] == torch.arange(len(captions))
    misses = cross_entropy(cosines / batch.settings.pair_temperature, captions, reduction="none")
    weight = batch.settings.options.get("weight", 1)
    return acp.acp_losses(batch) | {"pseudo pairs": (weight, (misses * mutual).mean())}
