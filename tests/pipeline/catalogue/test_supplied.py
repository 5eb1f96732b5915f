import h5py
import numpy as np
import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.models.arrays import unit
from acp_retrieval.pipeline.catalogue import supplied as feature_files
from acp_retrieval.pipeline.catalogue.supplied import read_precomputed
from acp_retrieval.pipeline.collections import stamps
from tests.pipeline.catalogue.folders import catalogue_of, configure, ids, pairs, put, snapshot, video

ROWS = {"b": [4.0, 5.0, 6.0], "a": [1.0, 2.0, 3.0], "sub/c": [7.0, 8.0, 9.0]}
IN_ORDER = [ROWS[name] for name in sorted(ROWS)]


def npy_folder(path, rows):
    for name, row in rows.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(path / f"{name}.npy", row)


def dataset_per_id(path, rows):
    with h5py.File(path, "w") as file:
        file.update({name: np.asarray(row) for name, row in rows.items()})


def matrix(path, rows):
    with h5py.File(path, "w") as file:
        file.update(ids=list(rows), vectors=list(rows.values()))


def exported(path, rows):
    with h5py.File(path, "w") as file:
        for domain in ("source", "target"):
            file[f"{domain}/ids"] = list(rows)
            file[f"{domain}/mine"] = list(rows.values())
            file[f"{domain}/timm/other"] = np.eye(len(rows), 5)


FORMS = [npy_folder, dataset_per_id, matrix, exported]


def catalogue(folder, captions="a,one\nb,two\nsub/c,three\n", features="mine", **keys):
    put(folder, {"captions.csv": captions})
    keys = {"source": {"captions": "captions.csv"}, "target": {}, "features": {"mine": features}} | keys
    return catalogue_of(configure(folder, **keys), remember=True)


def vectors(domain, items=None):
    found = read_precomputed(domain.features["mine"], domain.items if items is None else items)
    assert found.dtype == np.float32
    return found.tolist()


@pytest.mark.parametrize("write", FORMS)
def test_features_stand_in_for_media(tmp_path, write, monkeypatch):
    monkeypatch.setattr(feature_files, "_BLOCK_BYTES", 48)
    write(tmp_path / "mine", ROWS)
    found = catalogue(tmp_path, captions="b.jpg,two\nc,three\n")
    assert (ids(found.target), vectors(found.target)) == (sorted(ROWS), IN_ORDER)
    assert (ids(found.source), vectors(found.source)) == (["b", "sub/c"], IN_ORDER[1:])
    assert vectors(found.target, found.target.items[::-2]) == IN_ORDER[::-2]
    assert (found.target.collections, found.hashed) == ({}, 5)


@pytest.mark.parametrize("write", FORMS)
def test_frames_are_averaged(tmp_path, write):
    write(tmp_path / "mine", {name: np.float16([row, np.multiply(row, 3)]) for name, row in ROWS.items()})
    assert vectors(catalogue(tmp_path).target) == np.multiply(IN_ORDER, 2).tolist()


def test_with_media_the_files_are_the_items_and_one_without_a_row_fails(tmp_path):
    matrix(tmp_path / "mine", ROWS | {"unused": [np.nan] * 3})
    put(tmp_path / "target", ["a.jpg", "deep/b.png", "new.jpg"])
    target = catalogue(tmp_path, target={"media": "target"}).target
    assert (ids(target), vectors(target)) == (["a.jpg", "deep/b.png"], IN_ORDER[:2])
    assert "has no row" in dict(target.failures)["new.jpg"]


@pytest.mark.parametrize("media", [None, "target"])
def test_videos_are_cut_only_where_the_features_are(tmp_path, media):
    exported(tmp_path / "mine", {"v.mp4#t=10,70": [2.0], "v.mp4#t=0,10": [1.0], "w.mp4": [3.0]})
    for name in ("v.mp4", "w.mp4"):
        video(tmp_path / "target" / name, 70)
    found = catalogue(tmp_path, "id,start,end,text\nv,0,10,part\nw,5,9,whole\n", target={"media": media})
    assert ids(found.target) == ["v.mp4#t=0,10", "v.mp4#t=10,70", "w.mp4"]
    assert [item.start for item in found.target.items] == [0, 10, None]
    assert vectors(found.target) == [[1], [2], [3]]
    assert pairs(found.source) == [("v.mp4#t=0,10", "part"), ("w.mp4", "whole")]


