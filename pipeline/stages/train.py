"""The train stage: gathers what the model learns from, and keeps its checkpoint."""

import json
import shutil
from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors.numpy import save
from xxhash import xxh3_128_hexdigest

from acp_retrieval.errors import UserError
from acp_retrieval.features import encode
from acp_retrieval.features.files import sealed, unsealed, write_atomically
from acp_retrieval.models.arrays import spaced
from acp_retrieval.models.keels import Keels
from acp_retrieval.models.retriever import adapted_to, named_values, save_retriever, zero_shot
from acp_retrieval.models.settings import USUAL_LOGIT_SCALE, Recipe, recipe
from acp_retrieval.models.structure import SAMPLE_ITEMS
from acp_retrieval.models.training.data import TrainingData, Validation
from acp_retrieval.pipeline import inputs
from acp_retrieval.pipeline.catalogue.evaluation_set import read_validation_set
from acp_retrieval.pipeline.config.own_method import imported_method
from acp_retrieval.pipeline.devices import query_device
from acp_retrieval.pipeline.engine.cache import Output, write_json
from acp_retrieval.pipeline.engine.stage import Job, Outcome, Stage
from acp_retrieval.pipeline.extraction.extract import extract_texts
from acp_retrieval.pipeline.extraction.vectors import Widths
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.portable import PortableModel
from acp_retrieval.pipeline.search.index import (
    CARD,
    HISTORY,
    KEELS,
    MODEL,
    MODEL_FILES,
    PROTOTYPES,
    TRAINED_ON,
    UNADAPTED,
    Card,
    origin_of,
)
from acp_retrieval.pipeline.stages.features import (
    CAPTION_FEATURES,
    SOURCE_FEATURES,
    TARGET_FEATURES,
    DomainFeatures,
    SourceCaptions,
)
from acp_retrieval.pipeline.stages.keels import TEXT_KEELS, VISUAL_KEELS, read_keels

if TYPE_CHECKING:
    from acp_retrieval.models.training.fit import Trained

# Validation is ranked at every step, so it takes only so many captions and items, and windows of a video.
_MOST_VALIDATED, _MOST_WINDOWS = 2048, 8


@dataclass(frozen=True)
class _Checkpoint:
    """The latest training state, after its checksum. A damaged one counts as none."""

    path: Path

    def read(self) -> bytes | None:
        return unsealed(self.path.read_bytes()) if self.path.exists() else None

    def write(self, state: bytes) -> None:
        write_atomically(self.path, sealed(state))


def encoder_widths(target: DomainFeatures, source: DomainFeatures | None) -> Widths:
    """The experts that E_v reads: those that both domains have."""
    widths = target.vectors.widths(target.sample)
    # The expert that shares the queries' space comes first.
    names = source.vectors.names(source.sample) if source else list(widths)[:1]
    if shared := {name: widths[name] for name in names if name in widths}:
        return shared
    raise UserError("No expert sees both the source and the target. Add an image expert to `experts`.")


def training_data(
    plan: Plan, target: DomainFeatures, source: DomainFeatures, captions: SourceCaptions
) -> TrainingData:
    widths, keel_widths = encoder_widths(target, source), target.vectors.widths(target.sample)
    for_keels = target.vectors.joined(keel_widths, target.sample)
    if list(keel_widths)[: len(widths)] == list(widths):
        items = for_keels[:, : sum(widths.values())]  # a view, where a copy could take gigabytes
    else:
        items = target.vectors.joined(widths, target.sample)
    texts = captions.as_queries.read(captions.texts)
    same_space = captions.for_keels == captions.as_queries
    return TrainingData(
        source=source.vectors.joined(widths, captions.items),
        captions=texts,
        owners=captions.owners,
        target=items,
        caption_keel_features=texts if same_space else captions.for_keels.read(captions.texts),
        target_keel_features=for_keels,
        aligned=plan.backbones.aligned,
        logit_scale=_logit_scale(plan),
    )


def validation_data(job: Job, target: DomainFeatures, widths: Widths) -> Validation | None:
    """The features of `train.validation`. Any item that has a caption's text is right for it."""
    if not job.plan.validation:
        return None
    chosen = read_validation_set(job.plan, target.domain.items)
    described = defaultdict(list)
    for text, owner in zip(chosen.texts, chosen.owners, strict=True):
        described[text].append(owner)
    asked = spaced(len(chosen.texts), _MOST_VALIDATED)
    texts = [chosen.texts[at] for at in asked]
    entries = list(dict.fromkeys([*(chosen.owners[at] for at in asked), *range(len(chosen.entries))]))
    owners, items = [], []
    for entry in entries[:_MOST_VALIDATED]:
        rows = chosen.entries[entry]
        for at in spaced(len(rows), _MOST_WINDOWS):
            owners.append(entry)
            items.append(target.domain.items[rows[at]])
    (vectors,) = extract_texts(job, texts, [job.plan.backbones.query_encoder]).product
    right = np.array([np.isin(owners, described[text]) for text in texts])
    return Validation(vectors.read(texts), target.vectors.joined(widths, items), right)


