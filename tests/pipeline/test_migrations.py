import imagecodecs
import numpy as np
import orjson
import pytest
from PIL import Image

from acp_retrieval.features import store
from acp_retrieval.features.decoding.pool import were_misread
from acp_retrieval.features.files import MediaFile, file_digest
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.extraction import extract
from acp_retrieval.pipeline.stages.features import TARGET_FEATURES
from acp_retrieval.pipeline.workflow import open_run
from tests.features.media import DISPLAY_P3, PROPHOTO, logo, profile, scene, with_zero_tail
from tests.image_text import write_image_text_model
from tests.projects import Project

PHOTO = scene(size=(96, 64))
GREY = np.asarray(PHOTO.convert("L")).astype(np.uint16)
ORDINARY = {
    "photo.jpg": PHOTO.save,
    "photo.tif": PHOTO.save,
    "phone.jpg": lambda path: PHOTO.save(path, icc_profile=profile(DISPLAY_P3)),
    "opaque.png": PHOTO.convert("RGBA").save,
    "dark_logo.png": logo("navy").save,
    "full_range.png": Image.fromarray(GREY * 257).save,
}
MISREAD = {
    "white_logo.png": logo("white").save,
    "twelve_bits.png": Image.fromarray(GREY * 16).save,
    "deep_colour.png": lambda path: imagecodecs.imwrite(path, np.asarray(PHOTO).astype(np.uint16) * 16),
    "heights.tif": Image.fromarray(GREY.astype(np.float32) + 3000).save,
    "wide.jpg": lambda path: PHOTO.save(path, icc_profile=profile(PROPHOTO)),
}


@pytest.fixture
def library(tmp_path):
    (tmp_path / "target").mkdir()
    for name, save in (ORDINARY | MISREAD).items():
        save(tmp_path / "target" / name)
    return tmp_path / "target"


def test_only_pictures_whose_pixels_have_changed_count_as_misread(library):
    names = [*ORDINARY, *MISREAD]
    assert list(were_misread([MediaFile.at(library / name) for name in names])) == [
        name in MISREAD for name in names
    ]


def test_an_upgrade_extracts_the_misread_and_the_refused_and_nothing_else(tmp_path, library, monkeypatch):
    whole = (library / "photo.jpg").read_bytes()
    (library / "stopped.jpg").write_bytes(with_zero_tail(whole))
    write_image_text_model(tmp_path / "model")
    project = Project(tmp_path)
    project.path.write_text(f"experts: [{tmp_path / 'model'}]\ntarget: {{media: target}}\n")
    plan = project.plan()
    (expert,) = plan.backbones.visual
    keys = [file_digest(path) for path in library.iterdir()]
    with monkeypatch.context() as earlier:
        earlier.setattr(store, "FORMAT_VERSION", 1)
        store.write_shard(plan.store, expert.spec(), "float32", keys, np.ones((len(keys), 32)), {})
    (library / "no_end.jpg").write_bytes(whole[:-2])
    refused = {file_digest(library / "no_end.jpg"): "cannot be decoded: image file is truncated"}
    (plan.store / "undecodable-1.json").write_bytes(orjson.dumps(refused))

    def extracted():
        with open_run(plan, Host()) as run:
            features = run.ensure(TARGET_FEATURES)
        items = features.domain.items
        rows = features.vectors.rows(expert.name, items)
        return {item.id for item, row in zip(items, rows, strict=True) if (row != 1).any()}, run.results[-1]

    renewed, result = extracted()
    assert renewed == {*MISREAD, "no_end.jpg"}
    assert [(name, why.partition(":")[0]) for name, why in result.failures] == [("stopped.jpg", "damaged")]

    asked = []
    monkeypatch.setattr(extract, "were_misread", lambda paths: asked.extend(paths) or [])
    again, rerun = extracted()
    assert (again, rerun.computed, rerun.failures, asked) == (renewed, 0, result.failures, [])


def test_a_corrected_row_replaces_a_more_exact_one_of_format_1(tmp_path, monkeypatch):
    spec, keys = {"name": "expert"}, np.array(["a" * 32, "b" * 32], store.KEY)
    with monkeypatch.context() as earlier:
        earlier.setattr(store, "FORMAT_VERSION", 1)
        store.write_shard(tmp_path, spec, "float32", keys, np.zeros((2, 1)), {})
    table = store.Table(tmp_path, spec, ["float32", "int8"])
    before = table.fingerprint(keys)
    store.write_shard(tmp_path, spec, "int8", keys[:1], np.ones((1, 1)), {})
    table.refresh()
    assert table.read(keys).tolist() == [[1], [0]]
    assert table.from_first_format(keys).tolist() == [False, True]
    store.write_shard(tmp_path, spec, "float32", keys[:1], np.ones((1, 1)), {})
    table.refresh()
    assert table.fingerprint(keys) != before
