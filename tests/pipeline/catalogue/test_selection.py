import json

import pyarrow
import pytest
from pyarrow.parquet import write_table

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.catalogue.evaluation_set import read_evaluation_set
from tests.pipeline.catalogue.folders import catalogue_of, configure, ids, pairs, put, source_of

NAMESAKES = [f"{folder}/{number}.jpg" for folder in ("train", "val") for number in (1, 2, 3)]


def train_and_val(folder, captions, **keys):
    put(folder, NAMESAKES)
    plan = configure(
        folder,
        source={"media": "train", "captions": captions} | keys,
        target={"media": "val"} | keys,
        evaluation={"captions": captions},
    )
    catalogue = catalogue_of(plan)
    return catalogue, read_evaluation_set(plan, catalogue.target.items)


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("all.csv", {"all.csv": "train/1.jpg,one\nval/3.jpg,three\n"}),
        ("texts", {"texts/train/1.txt": "one", "texts/val/3.txt": "three"}),
        ("tables", {"tables/train.csv": "1.jpg,one\n", "tables/captions_val.csv": "3.jpg,three\n"}),
    ],
)
def test_neither_domain_takes_the_captions_of_the_others_namesakes(tmp_path, name, files):
    put(tmp_path, files)
    catalogue, gallery = train_and_val(tmp_path, name)
    assert pairs(catalogue.source) == [("1.jpg", "one")]
    assert (gallery.names, gallery.texts) == (["3.jpg"], ["three"])


def test_a_split_selects_no_namesake_either(tmp_path):
    put(tmp_path, {"all.csv": "".join(f"{name},a thing\n" for name in NAMESAKES)})
    catalogue, _ = train_and_val(tmp_path, "all.csv", split=["train/1.jpg", "val/3.jpg"])
    assert (ids(catalogue.source), ids(catalogue.target)) == (["1.jpg"], ["3.jpg"])


def test_a_folder_of_caption_files_is_read_without_what_is_not_for_it(tmp_path):
    files = {
        "a.csv": "image,caption\n1.jpg,one\n",
        "b.json": json.dumps({"2.jpg": ["two"]}),
        "c.txt": "3.jpg#0\tthree\n",
        "cat/d.tsv": "image\tcaption\n1.jpg\ta cat\n",
        "boxes.csv": "image,x,y\n1.jpg,1,2\n",
        "notes.txt": "Taken in May.\n",
        "1.jpg.json": json.dumps({"name": "1.jpg", "description": "its own record"}),
        "held-out.csv": "2.jpg,an evaluation caption\n",
    }
    put(put(tmp_path, ["source/1.jpg", "source/2.jpg", "source/3.jpg", "source/cat/1.jpg"]) / "notes", files)
    source = {"media": "source", "captions": "notes"}
    keys = {"target": {"media": "source"}, "evaluation": {"captions": "notes/held-out.csv"}}
    found = catalogue_of(configure(tmp_path, source=source, **keys)).source
    assert pairs(found) == [("1.jpg", "one"), ("2.jpg", "two"), ("3.jpg", "three"), ("cat/1.jpg", "a cat")]
    assert ["boxes.csv" in why for why in found.left_out["caption files that are not read"]] == [True]
    found = catalogue_of(configure(tmp_path, source=source | {"split": "b"}, **keys), remember=False).source
    assert pairs(found) == [("2.jpg", "two")]


@pytest.mark.parametrize(
    "columns",
    [
        {"file_name": ["7.jpg", "8.jpg"], "text": ["a dog", "a cat"], "width": [1, 2]},
        {"image_id": [7, 8], "captions": [["a dog"], ["a cat"]]},
        {"id": [7.0, 8.0], "caption": ["a dog", "a cat"], "jpg": [b"\xff", b"\xff"]},
        {"image": [{"bytes": b"\xff", "path": f"{n}.jpg"} for n in (7, 8)], "text": ["a dog", "a cat"]},
    ],
)
@pytest.mark.parametrize("captions", ["source", "source/metadata.parquet"])
def test_parquet_captions_are_read(tmp_path, columns, captions):
    write_table(pyarrow.table(columns), put(tmp_path / "source", ["7.jpg", "8.jpg"]) / "metadata.parquet")
    plan = configure(tmp_path, source={"media": "source", "captions": captions}, target={"media": "source"})
    source = catalogue_of(plan).source
    assert (pairs(source), source.left_out) == ([("7.jpg", "a dog"), ("8.jpg", "a cat")], {})


def test_a_parquet_file_that_was_cut_short_says_so(tmp_path):
    write_table(pyarrow.table({"file_name": ["7.jpg"], "text": ["a dog"]}), path := tmp_path / "c.parquet")
    path.write_bytes(path.read_bytes()[:-20])
    put(tmp_path, ["target/7.jpg"])
    with pytest.raises(UserError, match="Parquet file is damaged"):
        catalogue_of(configure(tmp_path, source={"media": "target", "captions": "c.parquet"}), remember=False)


def test_when_almost_nothing_pairs_on_either_side_an_id_is_shown_beside_a_file(tmp_path):
    files = ["0.jpg", *(f"photo{number}_small.jpg" for number in range(1, 20))]
    captions = ["0.jpg,a dog", *(f"photo{number}.jpg,a cat" for number in range(1, 20))]
    with pytest.raises(UserError, match=r"only 1 of its 20 ids.*`photo1\.jpg`.*`photo1_small\.jpg`"):
        source_of(tmp_path, files, "\n".join(captions))
    assert ids(source_of(tmp_path, files, "\n".join(captions), split=["0.jpg"])) == ["0.jpg"]
    assert ids(source_of(tmp_path, files, captions[0])) == ["0.jpg"]
