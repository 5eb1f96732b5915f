"""The train stage: gathers what the model learns from, and keeps its checkpoint."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import xxhash

from acp_retrieval.features.errors import UserError
from acp_retrieval.features.files import write_atomically
from acp_retrieval.models.data import TrainingData
from acp_retrieval.models.retriever import save_retriever, zero_shot
from acp_retrieval.models.settings import recipe
from acp_retrieval.pipeline.catalogue.sample import Sample
from acp_retrieval.pipeline.config.schema import Config
from acp_retrieval.pipeline.engine.cache import Output, stage_key, write_json
from acp_retrieval.pipeline.engine.run import Run, Step, stage_folder
from acp_retrieval.pipeline.extraction.vectors import Widths
from acp_retrieval.pipeline.search.index import CARD, HISTORY, MODEL, TRAINED_ON, UNADAPTED, Card
from acp_retrieval.pipeline.stages.keels import KEELS, read_keels

VERSION = 1
# The config saved in a model leaves these out, so that they cannot change the file.
_UNSAVED = {"evaluation", "workdir", "store", "scheduler", "max_failed"}


@dataclass(frozen=True)
class _Checkpoint:
    """The latest training state, after its checksum. A damaged one counts as none."""

    path: Path

    def read(self) -> bytes | None:
        content = self.path.read_bytes() if self.path.exists() else b""
        return content[16:] if content[:16] == xxhash.xxh3_128_digest(content[16:]) else None

    def write(self, state: bytes) -> None:
        write_atomically(self.path, xxhash.xxh3_128_digest(state) + state)


def encoder_experts(run: Run, sample: Sample) -> list[str]:
    """The experts that E_v reads: those that both domains have."""
    in_target = run.vectors.names(sample.target)
    if run.config.source is None:
        return in_target[:1]  # the expert that shares the queries' space comes first
    shared = [name for name in run.vectors.names(sample.source) if name in in_target]
    if not shared:
        raise UserError("No expert sees both the source and the target. Add an image expert to `experts`.")
    return shared


def encoder_widths(run: Run, sample: Sample) -> Widths:
    return run.vectors.widths(encoder_experts(run, sample), "target", sample.target)


def training_data(run: Run, sample: Sample) -> TrainingData:
    config, vectors = run.config, run.vectors
    widths, keel_widths = encoder_widths(run, sample), _keel_widths(run, sample)
    query_encoder, keel_encoder = config.query_encoder(), config.keel_encoder()
    for_keels = vectors.joined(keel_widths, "target", sample.target)
    if list(keel_widths)[: len(widths)] == list(widths):
        target = for_keels[:, : sum(widths.values())]  # a view, where a copy could take gigabytes
    else:
        target = vectors.joined(widths, "target", sample.target)
    captions = vectors.texts(query_encoder, sample.captions)
    return TrainingData(
        source=vectors.joined(widths, "source", sample.source),
        captions=captions,
        owners=sample.owners,
        target=target,
        caption_keel_features=(
            captions if keel_encoder == query_encoder else vectors.texts(keel_encoder, sample.captions)
        ),
        target_keel_features=for_keels,
        aligned=config.aligned,
    )


def train_step(run: Run, sample: Sample, text_keels: Output | None, visual_keels: Output) -> Step:
    """Without a source there are no text keels, and the model is the backbone's own, zero-shot."""
    config, vectors = run.config, run.vectors
    names = encoder_experts(run, sample)
    inputs: list[object] = [visual_keels.name, vectors.fingerprint(names, "target", sample.target)]
    inputs.append(config.query_encoder().spec())
    if text_keels:
        inputs += [text_keels.name, config.train.model_dump(), repr(recipe(config.train, config.aligned))]
        inputs += [vectors.fingerprint(names, "source", sample.source), sample.owners.tolist()]
        inputs.append(vectors.text_fingerprint(config.query_encoder(), sample.captions))
    key = stage_key(VERSION, inputs)

    def build(folder: Path) -> None:
        from acp_retrieval.models.training import Trained, train

        checkpoint = _Checkpoint(stage_folder(config.workdir, "train") / f"{key}.checkpoint")
        widths = encoder_widths(run, sample)
        if text_keels:
            if state := None if "train" in run.force else checkpoint.read():
                run.host.say("Resuming training from its checkpoint.")
            keels = read_keels(text_keels), read_keels(visual_keels)
            data = training_data(run, sample)
            trained = train(data, *keels, config.train, state, checkpoint.write, run.progress("train"))
        else:
            backbone = zero_shot(sum(widths.values()))
            trained = Trained(backbone, backbone, {})
        settings = _saved_config(config)
        save_retriever(trained.model, folder / MODEL, settings)
        save_retriever(trained.unadapted, folder / UNADAPTED, settings)
        write_json(folder / HISTORY, trained.history)
        write_json(folder / TRAINED_ON, sorted({item.content for item in sample.source}))
        write_json(folder / CARD, _card(run, sample, widths))
        shutil.copyfile(visual_keels.folder / KEELS, folder / KEELS)
        checkpoint.path.unlink(missing_ok=True)

    return Step("train", key, len(sample.source) + len(sample.target), build)


def _saved_config(config: Config) -> str:
    """The resolved config as JSON, with paths from its own folder, so that a copied project agrees."""
    values = config.model_dump(exclude=_UNSAVED)
    return json.dumps(values, default=lambda path: os.path.relpath(path, config.path.parent))


def _keel_widths(run: Run, sample: Sample) -> Widths:
    return run.vectors.widths(run.vectors.names(sample.target), "target", sample.target)


def _card(run: Run, sample: Sample, widths: Widths) -> Card:
    config, keel_widths = run.config, _keel_widths(run, sample)
    backbones = [expert for expert in config.visual_experts() if expert.name in keel_widths]
    return Card(
        method=config.train.method if config.source else "zero-shot",
        baseline="zero-shot" if config.aligned else "source-only",
        query_encoder=config.query_encoder().name,
        encoder_experts=list(widths.items()),
        keel_experts=list(keel_widths.items()),
        weights={expert.name: expert.spec()["weights"] for expert in (*backbones, config.query_encoder())},
    )
