"""The parts of a plan that a result can depend on, each under the name by which users hear that it changed.

A stage lists the facts that it reads. Its output records their hashes, so any later command can tell whether
that output answers for its own plan.
"""

import os

from acp_retrieval.features.files import digest
from acp_retrieval.models.settings import TrainSettings
from acp_retrieval.pipeline.catalogue.files.inputs import input_stamps
from acp_retrieval.pipeline.engine.stage import InputHashes
from acp_retrieval.pipeline.plan import Dataset, Plan

SOURCE, TARGET, EVALUATION = "`source`", "`target`", "`evaluation`"
TEACHING, TARGET_CAPTIONS = "`target.captions`", "the target captions"
EXPERTS, TEXT_ENCODER = "`experts`", "`text_encoder`"
SAMPLING, CROPS, PRECISION = "`sampling`", "`sampling.crops`", "`precision`"
TRAIN = {key: f"`train.{key}`" for key in TrainSettings.model_fields}

SOURCE_FILES, SOURCE_CAPTIONS = "the source files", "the source captions"
TARGET_FILES, EVALUATION_CAPTIONS = "the target files", "the evaluation captions"


def setting_hashes(plan: Plan) -> InputHashes:
    """Folders of media are left out, so that moving a project changes nothing."""

    def described(dataset: Dataset | None) -> object:
        return dataset and [
            dataset.split and dataset.split.model_dump(exclude={"file"}),
            dataset.captions and dataset.captions.model_dump(exclude={"media", "captions", "split"}),
            [os.path.relpath(path, plan.path.parent) for path in dataset.features.values()],
        ]

    backbones = plan.backbones
    values = {
        SOURCE: plan.source and [*map(described, plan.source.sections), plan.whole_source],
        TARGET: [described(plan.target), plan.window_seconds],
        TEACHING: [len(plan.teaching.captions), plan.teaching.model_dump(exclude={"captions"})],
        EVALUATION: described(plan.evaluation),
        EXPERTS: [[expert.identity() for expert in backbones.visual], list(plan.target.features)],
        TEXT_ENCODER: [backbones.query_encoder.identity(), backbones.keel_encoder.identity()],
        SAMPLING: plan.sampling.identity(),
        CROPS: plan.sampling.crops,
        PRECISION: plan.precision,
    }
    values |= {TRAIN[key]: value for key, value in plan.train.model_dump().items()}
    return {fact: digest(value) for fact, value in values.items()}


def blank_file_facts() -> InputHashes:
    """For a run that has not looked at the files."""
    return dict.fromkeys(
        (SOURCE_FILES, SOURCE_CAPTIONS, TARGET_FILES, TARGET_CAPTIONS, EVALUATION_CAPTIONS), ""
    )


def input_hashes(plan: Plan, source: bool = True) -> InputHashes:
    """The settings, and the names, sizes and times of each group of input files. Reads no file.

    Without `source`, the source's are left blank.
    """
    stamps = input_stamps(plan, source)
    return setting_hashes(plan) | {
        SOURCE_FILES: stamps["source_media"] if source else "",
        SOURCE_CAPTIONS: stamps["source_captions"] if source else "",
        TARGET_FILES: stamps["target_media"],
        TARGET_CAPTIONS: stamps["target_captions"],
        EVALUATION_CAPTIONS: stamps["evaluation"],
    }
