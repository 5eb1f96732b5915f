"""Train a retriever: a start, then gradient steps, then corrections."""

import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from acp_retrieval.errors import DataError
from acp_retrieval.models.corrections import empty_bank
from acp_retrieval.models.keels import Keels
from acp_retrieval.models.retriever import Retriever, adapted_to, zero_shot
from acp_retrieval.models.scoring import LEARNED_REACH, ungated
from acp_retrieval.models.settings import METHODS, Recipe, TrainSettings, recipe
from acp_retrieval.models.training.batches import Batches
from acp_retrieval.models.training.corrections import build_bank, gated_scoring
from acp_retrieval.models.training.data import TrainingData, check_data
from acp_retrieval.models.training.descent import Descent, History
from acp_retrieval.models.training.methods import BUILT_IN, Method
from acp_retrieval.models.training.network import as_array
from acp_retrieval.models.training.start import closed_form_start, plain_start

Memo = dict[Hashable, Any]


@dataclass(frozen=True)
class Steps:
    """What the gradient steps leave beside the model."""

    history: History = field(default_factory=dict)
    kept: int = 0
    chosen_by: str | None = None  # the measure in `history` that was best at the step `kept`
    prototypes: dict[str, np.ndarray] = field(default_factory=dict)  # "source" (N, M) and "target" (K, M)


@dataclass(frozen=True)
class Trained:
    """`unadapted` is zero-shot if the features are aligned, and otherwise source-only."""

    model: Retriever
    unadapted: Retriever
    recipe: Recipe
    steps: Steps = field(default_factory=Steps)


def train(
    data: TrainingData,
    text_keels: Keels,
    visual_keels: Keels,
    settings: TrainSettings,
    resume: bytes | None = None,
    save: Callable[[bytes], None] | None = None,
    on_step: Callable[[int, int], None] | None = None,
    *,
    own_method: Method | None = None,
    checkpoint_seconds: float = 15,
    memo: Memo | None = None,
) -> Trained:
    """Train by `settings.method`. Where that is an import path, `own_method` is what it leads to.

    `save` receives a checkpoint every `checkpoint_seconds`, which as `resume` leads to the very same weights.
    `on_step` receives the steps done and their total. Calls on the same `data` may share one
    `memo`, whatever their settings and keels, so as not to repeat work.
    """
    check_data(data)
    pairs = data.paired()
    chosen, pretrained = _recipe_for(settings, pairs), zero_shot(data.captions.shape[1], data.logit_scale)
    if settings.method == "zero-shot":
        return Trained(pretrained, pretrained, chosen)
    shared = {} if memo is None else memo
    run = settings.seed, text_keels.centres.tobytes(), visual_keels.centres.tobytes()

    def descend(chosen: Recipe, method: Method, watched: bool) -> tuple[Retriever, Steps]:
        begin, size = closed_form_start if chosen.closed_form_start else plain_start, chosen.embedding_size
        start = _once(shared, (begin, size), lambda: begin(pairs, size))
        batches = Batches(pairs, start, text_keels, visual_keels, settings.seed)
        descent = Descent(start, batches, chosen, method, settings.seed, data.validation)
        if resume and watched:
            descent.restore(resume)
        saved = time.monotonic()
        while descent.step < chosen.steps:
            descent.advance()
            if watched and save and time.monotonic() - saved >= checkpoint_seconds:
                save(descent.checkpoint())
                saved = time.monotonic()
            if watched and on_step:
                on_step(descent.step, chosen.steps)
        network = descent.finish()
        bank = empty_bank(len(start.visual.offset))
        scoring = pretrained.scoring if data.aligned else ungated(chosen.pair_temperature, LEARNED_REACH)
        rows = {"source": network.source_prototypes.rows, "target": network.target_prototypes.rows}
        prototypes = {side: as_array(each) for side, each in rows.items()}
        steps = Steps(dict(descent.history), descent.kept_step, descent.chosen_by, prototypes)
        return Retriever(network.visual.encoder(), network.text.encoder(), bank, scoring), steps

    def fit(chosen: Recipe, method: Method, watched: bool) -> tuple[Retriever, Steps]:
        # These count only after the steps, so recipes that differ in nothing else share them.
        alike = replace(chosen, hubness=0, keel_hubness=0, keel_hubness_temperature=0, feedback=0, gate=False)
        return _once(
            shared, (repr(alike), cast(Hashable, method), run), lambda: descend(chosen, method, watched)
        )

    model, steps = fit(chosen, own_method or BUILT_IN[settings.method], watched=True)
    if data.aligned:
        unadapted = pretrained
    elif settings.method == "source-only":
        unadapted = model
    else:
        unadapted, _ = fit(METHODS["source-only"], BUILT_IN["source-only"], watched=False)
    model = replace(model, bank=build_bank(model, data, visual_keels, chosen))
    if chosen.gate:
        model = replace(model, scoring=gated_scoring(model, data))
    return Trained(adapted_to(model, data.target, chosen.feedback), unadapted, chosen, steps)


def _recipe_for(settings: TrainSettings, data: TrainingData) -> Recipe:
    chosen, own_size = recipe(settings, data.aligned, data.logit_scale), data.captions.shape[1]
    if data.aligned and chosen.embedding_size not in (None, own_size):
        raise DataError(
            f"`train.embedding_size` cannot be {chosen.embedding_size}: an image-text model keeps its own "
            f"size, which is {own_size}. Remove the key, or learn a new space with `preset: compact`."
        )
    if not data.aligned or settings.steps is not None:
        return chosen
    # Shown the same captions again and again, a pretrained space starts to lose what it knew.
    return replace(chosen, steps=min(chosen.steps, math.ceil(len(data.captions) / chosen.batch_size)))


def _once[T](memo: Memo, key: Hashable, make: Callable[[], T]) -> T:
    if key not in memo:
        memo[key] = make()
    return memo[key]
