"""A trained model as plain arrays, so that search needs no torch."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from acp_retrieval.errors import DataError
from acp_retrieval.models.arrays import spaced, unit
from acp_retrieval.models.corrections import Bank, empty_bank, in_context, nearest_scores
from acp_retrieval.models.encoder import Encoder, Layer, linear_encoder
from acp_retrieval.models.feedback import Feedback, Format2Feedback
from acp_retrieval.models.scoring import (
    EmbeddedItems,
    Gallery,
    Scoring,
    item_rows,
    offsets_of,
    ungated,
    without_frames,
)
from acp_retrieval.models.settings import USUAL_LOGIT_SCALE
from acp_retrieval.models.structure import SAMPLE_ITEMS, Structure, fit_graph

FORMAT_VERSION = 4
TEXT_HUBNESS = 0.5
TEXT_HUBNESS_ITEMS = 16_384


@dataclass(frozen=True)
class Retriever:
    """`scoring` ranks items for a text. From visual to text, a score loses `text_bias` instead."""

    visual: Encoder
    text: Encoder
    bank: Bank
    scoring: Scoring
    feedback: Feedback | Format2Feedback | None = None

    @property
    def width(self) -> int:
        """M, the size of an embedding."""
        return self.visual.weights.shape[1]

    def embed_items(self, visual: np.ndarray) -> np.ndarray:
        """E_v: unit embeddings (n, M) of visual features (n, V)."""
        return self.visual.embed(visual)

    def embed_gallery(
        self, visual: np.ndarray, frames: np.ndarray | None = None, counts: np.ndarray | None = None
    ) -> Gallery:
        """Items (n, V) ready to be scored, each from its own features alone.

        `frames` (F, V) holds `counts` (n,) rows for each item, in order of time: 0 for a plain picture.
        """
        rows = self.embed_items(visual)
        if frames is None or counts is None:
            return without_frames(rows, self.item_bias(rows))
        offsets = offsets_of(counts)
        frames = in_context(self.embed_items(frames), offsets, self.scoring.scene_reach)
        return Gallery(rows, self.item_bias(rows), frames, self.item_bias(frames), offsets)

    def embed_texts(self, text: np.ndarray) -> np.ndarray:
        """E_l: unit embeddings (n, M) of text features (n, L).

        As far as its gate is closed, a text keeps its pretrained vector.
        """
        embedded = self.text.embed(text)
        if not self.scoring.covariance.size:
            return embedded
        plain = text if self.text.kept else embedded
        gates = self.scoring.gates(plain)[:, None]
        return unit(gates * embedded + (1 - gates) * plain)

    def with_feedback(self, texts: Sequence[str], embedded: np.ndarray) -> np.ndarray:
        """The queries (n, M) that search for `texts`, from what `embed_texts` gave for them."""
        return self.feedback.apply(texts, embedded, self.scoring) if self.feedback else embedded

    def shares_gallery(self, other: Retriever) -> bool:
        """Whether `embed_gallery` gives the same for both, as it does where only their queries differ."""
        ours, theirs = (named_values((each.visual, each.bank)) for each in (self, other))
        return ours.keys() == theirs.keys() and all(np.array_equal(ours[key], theirs[key]) for key in ours)

    def item_bias(self, item_embeddings: np.ndarray) -> np.ndarray:
        """The hubness (n,) of each item, from the model and that item alone."""
        return self.bank.bias(item_embeddings)

    def text_bias(self, texts: np.ndarray, gallery: EmbeddedItems, items: np.ndarray) -> np.ndarray:
        """The hubness (n,) of each embedded text, from that text alone and some `items` of the `gallery`."""
        if not len(self.bank.captions):
            return np.zeros(len(texts), np.float32)
        sample = item_rows(gallery, items[spaced(len(items), TEXT_HUBNESS_ITEMS)])
        return TEXT_HUBNESS * nearest_scores(texts, sample)


def zero_shot(dim: int, logit_scale: float = USUAL_LOGIT_SCALE) -> Retriever:
    """Search in a pretrained joint space: the text features, and the first `dim` visual columns."""
    unchanged = linear_encoder(np.zeros(dim, np.float32), np.zeros((dim, 0), np.float32), dim, kept=dim)
    return Retriever(unchanged, unchanged, empty_bank(dim), ungated(1 / logit_scale))


def adapted_to(model: Retriever, target: np.ndarray, weight: float) -> Retriever:
    """`model` with feedback of this `weight` from the `target`'s features (n, V), which needs no captions."""
    if not weight:
        return model
    items = model.embed_items(target[spaced(len(target), SAMPLE_ITEMS)])
    return replace(model, feedback=Feedback(fit_graph(items, model.scoring.scene_reach).structure, weight))


