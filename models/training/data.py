"""What training sees. Evaluation captions have no place here."""

from dataclasses import dataclass, replace

import numpy as np

from acp_retrieval.errors import DataError
from acp_retrieval.models.arrays import require_finite
from acp_retrieval.models.settings import USUAL_LOGIT_SCALE


@dataclass(frozen=True)
class Validation:
    """The user's own captions of some target items. They choose the step to keep, and give no gradient."""

    captions: np.ndarray
    """(Q, L)"""
    items: np.ndarray
    """(n, V)"""
    right: np.ndarray
    """(Q, n) whether each item is right for each caption."""


@dataclass(frozen=True)
class TrainingData:
    """Frozen float32 features. Visual rows join L2-normalised experts; text rows are L2-normalised."""

    source: np.ndarray
    """(S, V) source items, each with at least one caption."""
    captions: np.ndarray
    """(C, L) source captions."""
    owners: np.ndarray
    """(C,) each caption's row of `source`, or −1 for a caption that comes without its picture."""
    target: np.ndarray
    """(T, V) target items."""
    caption_keel_features: np.ndarray
    """(C, L') the captions in the space of the text keels."""
    target_keel_features: np.ndarray
    """(T, V') the target in the space of the visual keels."""
    aligned: bool
    """Whether the first L visual columns share a space with the captions, so that zero-shot search works."""
    logit_scale: float = USUAL_LOGIT_SCALE
    """What the image-text model multiplies its cosines by, if `aligned`."""
    validation: Validation | None = None

    def paired(self) -> TrainingData:
        """The data without the captions that have no picture, which only the bank and the text keels read."""
        kept = self.owners >= 0
        if kept.all():
            return self
        return replace(
            self,
            captions=self.captions[kept],
            owners=self.owners[kept],
            caption_keel_features=self.caption_keel_features[kept],
        )


def check_data(data: TrainingData) -> None:
    """Raise a DataError unless a model can be trained on `data`."""
    if len(data.source) < 2:
        raise DataError(
            f"Training needs at least 2 captioned source items, and there are {len(data.source)}. "
            "Check `source.media` and `source.captions`."
        )
    if not len(data.target):
        raise DataError("The target has no items. Check `target.media`.")
    if data.source.shape[1] != data.target.shape[1]:
        raise DataError(
            f"Source features have {data.source.shape[1]} dimensions but target features have "
            f"{data.target.shape[1]}. Both domains need the same `experts`."
        )
    if data.aligned and data.captions.shape[1] > data.source.shape[1]:
        raise DataError(
            f"Captions of {data.captions.shape[1]} dimensions cannot share a space with visual features of "
            f"{data.source.shape[1]}. Check `experts`."
        )
    if not len(data.captions) == len(data.owners) == len(data.caption_keel_features):
        raise DataError("Captions, their owners and their keel features differ in number.")
    if len(data.target) != len(data.target_keel_features):
        raise DataError("Target items and their keel features differ in number.")
    if not np.array_equal(np.unique(data.owners[data.owners != -1]), np.arange(len(data.source))):
        raise DataError("Every source item needs a caption, and every caption a source item.")
    require_finite(data.source, "source features")
    require_finite(data.captions, "caption features")
    require_finite(data.target, "target features")
    require_finite(data.caption_keel_features, "captions' keel features")
    require_finite(data.target_keel_features, "target's keel features")
