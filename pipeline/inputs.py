"""All that a run's results depend on, settings and files, each as a hash.

A hash goes under the name by which users hear that its input changed. A stage lists the inputs that it
reads, and its output records their hashes, so any later command can tell whether that output is up to date.
"""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import xxhash

from acp_retrieval.features.files import digest
from acp_retrieval.models.settings import TrainSettings
from acp_retrieval.pipeline.collections.folder import (
    CAPTION_SUFFIXES,
    FEATURE_SUFFIXES,
    MEDIA_SUFFIXES,
    Folder,
    Listing,
    outer_file,
)
from acp_retrieval.pipeline.collections.stamps import all_settled, stamp
from acp_retrieval.pipeline.plan import Dataset, Plan

InputHashes = dict[str, str]  # by the names below
Listings = dict[str, Listing]  # a domain's, by collection

SOURCE, TARGET, EVALUATION = "`source`", "`target`", "`evaluation`"
MODEL, METHOD_SOURCE = "`model`", "the source of `train.method`"
VALIDATION, VALIDATION_CAPTIONS = "`train.validation`", "the validation captions"
TEACHING, TARGET_CAPTIONS = "`target.captions`", "the target captions"
VOCABULARY, VOCABULARY_FILES = "`target.vocabulary`", "the vocabulary"
EXPERTS, TEXT_ENCODER = "`experts`", "`text_encoder`"
SAMPLING, CROPS, PRECISION = "`sampling`", "`sampling.crops`", "`precision`"
TRAIN = {key: f"`train.{key}`" for key in TrainSettings.model_fields}

SOURCE_FILES, SOURCE_CAPTIONS = "the source files", "the source captions"
TARGET_FILES, EVALUATION_CAPTIONS = "the target files", "the evaluation captions"


class Note(str):
    """A message that holds for as long as the inputs do. A plain string is news of one command alone."""

    severity = "info"


class WarningNote(Note):
    severity = "warning"


NOTE_TYPES = {kind.severity: kind for kind in (Note, WarningNote)}


def warning(text: str) -> WarningNote:
    return WarningNote(f"Warning: {text}")


@dataclass(frozen=True)
class Inputs:
    """One look at a plan's inputs. Taking it reads no file."""

    hashes: InputHashes  # those of files go by names, sizes and modification times, which a copy keeps
    listings: dict[str, Listings] = field(default_factory=dict)  # of the domains that were looked at
    exact: str = ""  # a hash that any change to a file moves; empty while one is too young for that

    def with_settings(self, plan: Plan) -> Inputs:
        """The inputs of another plan that reads the same files."""
        return replace(self, hashes=self.hashes | setting_hashes(plan))


def scan_inputs(plan: Plan, source: bool = True) -> Inputs:
    """List every folder that the plan reads. Without `source`, the source's are left out."""
    datasets = [each for each in (plan.source if source else None, plan.target) if each]
    listings = {each.key: list_media(plan, each) for each in datasets}

    def at(path: Path, suffixes: frozenset[str] = CAPTION_SUFFIXES) -> tuple[str, Listing]:
        try:
            if path.is_dir():
                return "", Folder(path).list(suffixes, plan.outputs)
            return "", Listing(os.path.realpath(path), {"": stamp(path.stat())})
        except OSError as error:
            return "", Listing(os.path.realpath(path), unreadable={"": str(error.strerror)})

    def splits(dataset: Dataset) -> Iterator[tuple[str, Listing]]:
        return (at(each.split.file) for each in dataset.sections if each.split and each.split.file)

    def captions(dataset: Dataset | None) -> Iterator[tuple[str, Listing]]:
        if dataset:
            yield from (at(each.captions.captions) for each in dataset.sections if each.captions)
            yield from splits(dataset)

    def media(dataset: Dataset | None) -> Iterator[tuple[str, Listing]]:
        if dataset:
            yield from listings[dataset.key].items()
            yield from splits(dataset)
            yield from (at(outer_file(path), FEATURE_SUFFIXES) for path in dataset.features.values())

    groups = {SOURCE_FILES: media(plan.source), SOURCE_CAPTIONS: captions(plan.source)} if source else {}
    groups |= {
        TARGET_FILES: media(plan.target),
        TARGET_CAPTIONS: map(at, (plan.typed_captions, plan.typed_log, *plan.teaching.captions)),
        VOCABULARY_FILES: map(at, plan.vocabulary_files),
        VALIDATION_CAPTIONS: captions(plan.validation),
        EVALUATION_CAPTIONS: captions(plan.evaluation),
    }
    parts = {group: [(name, *_hash_listing(each)) for name, each in some] for group, some in groups.items()}
    hashes = {group: digest([(name, kept) for name, kept, _ in some]) for group, some in parts.items()}
    exact = [each for some in parts.values() for _, _, each in some]
    # The names of the other files are counted in the catalogue's notes.
    exact += [_hash_names(each.others) for domain in listings.values() for each in domain.values()]
    return Inputs(setting_hashes(plan) | hashes, listings, digest(exact) if all(exact) else "")


