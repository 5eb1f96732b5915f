"""What the commands ask of the stages: `extract`, `train`, or `reindex` with the model that is there."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

import orjson

from acp_retrieval.errors import UserError, did_you_mean
from acp_retrieval.pipeline import partial, rerun
from acp_retrieval.pipeline.catalogue.files.listing import listing_once
from acp_retrieval.pipeline.catalogue.target_captions import remember_captions
from acp_retrieval.pipeline.devices import announce_start, require_device
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.presence import starting
from acp_retrieval.pipeline.engine.run import Run
from acp_retrieval.pipeline.engine.stage import leading_to
from acp_retrieval.pipeline.engine.workdir import SETTINGS, require_own_names, write_record
from acp_retrieval.pipeline.inputs import input_hashes
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.report.page import mark_outdated, write_report
from acp_retrieval.pipeline.results import record_result
from acp_retrieval.pipeline.search.index import Index
from acp_retrieval.pipeline.search.pointer import open_index, publish, require_whole_index
from acp_retrieval.pipeline.stages.catalogue import CATALOGUE
from acp_retrieval.pipeline.stages.evaluate import EVALUATE, METRICS
from acp_retrieval.pipeline.stages.features import CAPTION_FEATURES, SOURCE_FEATURES, TARGET_FEATURES
from acp_retrieval.pipeline.stages.index import INDEX
from acp_retrieval.pipeline.stages.report import REPORT
from acp_retrieval.pipeline.stages.teach import TEACH
from acp_retrieval.pipeline.stages.train import TRAIN

STAGES = leading_to(REPORT)
_EXTRACTING = (TARGET_FEATURES, SOURCE_FEATURES, CAPTION_FEATURES)
_TEACHING_FACTS = {*TEACH.reads, *TEACH.watches, *TEACH.code()}


@contextmanager
def open_run(
    plan: Plan, host: Host, force: Collection[str] = (), early: bool = False, source: bool = True
) -> Iterator[Run]:
    """Check the inputs, and only then take the workdir, so that a mistake changes nothing in it.

    With `early`, a target that takes long to check first gets a partial index of a few items.
    Without `source`, only the target is looked at, which is all that `reindex` needs.
    """
    names = [stage.name for stage in STAGES]
    for name in set(force).difference(names):
        raise UserError(
            f"There is no stage '{name}'.{did_you_mean(name, names)} The stages are {', '.join(names)}."
        )
    require_own_names(plan)
    require_device(plan)
    with starting(plan):
        plan = replace(plan, backbones=plan.backbones.pinned())
        run = Run(plan, host, {}, force)
        if early and partial.wanted(plan):
            partial.publish_head(run)
        _survey(run, source)
        announce_start(plan, run.host.say)
    with run.holding_workdir() as waited:
        if waited:
            _survey(run, source)
        try:
            yield run
        except BaseException:
            if run.unfinished:
                mark_outdated(plan, f"a later run stopped in the stage {run.unfinished}.")
            raise


def _survey(run: Run, source: bool) -> None:
    with listing_once():
        run.hashes = input_hashes(run.plan, source)
        run.inputs = rerun.describe_inputs(run, STAGES, source)
        if not rerun.is_unchanged(run):
            # The catalogue remembers failures too, and whoever forces a stage wants those tried again.
            run.prepare(CATALOGUE, forced=bool(run.force))


def extract(run: Run) -> None:
    """The stages of `extract-features`."""
    if rerun.repeat(run, "train", only=[stage.name for stage in (CATALOGUE, *_EXTRACTING)]):
        return
    remember_captions(run.plan, run.ensure(CATALOGUE).target.items)
    if partial.wanted(run.plan):
        partial.extract_target(run)
    for stage in _EXTRACTING:
        if stage.applies(run.plan):
            run.ensure(stage)


def train(run: Run) -> None:
    """The stages of `train-adapt`, after any extraction that is missing."""
    if rerun.repeat(run, "train"):
        return
    extract(run)
    index = _taught_index(run)
    _publish(run.plan, index)
    partial.discard(run.plan)
    evaluation = run.ensure(EVALUATE) if run.plan.evaluation else None
    record_result(run.plan, index, evaluation.json(METRICS) if evaluation else None)
    settings = orjson.dumps(run.plan.settings, default=str, option=orjson.OPT_INDENT_2)
    write_record(run.plan.workdir / SETTINGS, settings)
    findings = run.ensure(REPORT)
    run.store.claims.settle()
    sides = {"source": SOURCE_FEATURES, "target": TARGET_FEATURES}
    domains = {side: run.ensure(stage).domain for side, stage in sides.items() if stage.applies(run.plan)}
    write_report(run, index, domains, evaluation, findings)
    rerun.remember(run, "train")


def reindex(run: Run) -> None:
    """Index the target as it is now with the current model. Only new and edited files are extracted."""
    if rerun.repeat(run, "index"):
        return
    require_whole_index(run.plan)
    current = open_index(run.plan, any_collection=True)
    for name in current.card.unlike(run.plan, dict(current.card.keel_experts)):
        raise UserError(
            f"The model was trained on `{name}` features, which the config or this release no longer gives. "
            "Change `preset`, `experts` or `weights` back, or train again with `acp run`."
        )
    trained_from = {fact: value for fact, value in current.hashes.items() if fact not in _TEACHING_FACTS}
    run.adopt(TRAIN, current.model, trained_from)
    remember_captions(run.plan, run.ensure(CATALOGUE).target.items)
    _publish(run.plan, _taught_index(run))
    run.store.claims.settle()
    rerun.remember(run, "index")


def _publish(plan: Plan, index: Index) -> None:
    publish(plan, index)
    mark_outdated(plan, f"a newer index, of {len(index):,} items, is in use.", unless_of=index.fingerprint)


def _taught_index(run: Run) -> Index:
    """An index without a lesson records that there were no captions, so that the first ones are noticed."""
    if run.plan.teaches():
        return run.ensure(TEACH)
    index = run.ensure(INDEX)
    return replace(
        index, hashes=index.hashes | {fact: run.hashes[fact] for fact in TEACH.reads + TEACH.watches}
    )
