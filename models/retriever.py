"""A trained model as plain arrays, so that search needs no torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from acp_retrieval.errors import DataError
from acp_retrieval.models.arrays import spaced, unit
from acp_retrieval.models.corrections import (
    NO_FEEDBACK,
    Bank,
    Feedback,
    empty_bank,
    in_context,
    nearest_scores,
)
from acp_retrieval.models.encoder import Encoder, linear_encoder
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

FORMAT_VERSION = 2
TEXT_HUBNESS = 0.5
TEXT_HUBNESS_ITEMS = 16_384
_PARTS = {"visual": Encoder, "text": Encoder, "bank": Bank, "scoring": Scoring, "feedback": Feedback}
_ABSENT_IN_FORMAT_1 = {"scoring": ungated(1 / USUAL_LOGIT_SCALE), "feedback": NO_FEEDBACK}


@dataclass(frozen=True)
class Retriever:
    """`scoring` ranks items for a text. From visual to text, a score loses `text_bias` instead."""

    visual: Encoder
    text: Encoder
    bank: Bank
    scoring: Scoring
    feedback: Feedback = NO_FEEDBACK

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

        As far as its gate is closed, a text keeps its pretrained vector and takes the feedback.
        """
        embedded = self.text.embed(text)
        if not self.scoring.covariance.size:
            return embedded
        plain = text if self.text.kept else embedded
        gates = self.scoring.gates(plain)[:, None]
        return unit(gates * embedded + (1 - gates) * (plain + self.feedback.moves(plain)))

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


def save_retriever(retriever: Retriever, path: Path, config: str) -> None:
    """Write a safetensors file that also holds the resolved `config`. Equal models give equal bytes."""
    values = {f"{part}.{k}": v for part in _PARTS for k, v in vars(getattr(retriever, part)).items()}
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
        absent: dict[str, Any] = _ABSENT_IN_FORMAT_1 if header["version"] == 1 else {}
        return Retriever(
            **{part: absent.get(part) or kind(**_under(part, values)) for part, kind in _PARTS.items()}
        )
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DataError(f"{path} is damaged or is not a trained model. Train again.") from error


def _under(part: str, values: dict[str, Any]) -> dict[str, Any]:
    return {k.removeprefix(f"{part}."): v for k, v in values.items() if k.startswith(f"{part}.")}