def _train(
    job: Job,
    target: DomainFeatures,
    source: DomainFeatures | None,
    captions: SourceCaptions | None,
    text_keels: Output | None,
    visual_keels: Output | None,
) -> Outcome[Output]:
    """Without a source the model is the backbone's own, with feedback from the target."""
    plan = job.plan
    if plan.model:
        return job.cached(1, partial(_adopt, plan, plan.model))
    assert visual_keels
    widths, method = encoder_widths(target, source), plan.own_method()
    keyed: list[object] = [repr(recipe(plan.train, plan.backbones.aligned)), method and method.fingerprint()]
    if captions:
        keyed += [captions.as_queries.fingerprint(captions.texts), str(captions.owners.tolist())]
    if validation := validation_data(job, target, widths):
        keyed += [xxh3_128_hexdigest(array.tobytes()) for array in vars(validation).values()]

    def build(folder: Path) -> None:
        from acp_retrieval.models.training.fit import train

        checkpoint = _Checkpoint(job.folder / f"{job.key(keyed)}.checkpoint")
        keels = {"visual_keels": read_keels(visual_keels)}
        if source and captions and text_keels:
            if state := None if job.forced else checkpoint.read():
                job.host.say("Resuming training from its checkpoint.")
            keels["text_keels"] = read_keels(text_keels)
            with imported_method(plan.train.method, plan.path.parent) as own_method:
                trained = train(
                    replace(training_data(plan, target, source, captions), validation=validation),
                    keels["text_keels"],
                    keels["visual_keels"],
                    plan.train,
                    state,
                    checkpoint.write,
                    job.progress,
                    own_method=own_method,
                )
            arrays = named_values(keels["text_keels"], "text_keels") | trained.steps.prototypes
            (folder / PROTOTYPES).write_bytes(save(arrays))
        else:
            trained = _without_source(plan, target, widths)
        card = _card(plan, trained, keels, widths, target.vectors.widths(target.sample))
        settings = json.dumps(plan.with_values_used(card.train).model_settings())
        save_retriever(trained.model, folder / MODEL, settings)
        save_retriever(trained.unadapted, folder / UNADAPTED, settings)
        write_json(folder / HISTORY, trained.steps.history)
        write_json(folder / TRAINED_ON, sorted({item.content for item in (source.sample if source else ())}))
        write_json(folder / CARD, card)
        shutil.copyfile(visual_keels.folder / KEELS, folder / KEELS)
        checkpoint.path.unlink(missing_ok=True)

    return job.cached(len(target.sample) + (len(source.sample) if source else 0), build, keyed)


def _adopt(plan: Plan, model: PortableModel, folder: Path) -> None:
    """Let the files of an exported model stand for this stage's own."""
    _require_query_encoder(plan)
    model.unpack(MODEL_FILES, folder)
    write_json(folder / CARD, model.card)


def _without_source(plan: Plan, target: DomainFeatures, widths: Widths) -> Trained:
    from acp_retrieval.models.training.fit import Trained

    _require_query_encoder(plan)
    chosen = Recipe(steps=0, feedback=recipe(plan.train, aligned=True).feedback)
    backbone = zero_shot(sum(widths.values()), _logit_scale(plan))
    sample = [target.sample[row] for row in spaced(len(target.sample), SAMPLE_ITEMS)]
    return Trained(
        adapted_to(backbone, target.vectors.joined(widths, sample), chosen.feedback), backbone, chosen
    )


def _require_query_encoder(plan: Plan) -> None:
    """Without source captions nothing has loaded it yet, and an index must be searchable."""
    encode.load(plan.backbones.query_encoder, plan.precision, query_device(plan))


def _logit_scale(plan: Plan) -> float:
    backbones = plan.backbones
    return (backbones.aligned and encode.logit_scale(backbones.visual[0])) or USUAL_LOGIT_SCALE


def _card(plan: Plan, trained: Trained, keels: dict[str, Keels], widths: Widths, keel_widths: Widths) -> Card:
    backbones = plan.backbones
    used = [*(expert for expert in backbones.visual if expert.name in keel_widths), backbones.query_encoder]
    method = plan.train.method if plan.source or trained.recipe.feedback else "zero-shot"
    found = {"method": method, "embedding_size": trained.model.width}
    found |= {key: len(each.centres) for key, each in keels.items()}
    return Card(
        method=method,
        baseline="zero-shot" if backbones.aligned else "source-only",
        query_encoder=backbones.query_encoder.name,
        encoder_experts=list(widths.items()),
        keel_experts=list(keel_widths.items()),
        backbones={expert.name: origin_of(expert) for expert in used},
        train=plan.train.model_dump() | asdict(trained.recipe) | found,
        kept_step=trained.steps.kept,
        chosen_by=trained.steps.chosen_by,
    )


TRAIN = Stage(
    "train",
    version=3,
    reads=(
        inputs.MODEL,
        inputs.SOURCE,
        inputs.TEXT_ENCODER,
        inputs.METHOD_SOURCE,
        inputs.VALIDATION,
        *inputs.TRAIN.values(),
    ),
    watches=(inputs.VALIDATION_CAPTIONS,),
    after=(TARGET_FEATURES, SOURCE_FEATURES, CAPTION_FEATURES, TEXT_KEELS, VISUAL_KEELS),
    work=_train,
)