def test_a_path_may_go_on_inside_the_file(tmp_path):
    exported(tmp_path / "all.h5", ROWS)
    assert catalogue(tmp_path, features="all.h5/target/timm/other").target.features["mine"].width == 5
    with pytest.raises(UserError, match=r"cannot tell.*/source/mine, /source/timm/other"):
        catalogue_of(
            configure(tmp_path, source={"captions": "captions.csv"}, features={"x": "all.h5"}, target={}),
            False,
        )
    with pytest.raises(UserError, match=r"no `target/mien`"):
        catalogue(tmp_path, features="all.h5/target/mien")


def test_the_digest_follows_the_rows_in_use_and_an_unchanged_file_is_not_read_again(tmp_path, monkeypatch):
    def digest(rows):
        matrix(tmp_path / "mine", rows)
        return catalogue(tmp_path, captions="a,one\nb,two\n").source.features["mine"].digest

    first = digest(ROWS)
    assert digest(ROWS | {"sub/c": [0.0] * 3}) == first
    assert digest(ROWS | {"a": [0.0] * 3}) != first
    assert digest({"a": ROWS["b"], "b": ROWS["a"]}) != first
    monkeypatch.setattr(stamps, "SETTLED_NANOSECONDS", 0)
    digest(ROWS)
    monkeypatch.delattr(feature_files, "_averaged")
    assert catalogue(tmp_path, captions="a,one\nb,two\n").source.features["mine"].digest == first


def uneven(path, rows):
    with h5py.File(path, "w") as file:
        file.update(ids=list(rows)[1:], vectors=list(rows.values()))


def unlabelled(path, rows):
    with h5py.File(path, "w") as file:
        file["mine"] = list(rows.values())


def repeated(path, rows):
    with h5py.File(path, "w") as file:
        file.update(ids=["a", "b", "a"], vectors=list(rows.values()))


@pytest.mark.parametrize(
    ("write", "change", "message"),
    [
        *((write, {"b": [1.0, np.nan, 3.0]}, "features of b hold NaN") for write in FORMS),
        (npy_folder, {"b": [np.inf] * 3}, "features of b hold NaN or infinity"),
        (matrix, {name: [0.0] * 3 for name in ROWS}, "every item's features are zero"),
        (matrix, {name: [1.0, 2.0, 3.0] for name in ROWS}, "every item's features are the same"),
        (npy_folder, {"b": [1.0, 2.0]}, "b has 2 numbers a row, but a has 3"),
        (npy_folder, {"b": np.zeros((0, 3))}, r"b\.npy holds.*\(0, 3\)"),
        (npy_folder, {"b": np.array([{}], object)}, r"b\.npy is not an array of numbers"),
        (dataset_per_id, {"b": np.zeros((3, 7, 7))}, r"b holds.*\(3, 7, 7\)"),
        (uneven, {}, r"2 ids.*\(3, 3\)"),
        (unlabelled, {}, "needs a dataset `ids`"),
        (repeated, {}, "several rows for a"),
        (lambda path, _: path.write_text("a,1,2,3"), {}, "cannot be read as HDF5"),
        (lambda path, _: path.mkdir(), {}, "holds no features"),
        (lambda path, _: None, {}, "does not exist"),
    ],
)
def test_bad_features_name_the_key_and_the_id_and_store_nothing(tmp_path, write, change, message):
    write(tmp_path / "mine", ROWS | change)
    with pytest.raises(UserError, match=f"features.mine.source.*{message}"):
        catalogue(tmp_path)
    assert not snapshot(tmp_path / "runs")


def test_both_domains_need_the_same_width(tmp_path):
    matrix(tmp_path / "s.h5", ROWS)
    matrix(tmp_path / "t.h5", {"x": [1.0, 2.0]})
    with pytest.raises(UserError, match="3 numbers a row in the source but 2 in the target"):
        catalogue(tmp_path, features={"source": "s.h5", "target": "t.h5"})


@pytest.mark.parametrize(("scale", "kind"), [(1e25, "f4"), (1e-25, "f4"), (1e300, "f8"), (1e-7, "f2")])
def test_the_scale_of_features_makes_no_difference(tmp_path, scale, kind):
    matrix(tmp_path / "mine", {name: (np.array(row) * scale * 6).astype(kind) for name, row in ROWS.items()})
    found = np.array(vectors(catalogue(tmp_path).target), np.float32)
    assert unit(found) == pytest.approx(unit(np.array(IN_ORDER)), abs=1e-2 if kind == "f2" else 1e-6)


def test_an_item_whose_only_features_are_zero_fails_with_its_captions(tmp_path):
    matrix(tmp_path / "mine", ROWS | {"a": [0.0] * 3})
    found = catalogue(tmp_path)
    assert found.target.failures == [("a", "its features are all zero")]
    assert pairs(found.source) == [("b", "two"), ("sub/c", "three")]
