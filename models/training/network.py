"""The trained network: both encoders' heads, the prototypes, and any weights of the method's own."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from acp_retrieval.errors import DataError
from acp_retrieval.models.encoder import Encoder, Layer
from acp_retrieval.models.settings import Recipe
from acp_retrieval.models.training.batches import Batches, Draw, Rows
from acp_retrieval.models.training.methods import Batch, Method, Prototypes, Weighted
from acp_retrieval.models.training.start import Start

FIRST_BATCH = 2048
HEAD_NOISE = 0.03


class Head(nn.Module):
    """The trainable part of an `Encoder`: a linear map, plus a perceptron if there are `hidden` widths."""

    def __init__(self, encoder: Encoder, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self._encoder = encoder
        self.weights = nn.Parameter(torch.tensor(encoder.weights))
        self.offset = nn.Parameter(torch.tensor(encoder.offset))
        if not encoder.kept and not encoder.weights.any():
            nn.init.normal_(self.weights, std=HEAD_NOISE)
        widths = (len(encoder.weights), *hidden, len(encoder.offset)) if hidden else ()
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise(widths))
        for layer in self._layers():
            # Activations keep the input's length, so one learning rate suits these and the linear map.
            nn.init.kaiming_normal_(layer.weight, mode="fan_out")
            nn.init.zeros_(layer.bias)
        for last in self._layers()[-1:]:
            nn.init.zeros_(last.weight)  # so that training starts from the linear map alone

    def forward(self, rows: Rows) -> Tensor:
        """Unit embeddings (B, M)."""
        out = torch.addmm(self.offset, rows.features, self.weights)
        if layers := self._layers():
            hidden = rows.features
            for layer in layers[:-1]:
                hidden = layer(hidden).relu()
            out = out + layers[-1](hidden)
        return normalize(out + rows.kept if self._encoder.kept else out)

    def encoder(self) -> Encoder:
        layers = tuple(Layer(as_array(layer.weight.T), as_array(layer.bias)) for layer in self._layers())
        weights, offset = as_array(self.weights), as_array(self.offset)
        return replace(self._encoder, weights=weights, offset=offset, layers=layers)

    def _layers(self) -> list[Any]:
        return list(self.layers)


class Network(nn.Module):
    def __init__(self, start: Start, batches: Batches, recipe: Recipe, method: Method) -> None:
        super().__init__()
        self._batches, self._recipe, first = batches, recipe, batches.draw(0, FIRST_BATCH)
        self.visual = Head(start.visual, recipe.hidden_layers)
        self.text = Head(start.text, recipe.hidden_layers)
        l_s, v_t = self.text(first.captions), self.visual(first.target)
        self.source_prototypes = Prototypes(l_s, first.captions.keel_cosines, recipe.temperature)
        self.target_prototypes = Prototypes(v_t, first.target.keel_cosines, recipe.temperature)
        self.method = method(len(start.visual.offset)) if isinstance(method, type) else method

    def embed(self, drawn: Draw, step: int) -> Batch:
        return Batch(
            v_s=self.visual(drawn.source),
            l_s=self.text(drawn.captions),
            v_t=self.visual(drawn.target),
            y=self.source_prototypes.assign(drawn.captions.keel_cosines),
            a=self.target_prototypes.assign(drawn.target.keel_cosines),
            text_keels=self._batches.text_keels,
            visual_keels=self._batches.visual_keels,
            source_prototypes=self.source_prototypes,
            target_prototypes=self.target_prototypes,
            settings=self._recipe,
            step=step,
        )

    def losses(self, batch: Batch) -> Weighted:
        """What the method returns, with a weight for every loss."""
        returned = self.method(batch)
        if not (isinstance(returned, Mapping) and returned):
            raise DataError(
                f"`train.method` must return its losses by name, as in {{'L_R': loss}}, not {returned!r:.80}."
            )
        losses = {
            str(name): each if isinstance(each, tuple) else (1, each) for name, each in returned.items()
        }
        for name, pair in losses.items():
            if len(pair) != 2 or not isinstance(pair[1], Tensor) or pair[1].ndim:
                raise DataError(
                    f"The loss `{name}` of `train.method` must be a tensor of one number, or a weight and "
                    "such a tensor. Take its mean over the batch."
                )
        return losses


def as_array(parameter: Tensor) -> np.ndarray:
    return parameter.detach().numpy().copy()