def list_media(plan: Plan, dataset: Dataset, limit: float = math.inf) -> Listings:
    """A file that two of the target's folders reach belongs to one. Each source section stands alone."""
    others = [each.root for each in dataset.collections.values()] if dataset.key == "target" else []
    skip = [*plan.outputs, *others]
    return {name: each.list(MEDIA_SUFFIXES, skip, limit) for name, each in dataset.collections.items()}


def changed(then: InputHashes, now: InputHashes) -> list[str]:
    """The inputs that both know and that differ."""
    return [name for name, value in then.items() if now.get(name, value) != value]


def setting_hashes(plan: Plan) -> InputHashes:
    """Folders of media are left out, so that moving a project changes nothing."""

    def described(dataset: Dataset | None) -> object:
        return dataset and [
            dataset.split and dataset.split.model_dump(exclude={"file"}),
            dataset.captions and dataset.captions.model_dump(exclude={"media", "captions", "split"}),
            [os.path.relpath(path, plan.path.parent) for path in dataset.features.values()],
        ]

    backbones, method = plan.backbones, plan.own_method()
    values = {
        MODEL: plan.model and plan.model.checksum,
        METHOD_SOURCE: method and method.fingerprint(),
        VALIDATION: described(plan.validation),
        SOURCE: plan.source and [*map(described, plan.source.sections), plan.whole_source],
        TARGET: [described(plan.target), plan.window_seconds],
        TEACHING: [len(plan.teaching.captions), plan.teaching.model_dump(exclude={"captions"})],
        VOCABULARY: "a file" if isinstance(plan.vocabulary, Path) else plan.vocabulary,
        EVALUATION: described(plan.evaluation),
        EXPERTS: [[expert.identity() for expert in backbones.visual], list(plan.target.features)],
        TEXT_ENCODER: [backbones.query_encoder.identity(), backbones.keel_encoder.identity()],
        SAMPLING: plan.sampling.identity(),
        CROPS: plan.sampling.crops,
        PRECISION: plan.precision,
    }
    values |= {TRAIN[key]: value for key, value in plan.train.model_dump().items()}
    return {name: digest(value) for name, value in values.items()}


def _hash_listing(listing: Listing) -> tuple[str, str]:
    """The listing's share of `Inputs.hashes`, and of `Inputs.exact`."""
    names, stamps = _hash_names([*listing.files, *listing.unreadable]), b"".join(listing.files.values())
    fields = memoryview(stamps).cast("q")
    sizes, modified, changed_at = (xxhash.xxh3_128_hexdigest(fields[at::3].tobytes()) for at in range(3))
    places = ascii([listing.root, listing.links, listing.broken, listing.empty, listing.folders])
    exact = digest(names, sizes, modified, changed_at, places) if all_settled(stamps, listing.began) else ""
    return digest(names, sizes, modified), exact


def _hash_names(names: list[str]) -> str:
    return xxhash.xxh3_128_hexdigest(os.fsencode("\0".join(names)))
