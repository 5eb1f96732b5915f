"""A zero-shot index of what has been extracted so far, so that a first run can be searched within seconds.

It is made by the ordinary stages, in a variant of the run that keeps its outputs apart from the run's own.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress

import numpy as np

from acp_retrieval.errors import UserError
from acp_retrieval.features import encode
from acp_retrieval.features.files import remove
from acp_retrieval.pipeline.catalogue.build import head_of_target
from acp_retrieval.pipeline.catalogue.items import Catalogue, Domain
from acp_retrieval.pipeline.devices import announce_start, query_device
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.run import Run
from acp_retrieval.pipeline.engine.shards import Shard, ShardResult, Tick
from acp_retrieval.pipeline.engine.workdir import PARTIAL
from acp_retrieval.pipeline.extraction.vectors import Vectors
from acp_retrieval.pipeline.inputs import Inputs, setting_hashes
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.index import Partial
from acp_retrieval.pipeline.search.pointer import has_index, has_whole_index, publish
from acp_retrieval.pipeline.stages.features import CATALOGUE, TARGET_FEATURES, DomainFeatures
from acp_retrieval.pipeline.stages.index import INDEX

_CLUSTERED = 2000  # items; the page's groups need no more
_LEAST_SECONDS = 10
_WORK_PER_PUBLICATION = 30  # so that publishing takes about a thirtieth of the run
_KEPT = 2  # a search may have just opened the one before


def wanted(plan: Plan) -> bool:
    """A partial index never replaces a whole one."""
    return plan.backbones.aligned and not plan.target.features and not has_whole_index(plan)


def publish_head(run: Run) -> None:
    """Index a few items of a target that takes long even to list. The run itself reports any mistake."""
    with suppress(UserError):
        if not has_index(run.plan) and (head := head_of_target(run.plan)):
            announce_start(run.plan, run.host.say)
            with run.holding_workdir():
                variant = _zero_shot(run)
                variant.provide(CATALOGUE, Catalogue(None, head), {})
                _publish(variant, variant.ensure(TARGET_FEATURES).domain, total=None)


def extract_target(run: Run) -> None:
    """Run the stage target-features, and publish its items as they come."""
    if run.has_product(TARGET_FEATURES):
        return
    target, due = run.ensure(CATALOGUE).target, 0.0
    vectors = Vectors(run.store, "target", {})
    expert = run.plan.backbones.visual[0]

    def publishing(shards: Sequence[Shard], tick: Tick) -> Iterator[ShardResult]:
        nonlocal due
        for count, result in enumerate(run.host.run_shards(shards, tick), start=1):
            yield result
            if count < len(shards) and (began := time.monotonic()) >= due:
                vectors.table(expert).refresh()
                done = vectors.table(expert).has(vectors.keys(expert, target.items))
                if np.any(done):
                    some = replace(target, items=list(compress(target.items, done)))
                    _publish(_zero_shot(run), some, len(target.items))
                    cost = time.monotonic() - began if due else 0  # the first also loads libraries
                    due = time.monotonic() + max(_LEAST_SECONDS, _WORK_PER_PUBLICATION * cost)

    extracted = run.ensure(TARGET_FEATURES, replace(run.host, run_shards=publishing)).domain
    is_new = run.results[-1].computed or not has_index(run.plan)
    if run.plan.source and is_new:  # the source is still to come
        _publish(_zero_shot(run), extracted, len(extracted.items))


def discard(plan: Plan) -> None:
    remove(plan.workdir / PARTIAL)


def _zero_shot(run: Run) -> Run:
    """A variant of the run with the image-text model alone."""
    backbones = run.plan.backbones
    plan = replace(
        run.plan,
        model=None,
        source=None,
        validation=None,
        backbones=replace(backbones, visual=backbones.visual[:1]),
        train=run.plan.train.model_copy(
            update={"method": "zero-shot", "feedback": None, "visual_keels": None}
        ),
        max_failed=1,
    )
    if run.plan.source:  # nothing is published for a run that must fail
        encode.load(backbones.keel_encoder, plan.precision, query_device(plan))
    variant = run.variant(plan, Inputs(setting_hashes(plan)), outputs=plan.workdir / PARTIAL)
    variant.host = replace(variant.host, progress=Host().progress)
    return variant


def _publish(variant: Run, domain: Domain, total: int | None) -> None:
    plan = variant.plan
    if has_whole_index(plan):  # another run made one while this one waited for the workdir
        return
    variant.provide(
        TARGET_FEATURES, DomainFeatures(domain, Vectors(variant.store, "target", {}), _CLUSTERED), {}
    )
    publish(plan, replace(variant.ensure(INDEX), hashes={}, partial=Partial(len(domain.items), total)))
    variant.host.say("`acp search` and `acp serve` can already answer, from a partial index.")
    for folder in (plan.workdir / PARTIAL).iterdir():
        for output in sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime_ns)[:-_KEPT]:
            remove(output)
