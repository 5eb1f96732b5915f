import csv
import functools
import json

import h5py
import pytest
from safetensors import safe_open

from acp_retrieval.errors import UserError
from acp_retrieval.models.training import fit
from acp_retrieval.pipeline.commands.export import export
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.search.index import MODEL
from acp_retrieval.pipeline.search.pointer import open_index
from acp_retrieval.pipeline.search.searcher import Searcher
from tests.features.checkpoints import write_paper_checkpoints
from tests.projects import shape, write_video

ACP = ("train.method=acp", "train.steps=12")


def interrupt_training(project, monkeypatch):
    def stop_midway(stage, done, total):
        if stage == "train" and done >= total // 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(fit, "train", functools.partial(fit.train, checkpoint_seconds=0))
    with pytest.raises(KeyboardInterrupt):
        project.run(*ACP, host=Host(progress=stop_midway))
    (checkpoint,) = project.workdir.glob("stages/train/*.checkpoint")
    return checkpoint


@pytest.mark.parametrize("damaged", [False, True])
def test_interrupted_training_ends_with_an_unbroken_runs_model(finished, monkeypatch, damaged):
    checkpoint = interrupt_training(finished, monkeypatch)
    if damaged:
        checkpoint.write_bytes(checkpoint.read_bytes()[:-1] + b"?")
    said = []
    finished.run(*ACP, host=Host(say=said.append))
    assert any("Resuming" in line for line in said) != damaged
    assert not checkpoint.exists()
    resumed = open_index(finished.plan()).output.checksums[MODEL]
    finished.run(*ACP, force=["train"])
    assert open_index(finished.plan()).output.checksums[MODEL] == resumed


def test_a_model_carries_its_resolved_config(finished_once):
    with safe_open(open_index(finished_once.plan()).output.verified(MODEL), "numpy") as model:
        saved = json.dumps(model.metadata())
    assert "acp-plus" in saved
    assert "source.csv" in saved
    assert "target.csv" not in saved


def test_validation_chooses_a_step_of_the_table_and_its_items_leave_the_evaluation(finished):
    header, *lines = (finished.folder / "target.csv").read_text().splitlines()
    (finished.folder / "mine.csv").write_text("\n".join([header, *lines[:5]]))
    settings, said = (*ACP, "train.validation.captions=mine.csv", "train.hidden_layers=16"), []
    metrics = finished.run(*settings, host=Host(say=said.append))["evaluate"].metrics
    assert (metrics["queries"], metrics["left_out"]) == (7, 5)
    with (finished.workdir / "training-steps.csv").open(encoding="utf-8-sig") as table:
        rows = list(csv.DictReader(table))
    assert [int(row["step"]) for row in rows] == list(range(13)) and all(row["L_R"] for row in rows[1:])
    (kept,) = (row for row in rows if row["kept"] == "1")
    assert kept == max(rows, key=lambda row: float(row["validation MRR"]))
    assert any(f"kept step {kept['step']} of 12, which has the best validation MRR" in line for line in said)
    assert len(open_index(finished.plan()).adapted.model.visual.layers) == 2

    assert finished.run(*settings, "evaluation=null")["train"].cached
    (finished.folder / "mine.csv").write_text("\n".join([header, *lines[:4]]))
    assert not finished.run(*settings)["train"].cached
    with pytest.raises(UserError, match="nothing is left to evaluate on"):
        finished.run("train.validation.captions=target.csv")


def test_the_paper_preset_adapts_between_images_and_videos_in_either_direction(project, tmp_path):
    weights = [f"weights.{name}={path}" for name, path in write_paper_checkpoints(tmp_path).items()]
    paper = ("preset=paper", "experts=null", "evaluation=null", "sampling.max_frames=1", *weights)
    paper += ("source.split=[large-red-circle.png, small-blue-square.png, large-green-triangle.png]",)
    mixed = project.folder / "mixed"
    mixed.mkdir()
    for colour in ("red", "blue"):
        write_video(mixed / f"{colour}.mp4", [shape(colour, "circle", margin=n) for n in range(8)])
    shape("green", "square").save(mixed / "still.png")

    project.run(*paper, "target.media=mixed")
    config = project.plan(*paper, "target.media=mixed")
    card = open_index(config).card
    assert dict(card.encoder_experts) == {"resnext101": 2048, "places365": 2208}
    assert dict(card.keel_experts) == dict(card.encoder_experts) | {"r2plus1d": 512}
    assert len(Searcher(config).search("a red circle")) == 3
    export(config, tmp_path / "out.h5", Host())
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["target/r2plus1d_present"][:].tolist() == [True, True, False]
        assert file["target/r2plus1d"][:].any(axis=1).tolist() == [True, True, False]

    (mixed / "captions.csv").write_text(
        "video,caption\nred.mp4,red grows\nblue.mp4,blue grows\nstill.png,green\n"
    )
    both = (*paper, "target.media=mixed", "source={media: mixed, captions: mixed/captions.csv}")
    assert project.run(*both)["source-features"].computed == 0
    assert "r2plus1d" in dict(open_index(config).card.encoder_experts)


def test_without_a_source_siglip_adapts_to_the_target_alone_unless_zero_shot_is_asked_for(project):
    alone, said = ("preset=siglip", "experts=null", "source=null"), []
    results = project.run(*alone, host=Host(say=said.append))
    assert any("adapt to the target alone" in line for line in said)
    assert results["evaluate"].metrics["text_to_visual"]["r1"] > 75
    adapted = Searcher(project.plan(*alone))
    assert adapted.search("a blue triangle")[0].id == "blue-triangle.png"
    assert adapted.notices == []
    assert adapted.index.adapted.model.feedback

    project.run(*alone, "train.method=zero-shot")
    plain = Searcher(project.plan(*alone, "train.method=zero-shot"))
    assert plain.index.adapted is plain.index.unadapted
    assert "zero-shot" in plain.notices[0]
