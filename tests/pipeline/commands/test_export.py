import json

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

from acp_retrieval.errors import UserError
from acp_retrieval.features import encode
from acp_retrieval.flows.cli.commands import acp
from acp_retrieval.models.arrays import unit
from acp_retrieval.pipeline.commands.export import export
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.search.pointer import open_index
from tests.image_text import write_image_text_model
from tests.manual import python_examples
from tests.projects import COLOURS, EXPERT, shape, write_video


def test_the_export_is_plain_hdf5_with_a_row_for_each_id(finished, tmp_path):
    export(finished.plan(), tmp_path / "out.h5", Host())
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["target/ids"].asstr()[:].tolist() == sorted(
            p.name for p in finished.folder.glob("target/*")
        )
        assert (file[f"source/{EXPERT}"].shape, file[f"target/{EXPERT}"].shape) == ((24, 512), (12, 512))
        captions = zip(file["source/caption_ids"].asstr(), file["source/captions"].asstr(), strict=True)
        assert {",".join(pair) for pair in captions} == set(
            (finished.folder / "source.csv").read_text().splitlines()[1:]
        )
        assert (
            len(file["source/caption_embeddings"])
            == len(file["source/caption_features/all-MiniLM-L6-v2"])
            == 48
        )
        np.testing.assert_array_equal(
            file["target/embeddings"], open_index(finished.plan()).adapted.gallery.rows
        )


def test_exported_features_train_the_same_ranking_without_any_media(finished, tmp_path):
    export(finished.plan(), tmp_path / "out.h5", Host())
    expected = finished.run()["evaluate"].metrics["text_to_visual"]
    paths = f"{{source: {tmp_path}/out.h5/source/{EXPERT}, target: {tmp_path}/out.h5/target/{EXPERT}}}"
    results = finished.run("experts=null", "source.media=null", "target.media=null", f"features.mine={paths}")
    assert results["target-features"].computed == 0
    assert results["evaluate"].metrics["text_to_visual"]["mean_rank"] == pytest.approx(
        expected["mean_rank"], abs=0.5
    )


def test_embeddings_that_no_longer_match_the_ids_are_left_out(finished, tmp_path):
    shape("black", "circle").save(finished.folder / "target/new.png")
    said = []
    export(finished.plan(), tmp_path / "out.h5", Host(say=said.append))
    with h5py.File(tmp_path / "out.h5") as file:
        assert len(file["target/ids"]) == 13
        assert "embeddings" not in file["target"]
    assert "out of date" in said[-1]


def test_only_an_earlier_export_is_overwritten(finished, tmp_path):
    for _ in range(2):
        export(finished.plan(), tmp_path / "out.h5", Host())
    with h5py.File(tmp_path / "mine.h5", "w") as file:
        file["rows"] = [1]
    for precious in (tmp_path / "mine.h5", finished.path):
        content = precious.read_bytes()
        with pytest.raises(UserError, match="not an earlier export"):
            export(finished.plan(), precious, Host())
        assert precious.read_bytes() == content


def test_a_name_that_promises_another_format_is_refused(finished_once, tmp_path):
    with pytest.raises(UserError, match=r"End model\.pt in \.h5"):
        export(finished_once.plan(), tmp_path / "model.pt", Host())


def worked_example(project, monkeypatch):
    """The names that the manual's examples define, once they have run on the project's export."""
    monkeypatch.chdir(project.folder)
    export(project.plan(), project.folder / "features.h5", Host())
    names = {}
    exec("\n".join(python_examples("export.md")), names)
    return names


def searched(project, text):
    printed = CliRunner().invoke(acp, ["search", str(project.path), text, "--top", "99", "--json"]).stdout
    return {hit["id"]: hit["score"] for hit in json.loads(printed)}


@pytest.mark.parametrize("kind", ["learnt", "image-text", "no source"])
def test_the_manuals_numpy_gives_the_scores_of_a_search(finished, monkeypatch, kind):
    write_video(finished.folder / "target/clip.mp4", [shape(c, "circle") for c in COLOURS for _ in range(4)])
    if kind != "learnt":
        write_image_text_model(finished.folder / "model")
        config = finished.path.read_text().replace(EXPERT, "model") + "precision: float32\n"
        finished.path.write_text(config.replace("source:", "# source:") if kind == "no source" else config)
    finished.run()
    example, sentence = worked_example(finished, monkeypatch), "one very large red circle drawn on grey paper"
    assert len(example["file"]["frames/times"]) > 1
    assert example["found"] == pytest.approx(searched(finished, "a red circle"), abs=1e-4)
    plan = finished.plan()
    (features,) = encode.encode_texts([sentence], plan.backbones.query_encoder, plan.precision)
    expected = searched(finished, sentence)
    assert example["scores"](example["embed"](features)) == pytest.approx(expected, abs=1e-4)


def test_the_export_has_the_keels_each_items_own_and_a_prototype_for_each(finished, tmp_path):
    export(finished.plan(), tmp_path / "out.h5", Host())
    with h5py.File(tmp_path / "out.h5") as file:
        (expert,) = file["keels/visual"].attrs["experts"]
        centred = unit(file["target"][expert][:]) - file["keels/visual_mean"]
        nearest = (centred @ file["keels/visual"][:].T).argmax(axis=1)
        assert file["target/keel"][:].tolist() == nearest.tolist() and len(set(nearest)) > 1
        size = file["target/embeddings"].shape[1]
        assert file["prototypes/source"].shape == (len(file["keels/text"]), size)
        assert file["prototypes/target"].shape == (len(file["keels/visual"]), size)
