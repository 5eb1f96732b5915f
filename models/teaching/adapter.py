"""The query adapter, which moves a query toward the prototype of the terms and captions that it matches.

A caption's prototype is the one that marking its item right would give, so marks are here too. Moves are
measured in standard deviations of the query's own scores over the target.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from acp_retrieval.errors import DataError
from acp_retrieval.models.arrays import ramp, spaced, unit
from acp_retrieval.models.feedback import brevity
from acp_retrieval.models.scoring import PRETRAINED_REACH, Scoring
from acp_retrieval.models.structure import LEADING_AXES, TINY, Structure, fit_graph
from acp_retrieval.models.teaching.words import WordIndex, from_plain_words

FORMAT_VERSION = 2

# Each pair gives the values at which something counts for nothing, and in full.
RESEMBLANCE = 0.43, 0.75  # of a text to the query
REWORDING = 0.55, 0.95  # the same, for the query to be that very term
VAGUE = 3.2, 2.2  # the spread of a query's scores in logits, which is wide where the model is sure
SAME_SENTENCE = 0.3, 0.7  # the share of a long query's words that a text has
SHARED_WORDS = 0.32  # what a text with all of the query's words adds to its resemblance
TEMPERATURE = 0.07  # how fast a text fades behind the one that matches best
HALF_MISSED = 0.01  # a query half misses an item when this share of the target scores higher

TOWARD, AWAY = 2.5, 1  # how far an item that is right, or wrong, moves a query
LEAST_MARKED = 0.15  # the share of that which marks keep however little they can be trusted
MARGIN, KEPT_ORDER = 1, 0.15  # by which named items clear the others, and what they keep of their differences
MAX_MATCHED = 256


@dataclass(frozen=True)
class QueryAdapter:
    """What K texts teach: first T terms, and then the captions of I items."""

    structure: Structure
    words: WordIndex
    usual_text: np.ndarray
    """(M,) what the texts have in common."""
    emphasis: np.ndarray
    """(d,) the weight of each of the structure's leading axes in a text's meaning."""
    meanings: np.ndarray
    """(K, d) scaled so that the product with a query's meaning says how much of each text it holds."""
    moves: np.ndarray
    """(K,) how far each text can move a short query."""
    needs: np.ndarray
    """(K,) the share of that for a sentence. It is 0 for a caption whose very item the model finds."""
    owners: np.ndarray
    """(K,) each text's row of `centres`."""
    centres: np.ndarray
    """(T + I, M) the mean of each term's items, and then each captioned item, less the target's mean."""
    shares: np.ndarray
    """(T,) how much of the target shows each term."""
    by_cosine: bool = False
    """Only format 1 compares meanings in that way."""

    def meanings_of(self, texts: np.ndarray) -> np.ndarray:
        """What sets each of the embedded `texts` (Q, M) apart from the usual one, as vectors (Q, d)."""
        meanings = (texts - self.usual_text) @ self.structure.axes[:, : len(self.emphasis)] * self.emphasis
        return unit(meanings) if self.by_cosine else meanings

    def apply(
        self, texts: Sequence[str], embedded: np.ndarray, queries: np.ndarray, scoring: Scoring
    ) -> np.ndarray:
        """Move `queries` (Q, M), each from its own text alone. One that matches nothing stays as it is.

        `embedded` (Q, M) are the same texts before any feedback.
        """
        structure = self.structure
        standard = structure.standardised(queries)
        vague = ramp(structure.spreads(queries)[:, 0] / scoring.temperature, *VAGUE)
        taught = standard.copy()
        for row, (text, meaning) in enumerate(zip(texts, self.meanings_of(embedded), strict=True)):
            taught[row] = self._teach(text, meaning, standard[row], vague[row])
        moved = (taught != standard).any(axis=1, keepdims=True)
        return np.where(moved, structure.on_scale_of(queries, taught), queries)

    def _teach(self, text: str, meaning: np.ndarray, query: np.ndarray, vague: float) -> np.ndarray:
        """Move one standardised `query` (M,), and then lift the items whose captions it names."""
        matched, weights, distance = self._match(text, meaning, query, vague)
        query = self._toward(query, matched, weights, distance)
        texts, has_name = self.words.named(text)
        if not len(named := np.array([each for each in texts if each >= len(self.shares)], np.int64)):
            return query
        named = named[spaced(len(named), MAX_MATCHED)]
        if has_name:  # the text model may not know it, so it leads to what looks like its items
            further = TOWARD * self._misses(query, named).mean() - distance
            query = self._toward(query, named, np.ones(len(named), np.float32), further)
        return query + self._lift(query, self.centres[np.unique(self.owners[named])])

    def _match(
        self, text: str, meaning: np.ndarray, query: np.ndarray, vague: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The texts (n,) that a query matches, their weights (n,), and how far they move it."""
        resemblance, overlaps = self.meanings @ meaning, self.words.overlaps(text)
        for number, (of_query, of_text) in overlaps.items():
            if max(of_query, of_text) == 1:
                resemblance[number] += SHARED_WORDS * of_query
            if of_query == of_text == 1:
                resemblance[number] = 3  # beyond any that meaning gives
            elif of_query == 1 and resemblance[number] > RESEMBLANCE[1]:  # "pear" matches all pears alike
                resemblance[number] = 2
        short = brevity([text]).item()
        moves = self.moves * np.maximum(self.needs, short)
        weights = np.exp((resemblance - resemblance.max()) / TEMPERATURE) * moves
        matched = np.argsort(-weights, kind="stable")[:MAX_MATCHED]
        best, matched = matched[0], matched[weights[matched] > 0.01 * weights.max()]
        if not len(matched) or not (trust := ramp(resemblance[best], *RESEMBLANCE)):
            return matched, weights[matched], 0
        # A query that already finds these items is left alone, unless it is the term itself.
        need = np.average(self._misses(query, matched), weights=weights[matched])
        if best < len(self.shares):
            need = max(need, ramp(resemblance[best], *REWORDING))
        # So is one that the model is sure of, if each has a word of its own: sour milk and sour cream.
        if max(overlap := overlaps.get(best, (0, 0))) < 1:
            need *= max(vague, (1 - short) * ramp(overlap[0], *SAME_SENTENCE))
        return matched, weights[matched], trust * weights[best] * need

    def _toward(
        self, query: np.ndarray, texts: np.ndarray, weights: np.ndarray, distance: float
    ) -> np.ndarray:
        """Move `query` (M,) toward the prototype of some `texts` (n,), and standardise it again."""
        if distance <= 0:
            return query
        structure, offsets = self.structure, self.centres[self.owners[texts]]
        captions = texts >= len(self.shares)
        offsets[captions] = structure.around(offsets[captions] + structure.mean)
        prototype = structure.standardised(structure.prototypes(weights[None] @ offsets))
        return structure.standardised(query + distance * prototype)[0]

    def _misses(self, query: np.ndarray, texts: np.ndarray) -> np.ndarray:
        """How badly (n,), from 0 to 1, `query` (M,) misses the items of each of `texts` (n,)."""
        owners = self.owners[texts]
        shares = np.pad(self.shares, (0, 1))[owners.clip(max=len(self.shares))]
        return misses(self.structure.points @ query, self.centres[owners] @ query, shares)

    def _lift(self, query: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The smallest move (M,) that puts `items` (n, M) at the top of the results of `query` (M,)."""
        scores = items @ query
        goals = (self.structure.points @ query).max() + MARGIN + KEPT_ORDER * (scores - scores.max())
        prototypes = self.structure.prototypes(items)
        overlaps = prototypes @ items.T
        overlaps += (0.02 * overlaps.diagonal().mean() + 1e-6) * np.eye(len(items), dtype=np.float32)
        return np.linalg.solve(overlaps, (goals - scores).clip(min=0)) @ prototypes


def misses(scores: np.ndarray, own: np.ndarray, shares: np.ndarray | float = 0) -> np.ndarray:
    """How badly (n,), from 0 to 1, items with the scores `own` (n,) are missed among the sample's `scores`.

    Those are standardised, as one row for all items or a row for each. The mean of a kind that makes up one
    of the `shares` (n,) of the target is found once it lies halfway down that kind.
    """
    above = (scores > own[:, None] + 1e-3).mean(axis=1)  # clear of an item's own rounding in the sample
    above = (above - shares / 2).clip(min=0)
    return above / (above + HALF_MISSED)


def with_marks(structure: Structure, query: np.ndarray, right: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """Move `query` (M,) toward the prototype of the items `right` (R, M), and from that of `wrong` (W, M)."""
    moved = structure.standardised(query[None])
    share = max(LEAST_MARKED, structure.kinship_of_hits(moved)[0] ** 2)
    for items, distance in (right, TOWARD), (wrong, -AWAY):
        offset = structure.around(items).sum(axis=0, keepdims=True)
        moved += share * distance * structure.standardised(structure.prototypes(offset))
    return structure.on_scale_of(query[None], moved)[0]


_ARRAYS = [field.name for field in fields(QueryAdapter) if field.type is np.ndarray]
_STRUCTURE = [field.name for field in fields(Structure)]


def save_adapter(adapter: QueryAdapter, path: Path) -> None:
    """Write one safetensors file. Equal adapters give equal bytes."""
    arrays = {name: getattr(adapter, name) for name in _ARRAYS}
    arrays |= {f"structure.{name}": getattr(adapter.structure, name) for name in _STRUCTURE}
    arrays["words"] = np.frombuffer(json.dumps(adapter.words.to_json()).encode(), np.uint8)
    contiguous = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
    path.write_bytes(save(contiguous, {"version": str(FORMAT_VERSION)}))


def load_adapter(path: Path) -> QueryAdapter:
    with safe_open(path, "numpy") as file:
        if (version := int(file.metadata()["version"])) > FORMAT_VERSION:
            raise DataError(f"{path} was written by a newer acp-retrieval. Upgrade, or train again.")
        arrays = file.get_tensors()
    words = json.loads(arrays["words"].tobytes())
    if version == 1:
        return _from_format_1(arrays, from_plain_words(**words))
    structure = Structure(**{name: arrays[f"structure.{name}"] for name in _STRUCTURE})
    return QueryAdapter(structure, WordIndex.from_json(words), **{name: arrays[name] for name in _ARRAYS})


def _from_format_1(arrays: dict[str, np.ndarray], words: WordIndex) -> QueryAdapter:
    """Format 1 has captions alone, a sample without its graph, and meanings whose cosines run higher."""
    points, mean, axes, variances = (arrays[f"survey.{name}"] for name in _STRUCTURE[:4])
    return QueryAdapter(
        replace(fit_graph(points + mean, PRETRAINED_REACH).structure, axes=axes, variances=variances),
        words,
        usual_text=np.zeros_like(mean),
        emphasis=(variances[:LEADING_AXES] / (variances.sum() + TINY)) ** 0.15,
        meanings=0.77 * arrays["meanings"],
        moves=TOWARD * arrays["needs"],
        needs=np.ones_like(arrays["needs"]),
        owners=arrays["owners"],
        centres=arrays["items"],
        shares=np.zeros(0, np.float32),
        by_cosine=True,
    )
