"""The stages of `extract-features`: the catalogue, and the three that fill the store."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from acp_retrieval.features import encode
from acp_retrieval.features.files import digest
from acp_retrieval.pipeline import inputs
from acp_retrieval.pipeline.catalogue.build import build_catalogue
from acp_retrieval.pipeline.catalogue.file_table import FileTable
from acp_retrieval.pipeline.catalogue.items import Catalogue, Domain, Item
from acp_retrieval.pipeline.catalogue.sample import draw_items, draw_pairs
from acp_retrieval.pipeline.catalogue.scanner import Scanner
from acp_retrieval.pipeline.engine.stage import Job, Outcome, Stage
from acp_retrieval.pipeline.extraction.extract import extract_domain, extract_texts
from acp_retrieval.pipeline.extraction.vectors import TextVectors, Vectors
from acp_retrieval.pipeline.findings import brief, examine
from acp_retrieval.pipeline.search.pointer import indexed_items

_VISUAL = (inputs.EXPERTS, inputs.PRECISION, inputs.TRAIN["max_items"])


def _catalogue(job: Job) -> Outcome[Catalogue]:
    """A command that has not listed the source, as `acp index` has not, gets the target alone."""
    plan, listings = job.plan, job.inputs.listings
    scanner = Scanner(FileTable(plan.store, writable=True), job.progress, retry=job.forced)
    found = build_catalogue(plan, listings, scanner, partial(indexed_items, plan))
    whole = inputs.SOURCE_FILES in job.hashes
    for line in brief(examine(plan if whole else replace(plan, evaluation=None), found)):
        job.host.say(line)
    items = len(found.target.items) + (len(found.source.items) if found.source else 0)
    fresh = min(found.hashed, items)
    return Outcome(found, fresh, items - fresh, repeatable=found.repeatable)


CATALOGUE = Stage(
    "catalogue",
    version=1,
    reads=(inputs.SOURCE, inputs.TARGET),
    watches=(inputs.SOURCE_FILES, inputs.SOURCE_CAPTIONS, inputs.TARGET_FILES),
    after=(),
    work=_catalogue,
    inherited=False,
)


@dataclass(frozen=True)
class DomainFeatures:
    """A domain without the items that failed, and its features."""

    domain: Domain
    vectors: Vectors
    limit: int  # `train.max_items`

    @cached_property
    def sample(self) -> list[Item]:
        """The items that are learnt from."""
        return draw_items(self.domain.items, self.limit)

    @cached_property
    def fingerprint(self) -> str:
        return self.vectors.fingerprint(self.vectors.names(self.sample), self.sample)


@dataclass(frozen=True)
class SourceCaptions:
    """The source captions that are learnt from, and their features."""

    texts: list[str]
    owners: np.ndarray  # (C,) each text's row of `items`, or -1
    items: list[Item]
    as_queries: TextVectors
    for_keels: TextVectors

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.for_keels.fingerprint(sorted(self.texts)))


def _target(job: Job, catalogue: Catalogue) -> Outcome[DomainFeatures]:
    return _features(job, "target", catalogue.target)


def _source(job: Job, catalogue: Catalogue) -> Outcome[DomainFeatures]:
    assert catalogue.source
    plan = replace(job.plan, sampling=replace(job.plan.sampling, crops=False))  # training reads no crop
    return _features(replace(job, plan=plan, store=replace(job.store, plan=plan)), "source", catalogue.source)


def _features(job: Job, side: str, domain: Domain) -> Outcome[DomainFeatures]:
    vectors = Vectors(job.store, side, domain.features)
    outcome = extract_domain(job, vectors, domain)
    sampled = vectors.experts and any(item.video for item in outcome.product.items)
    features = DomainFeatures(outcome.product, vectors, job.plan.train.max_items)
    return replace(outcome.giving(features), also_read=(inputs.SAMPLING,) if sampled else ())


def _captions(job: Job, source: DomainFeatures) -> Outcome[SourceCaptions]:
    encode.unload()
    backbones = job.plan.backbones
    encoders = backbones.query_encoder, backbones.keel_encoder
    outcome = extract_texts(
        job, [*(text for _, text in source.domain.captions), *source.domain.unpaired], encoders
    )
    return outcome.giving(
        SourceCaptions(*draw_pairs(source.domain, job.plan.train.max_items), *outcome.product)
    )


TARGET_FEATURES = Stage(
    "target-features",
    version=1,
    reads=(inputs.TARGET, inputs.CROPS, *_VISUAL),
    watches=(inputs.TARGET_FILES,),
    after=(CATALOGUE,),
    work=_target,
)
SOURCE_FEATURES = Stage(
    "source-features",
    version=1,
    reads=(inputs.SOURCE, *_VISUAL),
    watches=(inputs.SOURCE_FILES, inputs.SOURCE_CAPTIONS),
    after=(CATALOGUE,),
    work=_source,
    applies=lambda plan: plan.source,
)
CAPTION_FEATURES = Stage(
    "caption-features",
    version=1,
    reads=(inputs.TEXT_ENCODER, inputs.PRECISION),
    after=(SOURCE_FEATURES,),
    work=_captions,
    applies=lambda plan: plan.source,
)
