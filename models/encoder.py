"""The encoders E_v and E_l, as plain arrays: fixed features of a row, then a learned head."""

from dataclasses import dataclass

import numpy as np

from acp_retrieval.errors import DataError
from acp_retrieval.models.arrays import map_rows, unit


@dataclass(frozen=True)
class Layer:
    weights: np.ndarray
    offset: np.ndarray


@dataclass(frozen=True)
class Encoder:
    """Maps frozen features (n, D) to unit embeddings (n, M). An array of size zero switches its part off."""

    mean: np.ndarray
    """(D,)"""
    basis: np.ndarray
    """(D, d) principal directions."""
    anchors: np.ndarray
    """(m, d) source rows of the kernel regression, scaled by the kernel's sharpness."""
    coefficients: np.ndarray
    """(m, P) what each anchor adds to the prediction of the other modality."""
    weights: np.ndarray
    """(d + P, M) the head's linear map."""
    offset: np.ndarray
    """(M,)"""
    kept: int
    """How many leading columns are added to the head's output as they are: a pretrained joint space."""
    layers: tuple[Layer, ...] = ()
    """A perceptron whose output is added to the linear map's, with a ReLU after each layer but the last."""

    def project(self, rows: np.ndarray) -> np.ndarray:
        """Unit coordinates (n, d) of `rows` (n, D)."""
        return map_rows(lambda block: unit((block - self.mean) @ self.basis), rows, len(self.mean))

    def kernel(self, points: np.ndarray) -> np.ndarray:
        """The affinity (n, m) of projected `points` (n, d) to each anchor."""
        affinity = points @ self.anchors.T
        return np.exp(affinity, out=affinity)

    def features(self, rows: np.ndarray) -> np.ndarray:
        """The head's input (n, d + P): each row's coordinates, and its prediction of the other modality."""

        def describe(block: np.ndarray) -> np.ndarray:
            points = self.project(block)
            return np.hstack([points, unit(self.kernel(points) @ self.coefficients)])

        return map_rows(describe, rows, self._width)

    def embed(self, rows: np.ndarray) -> np.ndarray:
        """Unit embeddings (n, M) of `rows` (n, D), each computed from its own row alone."""
        if rows.shape[1] != len(self.mean) and (self.basis.size or rows.shape[1] < self.kept):
            raise DataError(
                f"The model reads features of {len(self.mean)} dimensions, but these have {rows.shape[1]}. "
                "Train it again with the present `preset` and `experts`."
            )

        def embed_block(block: np.ndarray) -> np.ndarray:
            hidden = self.features(block[:, : len(self.mean)])
            out = hidden @ self.weights + self.offset
            for layer in self.layers[:-1]:
                hidden = (hidden @ layer.weights + layer.offset).clip(min=0)
            for last in self.layers[-1:]:
                out += hidden @ last.weights + last.offset
            out[:, : self.kept] += block[:, : self.kept]
            return unit(out)

        return map_rows(embed_block, rows, self._width)

    @property
    def _width(self) -> int:
        hidden = (len(layer.offset) for layer in self.layers)
        return max(len(self.mean), len(self.anchors), *self.weights.shape, *hidden)


def linear_encoder(mean: np.ndarray, basis: np.ndarray, size: int, kept: int) -> Encoder:
    """An encoder into `size` dimensions with no kernel and a head of zeros."""
    dim = basis.shape[1]
    shapes = (0, dim), (0, 0), (dim, size), (size,)
    anchors, coefficients, weights, offset = (np.zeros(shape, np.float32) for shape in shapes)
    return Encoder(mean, basis, anchors, coefficients, weights, offset, kept)
