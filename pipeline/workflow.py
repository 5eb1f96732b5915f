"""The stages in order: `extract`, then `train`, or else `reindex` with the model that is already there."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from acp_retrieval.features import encode
from acp_retrieval.features.errors import UserError
from acp_retrieval.features.files import write_atomically
from acp_retrieval.pipeline.catalogue.build import build_catalogue
from acp_retrieval.pipeline.catalogue.items import Catalogue, Domain
from acp_retrieval.pipeline.catalogue.sample import draw_sample
from acp_retrieval.pipeline.commands.check import brief, check_catalogue
from acp_retrieval.pipeline.config.schema import Config
from acp_retrieval.pipeline.engine.cache import Output
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.run import Outcome, Run
from acp_retrieval.pipeline.extraction.filling import extract_texts
from acp_retrieval.pipeline.extraction.media import extract_domain
from acp_retrieval.pipeline.report.page import write_report
from acp_retrieval.pipeline.search.index import Index, open_index, publish
from acp_retrieval.pipeline.stages.evaluate import evaluate_index
from acp_retrieval.pipeline.stages.index import index_step
from acp_retrieval.pipeline.stages.keels import text_keels_step, visual_keels_step
from acp_retrieval.pipeline.stages.report import report_step
from acp_retrieval.pipeline.stages.train import train_step


class CheckedRun(Run):
    """A run whose inputs have been found and checked."""

    found: Catalogue
    survey_seconds: float
    extracted: Catalogue | None = None  # `found` without the items that failed

    def survey(self) -> list[str]:
        """Build and check the catalogue. Returns a few lines about it."""
        began = time.monotonic()
        self.found = build_catalogue(self.config, True, self.progress("catalogue"))
        findings = check_catalogue(self.config, self.found)
        self.vectors.supplied["target"] = self.found.target.features
        self.vectors.supplied["source"] = self.found.source.features if self.found.source else {}
        self.survey_seconds = time.monotonic() - began
        return brief(findings)


@contextmanager
def open_run(config: Config, host: Host, force: Iterable[str] = ()) -> Iterator[CheckedRun]:
    """Check the inputs, and only then take the workdir, so that a mistake changes nothing in it."""
    run = CheckedRun(config, host, force)
    for line in run.survey():
        host.say(line)
    with run.holding_workdir() as waited:
        if waited:
            run.note_inputs()
            run.survey()
        yield run


def extract(run: CheckedRun) -> Catalogue:
    """The stages of `extract-features`, unless this run has been through them."""
    if run.extracted:
        return run.extracted
    config, found = run.config, _catalogue(run)
    captioned, source = found.source, None
    if captioned:
        source = run.stage("source-features", lambda: extract_domain(run, "source", captioned))
    target = run.stage("target-features", lambda: extract_domain(run, "target", found.target))
    encode.unload()
    if source:
        texts = [caption.text for caption in source.captions]
        encoders = [config.query_encoder(), config.keel_encoder()]
        run.stage("caption-features", lambda: (None, extract_texts(run, "caption-features", texts, encoders)))
    run.extracted = Catalogue(source, target)
    return run.extracted


def train(run: CheckedRun) -> None:
    """The stages of `train-adapt`, after any extraction that is missing."""
    config, catalogue = run.config, extract(run)
    sample, seed = draw_sample(catalogue, config.train.max_items), config.train.seed
    text_keels = run.step(text_keels_step(run, sample, seed)) if catalogue.source else None
    visual_keels = run.step(visual_keels_step(run, sample, seed))
    model = run.step(train_step(run, sample, text_keels, visual_keels))
    index = _index(run, model, catalogue.target)
    write_atomically(config.workdir / "config.json", config.model_dump_json(indent=2).encode())
    evaluation = evaluate_index(run, index) if config.evaluation else None
    findings = run.step(report_step(run, catalogue, sample, index, text_keels, evaluation))
    write_report(config, catalogue, run.results, findings)


def reindex(run: CheckedRun) -> None:
    """Index the target as it is now with the current model. Only new and edited files are extracted."""
    current = open_index(run.config)
    for name, _ in current.card.keel_experts:
        expected = current.backbone(name).spec() if name in current.card.weights else None
        expert = run.vectors.experts.get(name)
        if (expert.spec() if expert else None) != expected or not (expert or name in run.config.features):
            raise UserError(
                f"The model was trained on `{name}` features, which the config no longer gives. "
                "Change `preset`, `experts` or `weights` back, or train again with `acp run`."
            )
    found = _catalogue(run)
    target = run.stage("target-features", lambda: extract_domain(run, "target", found.target))
    _index(run, current.output, target)


def _catalogue(run: CheckedRun) -> Catalogue:
    found = run.found
    items = len(found.target.items) + (len(found.source.items) if found.source else 0)
    fresh = min(found.hashed, items)
    outcome = Outcome(fresh, items - fresh, earlier_seconds=run.survey_seconds)
    return run.stage("catalogue", lambda: (found, outcome))


def _index(run: Run, model: Output, target: Domain) -> Index:
    output = run.step(index_step(run, model, target.items))
    publish(run.config, output, target.root, run.facts_behind("index"))
    return open_index(run.config)