def save_retriever(retriever: Retriever, path: Path, config: str) -> None:
    """Write a safetensors file that also holds the resolved `config`. Equal models give equal bytes."""
    values = named_values(retriever)
    arrays = {k: np.ascontiguousarray(v) for k, v in values.items() if isinstance(v, np.ndarray)}
    numbers = {k: v for k, v in values.items() if k not in arrays}
    # One metadata key, because safetensors writes several in a random order.
    header = json.dumps({"version": FORMAT_VERSION, "config": config, "numbers": numbers})
    path.write_bytes(save(arrays, {"acp": header}))


def load_retriever(path: Path, content: bytes | None = None) -> Retriever:
    """Read what `save_retriever` wrote. Given the file's `content`, `path` only names it in errors."""
    content = path.read_bytes() if content is None else content
    try:
        arrays = load(content)
        # safetensors gives no metadata from bytes. Its JSON header follows the header's own length.
        length = int.from_bytes(content[:8], "little")
        header = json.loads(json.loads(content[8 : 8 + length])["__metadata__"]["acp"])
        if header["version"] > FORMAT_VERSION:
            raise DataError(
                f"{path} has model format {header['version']}, and this acp-retrieval reads up to "
                f"{FORMAT_VERSION}. Upgrade acp-retrieval, or train again."
            )
        values = header["numbers"] | arrays
        scoring = _under("scoring", values)  # which format 1 lacks
        return Retriever(
            _encoder(_under("visual", values)),
            _encoder(_under("text", values)),
            Bank(**_under("bank", values)),
            Scoring(**scoring) if header["version"] > 1 else ungated(1 / USUAL_LOGIT_SCALE),
            _feedback(_under("feedback", values)),
        )
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DataError(f"{path} is damaged or is not a trained model. Train again.") from error


def _encoder(values: dict[str, Any]) -> Encoder:
    layers = takewhile(bool, (_under(f"layers.{number}", values) for number in count()))
    own = {name: value for name, value in values.items() if "." not in name}
    return Encoder(**own, layers=tuple(Layer(**layer) for layer in layers))


def _feedback(values: dict[str, Any]) -> Feedback | Format2Feedback | None:
    if not values.get("weight"):
        return None
    if "items" in values:
        return Format2Feedback(**values)
    return Feedback(Structure(**_under("structure", values)), values["weight"])


def named_values(part: Any, name: str = "") -> dict[str, Any]:
    """The arrays and numbers in a part of a model, under names such as `bank.keels`."""
    if is_dataclass(part):
        inner = {each.name: getattr(part, each.name) for each in fields(part)}
    elif isinstance(part, tuple):
        inner = {str(number): each for number, each in enumerate(part)}
    else:
        return {} if part is None else {name: part}
    named = (named_values(value, f"{name}.{key}".lstrip(".")) for key, value in inner.items())
    return {key: value for values in named for key, value in values.items()}


def _under(part: str, values: dict[str, Any]) -> dict[str, Any]:
    return {k.removeprefix(f"{part}."): v for k, v in values.items() if k.startswith(f"{part}.")}
