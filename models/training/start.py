"""Where training starts: both encoders, and what their heads see of the data.

The plain start is a principal subspace under an untrained head. The closed-form start adds two kernel ridge
regressions, one from each modality to the other, and a head that compares each prediction with the truth.
A pretrained joint space gets only a small linear correction.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg
from sklearn.utils.extmath import randomized_svd

from acp_retrieval.models.arrays import group_means, map_rows, ridge_regression, spaced, unit
from acp_retrieval.models.corrections import nearest_scores
from acp_retrieval.models.encoder import Encoder, linear_encoder
from acp_retrieval.models.training.data import TrainingData

VISUAL_DIRECTIONS = 512
TEXT_DIRECTIONS = 384
PREDICTED_DIRECTIONS = 384  # how many of the visual directions a caption predicts
PLAIN_SIZE = 256  # the default M for heads trained from scratch
COVARIANCE_ROWS = 16_384
MAX_ANCHORS = 6144  # fitting is cubic in this, and indexing linear
SAMPLED_TARGETS = 2048
VISUAL_SHARPNESS, VISUAL_RIDGE = 2.5, 0.2  # the kernel is exp(sharpness · (cosine − 1))
TEXT_SHARPNESS, TEXT_RIDGE = 1.0, 0.5
TEXT_WHITENING = 5.0  # a ridge in mean variances; fuller whitening costs recall
VISUAL_SHARE = 0.85  # the length of an embedding's picture half, if its text half has length 1
NUDGE, NUDGE_RIDGE = 0.2, 2.0


@dataclass(frozen=True)
class Start:
    """Encoders, and `Encoder.features` of the source (S, F), captions (C, F') and target (T, F)."""

    visual: Encoder
    text: Encoder
    source: np.ndarray
    captions: np.ndarray
    target: np.ndarray


def plain_start(data: TrainingData, size: int | None = None) -> Start:
    """Heads of zeros, over the source's principal directions. With aligned features this is zero-shot."""
    kept = data.captions.shape[1] if data.aligned else 0
    size = kept or size or PLAIN_SIZE
    visual = linear_encoder(*_principal(data.source, VISUAL_DIRECTIONS), size, kept)
    text = linear_encoder(*_principal(data.captions, TEXT_DIRECTIONS), size, kept)
    return Start(
        visual, text, visual.features(data.source), text.features(data.captions), visual.features(data.target)
    )


def closed_form_start(data: TrainingData, size: int | None = None) -> Start:
    """Encoders that already retrieve well before any gradient step, fitted by ridge regression."""
    plain = plain_start(data)
    if data.aligned:
        return _nudged(plain, data)
    visual, text, items, captions = plain.visual, plain.text, plain.source, plain.captions
    described = group_means(captions, data.owners, len(items))
    variances = np.square(captions).mean(axis=0)
    scale = (variances / max(variances.mean(), 1e-12) + TEXT_WHITENING) ** -0.5
    scale /= max(np.sqrt(variances @ scale**2), 1e-6)
    shown = items[:, :PREDICTED_DIRECTIONS]

    chosen = choose_anchors(items, plain.target[spaced(len(data.target), SAMPLED_TARGETS)])
    anchor_of = np.full(len(items), -1)
    anchor_of[chosen] = np.arange(len(chosen))
    visual, source = _regress(
        visual, items[chosen], described[chosen] * scale, VISUAL_SHARPNESS, VISUAL_RIDGE, items, anchor_of
    )
    text, captions = _regress(
        text,
        unit(described[chosen]),
        shown[chosen],
        TEXT_SHARPNESS,
        TEXT_RIDGE,
        captions,
        anchor_of[data.owners],
    )

    # The joint space is the text's space followed by the items' space.
    words, pictures = len(scale), shown.shape[1]
    visual_head = np.zeros((source.shape[1], words + pictures), np.float32)
    visual_head[-words:, :words] = np.eye(words)
    visual_head[:pictures, words:] = VISUAL_SHARE * np.eye(pictures)
    text_head = np.diag(np.append(scale, np.full(pictures, VISUAL_SHARE))).astype(np.float32)
    if size not in (None, words + pictures):
        axes = _widest_axes([source @ visual_head, captions @ text_head], size)
        visual_head, text_head = visual_head @ axes, text_head @ axes
    offset = np.zeros(visual_head.shape[1], np.float32)
    visual = replace(visual, weights=visual_head, offset=offset)
    text = replace(text, weights=text_head, offset=offset)
    return Start(visual, text, source, captions, visual.features(data.target))


def choose_anchors(items: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The rows of the projected source `items` (S, d) that serve the `target` (T, d) best, if not all fit.

    Closeness is measured against each target item's own best matches, so that remote items get anchors too.
    """
    if len(items) <= MAX_ANCHORS:
        return np.arange(len(items))
    best = nearest_scores(target, items)
    closeness = map_rows(lambda rows: (rows @ target.T - best).max(axis=1), items, len(target))
    return np.sort(np.argsort(-closeness, kind="stable")[:MAX_ANCHORS])


def _nudged(start: Start, data: TrainingData) -> Start:
    """In a pretrained space, move each query toward the items that are predicted to have such captions."""
    described = group_means(data.captions, data.owners, len(data.source)) - start.text.mean
    # All captions share their mean's direction, so a move along it would lift an item for every query.
    common = unit(start.text.mean[None])
    described -= described @ common.T @ common
    predicted = ridge_regression(start.source, described, NUDGE_RIDGE)
    # Moving the items toward that prediction would score the same, but no query's gate could undo it.
    weights = NUDGE * (predicted @ start.text.basis).T @ start.visual.basis[: start.text.kept].T
    return replace(start, text=replace(start.text, weights=weights))


def _widest_axes(sides: list[np.ndarray], size: int) -> np.ndarray:
    """The `size` axes (M, size) that keep most of both sides' embeddings (n, M). Any past M are zero."""
    scatter = sum(rows.T @ rows / len(rows) for rows in map(unit, sides))
    axes = linalg.eigh(scatter)[1][:, ::-1]
    return axes @ np.eye(len(axes), size, dtype=np.float32)


def _principal(rows: np.ndarray, directions: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean (D,) of `rows` (n, D), and the `directions` (D, d) in which they vary most."""
    mean = rows.mean(axis=0, dtype=np.float64).astype(np.float32)
    centred = rows[spaced(len(rows), COVARIANCE_ROWS)] - mean
    scatter, directions = centred.T @ centred, min(directions, *centred.shape)
    basis = randomized_svd(scatter, directions, n_iter=1, random_state=0)[0]
    return mean, np.ascontiguousarray(basis)


def _regress(
    encoder: Encoder,
    anchors: np.ndarray,
    answers: np.ndarray,
    sharpness: float,
    ridge: float,
    points: np.ndarray,
    own_anchor: np.ndarray,
) -> tuple[Encoder, np.ndarray]:
    """Fit the kernel from `anchors` (m, d) to `answers` (m, P), and give the features of `points` (n, d).

    Each point is predicted as if its `own_anchor` (n,; −1 for none) had been left out of the fit. Otherwise
    the source would look solved already, and the heads would learn nothing that holds for new rows.
    """
    encoder = replace(encoder, anchors=sharpness * anchors)
    gram = encoder.kernel(anchors)
    gram[np.diag_indices_from(gram)] += ridge * np.exp(sharpness)
    inverse = linalg.inv(gram, overwrite_a=True, check_finite=False, assume_a="pos")
    coefficients = inverse @ answers.astype(np.float32)

    def left_out(rows: np.ndarray) -> np.ndarray:
        affinity, own = encoder.kernel(points[rows]), own_anchor[rows]
        share = np.einsum("ij,ij->i", affinity, inverse[own]) / inverse[own, own] * (own >= 0)
        return np.hstack([points[rows], unit(affinity @ coefficients - share[:, None] * coefficients[own])])

    features = map_rows(left_out, np.arange(len(points)), len(anchors))
    return replace(encoder, coefficients=coefficients), features
