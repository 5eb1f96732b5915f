"""What the commands ask of the stages: `extract`, `train`, or `reindex` with the model that is there."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import orjson

from acp_retrieval.errors import UserError, did_you_mean
from acp_retrieval.features.decoding.formats import READERS_VERSION
from acp_retrieval.features.files import digest
from acp_retrieval.pipeline import partial
from acp_retrieval.pipeline.cells import csv_bytes
from acp_retrieval.pipeline.devices import announce_start, require_device
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.record import Evaluated, read_record
from acp_retrieval.pipeline.engine.run import Run
from acp_retrieval.pipeline.engine.stage import leading_to
from acp_retrieval.pipeline.engine.workdir import (
    SETTINGS,
    STEPS,
    require_own_names,
    starting,
    unless_read_only,
    write_record,
)
from acp_retrieval.pipeline.inputs import Inputs, Note, scan_inputs
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.report.page import mark_outdated, write_report
from acp_retrieval.pipeline.search.index import HISTORY, Index
from acp_retrieval.pipeline.search.pointer import open_index, publish, require_whole_index
from acp_retrieval.pipeline.stages.evaluate import EVALUATE, METRICS
from acp_retrieval.pipeline.stages.features import (
    CAPTION_FEATURES,
    CATALOGUE,
    SOURCE_FEATURES,
    TARGET_FEATURES,
)
from acp_retrieval.pipeline.stages.index import INDEX
from acp_retrieval.pipeline.stages.report import REPORT
from acp_retrieval.pipeline.stages.teach import TEACH
from acp_retrieval.pipeline.stages.train import TRAIN
from acp_retrieval.pipeline.teaching import remember_captions
from acp_retrieval.pipeline.verdict import Verdict, evaluation_verdict, recorded_verdict

STAGES = leading_to(REPORT)
_EXTRACTING = (TARGET_FEATURES, SOURCE_FEATURES, CAPTION_FEATURES)
_TEACHING_INPUTS = {*TEACH.reads, *TEACH.watches, *TEACH.code()}


@contextmanager
def open_run(
    plan: Plan,
    host: Host,
    force: Collection[str] = (),
    early: bool = False,
    source: bool = True,
    give_way: Callable[[], bool] | None = None,
) -> Iterator[Run]:
    """Check the inputs, and only then take the workdir, so that a mistake changes nothing in it.

    With `early`, a target that takes long to check first gets a partial index of a few items.
    Without `source`, only the target is looked at, which is all that `reindex` needs.
    `give_way` may let another run have the workdir first, and returns whether it has waited for one.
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
        run = Run(plan, host, Inputs({}), force)
        if early and partial.wanted(plan):
            partial.publish_head(run)
        _look_at_inputs(run, source)
        announce_start(plan, run.host.say)
    gave_way = give_way and give_way()
    with run.holding_workdir() as waited:
        if waited or gave_way:
            _look_at_inputs(run, source)
        try:
            yield run
        except BaseException:
            if run.unfinished:
                mark_outdated(plan, f"a later run stopped in the stage {run.unfinished}.")
            raise


def _look_at_inputs(run: Run, source: bool) -> None:
    """List the inputs, and make the catalogue unless the last run's results still hold.

    So a rerun with nothing to do costs one listing of the folders, and no work for each item.
    """
    run.inputs, record = scan_inputs(run.plan, source), read_record(run.plan)
    last, start = record.finished, _starting_point(run)
    unchanged = last and start and (last.inputs, last.outputs) == (start, record.outputs_hash(run.plan))
    run.unchanged_since = last if unchanged else None
    if not unchanged:
        run.compute_early(CATALOGUE)


def _starting_point(run: Run) -> str:
    """A hash of all that the run starts from. Empty where it is forced, or a file is too young to trust."""
    if run.force or not run.inputs.exact:
        return ""
    plan, code = run.plan, [READERS_VERSION, *(stage.code() for stage in STAGES)]
    return digest(
        ascii([plan.path, plan.overrides, plan.settings]), run.inputs.hashes, run.inputs.exact, code
    )


def extract(run: Run) -> None:
    """The stages of `extract-features`."""
    if run.repeat("train", only=[stage.name for stage in (CATALOGUE, *_EXTRACTING)]):
        return
    remember_captions(run.plan, run.ensure(CATALOGUE).target.items)
    if partial.wanted(run.plan):
        partial.extract_target(run)
    for stage in _EXTRACTING:
        if stage.applies(run.plan):
            run.ensure(stage)


