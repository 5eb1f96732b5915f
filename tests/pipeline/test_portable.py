"""A model that is exported from one project, and named under `model` in another."""

import json
import shutil

import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import acp_retrieval
from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.commands.compare import compare
from acp_retrieval.pipeline.commands.export import export
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.portable import read_model
from acp_retrieval.pipeline.search.pointer import open_index
from acp_retrieval.pipeline.search.searcher import Searcher
from tests.image_text import write_image_text_model
from tests.library import reindex
from tests.projects import EXPERT, SHAPES, Project, make_project, shape

MODEL = "shapes.safetensors"


def elsewhere(project, folder, more=""):
    """A project with only the model of `project`, and its target with one picture more and one less."""
    shutil.copytree(project.folder / "target", folder / "new", ignore=shutil.ignore_patterns("blue-square*"))
    shape("black", "circle").save(folder / "new/unseen.png")
    export(project.plan(), folder / MODEL, Host())
    (folder / "acp.yaml").write_text(f"model: {MODEL}\nworkdir: run\ntarget: {{media: new}}\n{more}")
    return Project(folder)


@pytest.fixture
def other(finished_once, tmp_path):
    return elsewhere(finished_once, tmp_path / "other")


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """A project with an image-text model from a folder, a vocabulary and a name, and without a source."""
    project = make_project(tmp_path_factory.mktemp("taught") / "project")
    write_image_text_model(project.folder / "towers")
    (project.folder / "mine.csv").write_text("image,caption\nred-circle.png,Zorblax\n")
    target = f"{{media: target, captions: mine.csv, vocabulary: {list(SHAPES)}}}"
    project.path.write_text(f"experts: [towers]\nprecision: float32\nworkdir: run\ntarget: {target}\n")
    project.run()
    return project


@pytest.fixture
def heir(taught, tmp_path):
    project = elsewhere(taught, tmp_path / "heir", "experts: [towers]\nprecision: float32\n")
    shutil.copytree(taught.folder / "towers", project.folder / "towers")
    return project


def scores(project, text):
    found = {hit.id: hit.score for hit in Searcher(project.plan()).search(text, top=99)}
    return {name: score for name, score in found.items() if name not in ("unseen.png", "blue-square.png")}


def rewrite_header(path, change):
    with safe_open(path, "numpy") as file:
        ((key, text),) = file.metadata().items()
    change(header := json.loads(text))
    save_file(load_file(path), path, {key: json.dumps(header)})


@pytest.mark.parametrize("command", [Project.run, reindex])
def test_a_file_has_the_same_score_in_another_collection_without_any_training(
    finished_once, other, monkeypatch, command
):
    monkeypatch.delattr("acp_retrieval.models.training.fit.train")
    command(other)
    assert scores(other, "a red circle") == pytest.approx(scores(finished_once, "a red circle"), abs=1e-5)
    assert "unseen.png" in open_index(other.plan()).column("id")
    assert not {"text-keels", "visual-keels"} & {path.name for path in other.workdir.glob("stages/*")}


def test_the_model_and_the_workdir_record_the_values_that_were_used(finished_once, other):
    other.run()
    recorded = [json.loads((each.workdir / "config.json").read_text()) for each in (finished_once, other)]
    for config in (*recorded, read_model(other.folder / MODEL).config):
        train = config["train"]
        assert [key for key, value in train.items() if value is None] == ["validation"]
        assert (train["steps"], train["lambda_s"], train["visual_keels"]) == (30, 2, 3)
        assert (config["experts"], config["text_encoder"]) == ([EXPERT], "all-MiniLM-L6-v2")


def test_the_backbones_keep_the_revision_that_was_trained_on(other):
    rewrite_header(
        other.folder / MODEL,
        lambda header: header["card"]["backbones"][EXPERT].update(provenance={"revision": "earlier"}),
    )
    assert other.plan().backbones.visual[0].source.revision == "earlier"


@pytest.mark.parametrize("setting", ["preset=siglip", "experts=[dinov2]", "text_encoder=all-mpnet-base-v2"])
def test_other_backbones_are_refused(other, setting):
    with pytest.raises(UserError, match=f"only with the backbones that it was trained on: {EXPERT}"):
        other.plan(setting)


def test_local_weights_must_be_given_again_and_be_the_same(heir):
    with pytest.raises(UserError, match="Name your copy of the folder towers"):
        heir.plan("experts=null")
    write_image_text_model(heir.folder / "towers", seed=1)
    with pytest.raises(UserError, match="other weights"):
        heir.plan()


def test_what_it_was_taught_travels_and_can_be_exported_again(taught, heir, tmp_path):
    heir.run()
    for text in ("circle", "Zorblax", "something else"):
        assert scores(heir, text) == pytest.approx(scores(taught, text), abs=1e-5)
    first, second = ({tag["id"]: tag for tag in acp_retrieval.tag(each.path)} for each in (taught, heir))
    for name in first.keys() & second.keys() - {"red-circle.png"}:  # which its own label tags
        assert second[name]["tag"] == first[name]["tag"]
        assert second[name]["confidence"] == pytest.approx(first[name]["confidence"], abs=1e-3)
    export(heir.plan(), tmp_path / "again.safetensors", Host())
    assert load_file(tmp_path / "again.safetensors").keys() == load_file(heir.folder / MODEL).keys()


def test_a_vocabulary_of_ones_own_teaches_afresh_and_says_what_it_replaces(heir):
    said = []
    heir.run("target.vocabulary=[red, green]", host=Host(say=said.append))
    assert any("replace the 1 caption that the model was taught" in line for line in said)
    assert open_index(heir.plan()).teaching.tags.terms == ["red", "green"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "there is no file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4] + b"oops"), "damaged"),
        (lambda path: save_file(load_file(path), path), "goes under `weights`"),
        (lambda path: rewrite_header(path, lambda header: header.update(format_version=99)), "newer"),
    ],
)
def test_a_file_that_is_not_a_whole_model_is_refused(other, spoil, message):
    spoil(other.folder / MODEL)
    with pytest.raises(UserError, match=message):
        other.run()


def test_an_export_answers_for_its_settings_and_overwrites_no_checkpoint(finished, heir):
    with pytest.raises(UserError, match=r"other values of `train\.seed`"):
        export(finished.plan("train.seed=1"), finished.folder / MODEL, Host())
    with pytest.raises(UserError, match="not an earlier export"):
        export(finished.plan(), heir.folder / "towers/model.safetensors", Host())
    with pytest.raises(UserError, match="own `model`"):
        export(heir.plan(), heir.folder / MODEL, Host())


def test_there_is_nothing_to_compare(finished_once, other):
    with pytest.raises(UserError, match="acp evaluate"):
        compare(other.plan(f"evaluation.captions={finished_once.folder / 'target.csv'}"), Host())
