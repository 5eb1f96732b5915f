"""Train a retriever: a start, gradient steps, then the hubness bank."""

import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from acp_retrieval.models.hubness import empty_bank
from acp_retrieval.models.keels import Keels
from acp_retrieval.models.retriever import Retriever, zero_shot
from acp_retrieval.models.scoring import LEARNED_REACH, ungated
from acp_retrieval.models.settings import METHODS, Recipe, TrainSettings, recipe
from acp_retrieval.models.training.corrections import build_bank, build_feedback, gated_scoring
from acp_retrieval.models.training.data import TrainingData, check_data
from acp_retrieval.models.training.descent import Descent, History
from acp_retrieval.models.training.network import Batches
from acp_retrieval.models.training.start import closed_form_start, plain_start

Memo = dict[Hashable, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Trained:
    """`unadapted` is zero-shot if the features are aligned, and otherwise source-only."""

    model: Retriever
    unadapted: Retriever
    history: History


def train(
    data: TrainingData,
    text_keels: Keels,
    visual_keels: Keels,
    settings: TrainSettings,
    resume: bytes | None = None,
    save: Callable[[bytes], None] | None = None,
    on_step: Callable[[int, int], None] | None = None,
    *,
    checkpoint_seconds: float = 15,
    memo: Memo | None = None,
) -> Trained:
    """Train by `settings.method`.

    `save` receives a checkpoint every `checkpoint_seconds`, which as `resume` leads to the very same weights.
    `on_step` receives the steps done and their total. Calls on the same `data` may share one
    `memo`, whatever their settings and keels, so as not to repeat work.
    """
    check_data(data)
    pairs = data.paired()
    plan, pretrained = _plan(settings, pairs), zero_shot(data.captions.shape[1], data.logit_scale)
    if settings.method == "zero-shot":
        return Trained(pretrained, pretrained, {})
    shared = {} if memo is None else memo
    run = settings.seed, text_keels.centres.tobytes(), visual_keels.centres.tobytes()

    def descend(plan: Recipe, watched: bool) -> tuple[Retriever, History]:
        begin = closed_form_start if plan.closed_form_start else plain_start
        start = _once(shared, begin, lambda: begin(pairs))
        batches = Batches(pairs, start, text_keels, visual_keels, settings.seed)
        descent, saved = Descent(start, batches, plan, settings.seed), time.monotonic()
        if resume:
            descent.restore(resume)
        while descent.step < plan.steps:
            descent.advance()
            if watched and save and time.monotonic() - saved >= checkpoint_seconds:
                save(descent.checkpoint())
                saved = time.monotonic()
            if watched and on_step:
                on_step(descent.step, plan.steps)
        network = descent.finish()
        bank = empty_bank(len(start.visual.offset))
        scoring = pretrained.scoring if data.aligned else ungated(plan.pair_temperature, LEARNED_REACH)
        return Retriever(network.visual.encoder(), network.text.encoder(), bank, scoring), dict(
            descent.history
        )

    def fit(plan: Recipe, watched: bool) -> tuple[Retriever, History]:
        # These count only after the steps, so recipes that differ in nothing else share them.
        plan = replace(plan, hubness=0, keel_hubness=0, keel_hubness_temperature=0, feedback=0, gate=False)
        return _once(shared, (plan, run), lambda: descend(plan, watched))

    model, history = fit(plan, watched=True)
    if data.aligned:
        unadapted = pretrained
    elif settings.method == "source-only":
        unadapted = model
    else:
        unadapted, _ = fit(METHODS["source-only"], watched=False)
    model = replace(model, bank=build_bank(model, data, visual_keels, plan))
    if plan.gate:
        feedback = build_feedback(model, data, plan.feedback)
        model = replace(model, scoring=gated_scoring(model, data), feedback=feedback)
    return Trained(model, unadapted, history)


def _plan(settings: TrainSettings, data: TrainingData) -> Recipe:
    plan = recipe(settings, data.aligned, data.logit_scale)
    if not data.aligned or settings.steps is not None:
        return plan
    # Shown the same captions again and again, a pretrained space starts to lose what it knew.
    return replace(plan, steps=min(plan.steps, math.ceil(len(data.captions) / plan.batch_size)))


def _once(memo: Memo, key: Hashable, make: Callable[[], T]) -> T:
    if key not in memo:
        memo[key] = make()
    return memo[key]