def train(run: Run) -> None:
    """The stages of `train-adapt`, after any extraction that is missing."""
    if run.repeat("train"):
        return
    extract(run)
    index = _taught_index(run)
    _publish(run.plan, index)
    partial.discard(run.plan)
    evaluation = run.ensure(EVALUATE) if run.plan.evaluation else None
    record_result(run, index, evaluation.json(METRICS) if evaluation else None)
    _record_training(run, index)
    findings = run.ensure(REPORT)
    sides = {"source": SOURCE_FEATURES, "target": TARGET_FEATURES}
    domains = {side: run.ensure(stage).domain for side, stage in sides.items() if stage.applies(run.plan)}
    write_report(run, index, domains, evaluation, findings, _give_verdict(run, index))
    run.finish("train", _starting_point(run))


def reindex(run: Run) -> None:
    """Index the target as it is now with the current model. Only new and edited files are extracted."""
    if run.repeat("index"):
        return
    if not run.plan.model:
        _provide_current_model(run)
    remember_captions(run.plan, run.ensure(CATALOGUE).target.items)
    index = _taught_index(run)
    _publish(run.plan, index)
    _give_verdict(run, index)
    run.finish("index", _starting_point(run))


def _provide_current_model(run: Run) -> None:
    require_whole_index(run.plan)
    current = open_index(run.plan, any_collection=True)
    for name in current.card.unlike(run.plan, dict(current.card.keel_experts)):
        raise UserError(
            f"The model was trained on `{name}` features, which the config or this release no longer gives. "
            "Change `preset`, `experts` or `weights` back, or train again with `acp run`."
        )
    trained_from = {name: each for name, each in current.hashes.items() if name not in _TEACHING_INPUTS}
    run.provide(TRAIN, current.model, trained_from)


def _record_training(run: Run, index: Index) -> None:
    """Leave the values that the model was trained with, and the table of its steps, in the workdir."""
    card, workdir = index.card, run.plan.workdir
    settings = run.plan.with_values_used(card.train).settings
    write_record(workdir / SETTINGS, orjson.dumps(settings, default=str, option=orjson.OPT_INDENT_2))
    if not (history := index.output.json(HISTORY)):
        with unless_read_only():
            (workdir / STEPS).unlink(missing_ok=True)
        return
    columns = {name: dict(curve) for name, curve in history.items()}
    steps = sorted(set().union(*columns.values()))
    rows = [
        [step, int(step == card.kept_step), *(each.get(step, "") for each in columns.values())]
        for step in steps
    ]
    write_record(workdir / STEPS, csv_bytes([["step", "kept", *columns], *rows]))
    if not run.plan.model:
        kept = f"Training kept step {card.kept_step} of {steps[-1]}"
        why = f"which has the best {card.chosen_by}" if card.chosen_by else "since no pairs could be held out"
        run.host.say(Note(f"{kept}, {why}. {STEPS} lists them all."))


def record_result(run: Run, index: Index, metrics: dict[str, Any] | None) -> None:
    captions = index.teaching.verdict["captions"] if index.teaching else 0
    run.record.add_result(run.plan, index.fingerprint, len(index), captions, metrics)
    run.record.evaluated = (
        Evaluated(index.fingerprint, evaluation_verdict(index, metrics)) if metrics else None
    )
    run.record.save(run.plan.workdir)


def _give_verdict(run: Run, index: Index) -> Verdict:
    """Put the verdict on the results of the stages that made `index`, where commands and reruns find it."""
    verdict = recorded_verdict(run.plan, index, run.record)
    run.results[:] = [
        replace(result, verdict=verdict) if result.name in (INDEX.name, TEACH.name) else result
        for result in run.results
    ]
    return verdict


def _publish(plan: Plan, index: Index) -> None:
    publish(plan, index)
    mark_outdated(plan, f"a newer index, of {len(index):,} items, is in use.", unless_of=index.fingerprint)


def _taught_index(run: Run) -> Index:
    """An index that was not taught records that there were no captions, so the first are noticed."""
    if run.plan.teaches():
        return run.ensure(TEACH)
    index = run.ensure(INDEX)
    return replace(
        index, hashes=index.hashes | {name: run.inputs.hashes[name] for name in TEACH.reads + TEACH.watches}
    )
