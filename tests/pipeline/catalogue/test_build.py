import json
from itertools import pairwise

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.catalogue.domain import MAX_WINDOWS, windows
from acp_retrieval.pipeline.catalogue.items import part_id, split_id
from acp_retrieval.pipeline.plan import load_plan
from tests.pipeline.catalogue.folders import (
    catalogue_of,
    configure,
    ids,
    pairs,
    put,
    snapshot,
    source_of,
    video,
)

FILES = ["1.jpg", "2.jpg", "3.jpg"]
KARPATHY = json.dumps(
    {
        "images": [
            {"filename": name, "split": split, "sentences": [{"raw": f"about {name}"}]}
            for name, split in zip(FILES, ["train", "restval", "test"], strict=True)
        ]
    }
)


def test_what_has_no_partner_is_left_out_and_counted(tmp_path):
    captions = "image,caption\n2,two\n1.jpg,one\ngone.jpg,a\ngone.jpg,b\n3.jpg,\n2.jpg,deux\nempty.jpg,c\n"
    put(tmp_path, {"source/empty.jpg": ""})
    source = source_of(tmp_path, FILES, captions)
    assert pairs(source) == [("1.jpg", "one"), ("2.jpg", "two"), ("2.jpg", "deux")]
    assert source.left_out == {
        "captions without a file": ["gone.jpg", "gone.jpg"],
        "empty captions": ["3.jpg"],
        "files without a caption": ["3.jpg"],
        "captions of failed files": ["empty.jpg"],
    }


@pytest.mark.parametrize(
    "captions",
    [
        {"cat/1.txt": "a cat\n\na pet\n", "dog/1.jpg.txt": "\ufeffa dog", "README.txt": "not a caption"},
        {"metadata.csv": "file_name,text\ncat/1.jpg,a cat\ncat/1.jpg,a pet\ndog/1.jpg,a dog\n"},
        {
            "cat/metadata.csv": "1.jpg,a cat\n1.jpg,a pet",
            "dog/metadata.jsonl": '{"file_name":"1.jpg","text":"a dog"}',
        },
    ],
)
def test_captions_are_found_in_the_media_folder_by_default(tmp_path, captions):
    put(put(tmp_path / "target", ["cat/1.jpg", "dog/1.jpg"]), captions)
    source = catalogue_of(configure(tmp_path, source={"media": "target"})).source
    assert pairs(source) == [("cat/1.jpg", "a cat"), ("cat/1.jpg", "a pet"), ("dog/1.jpg", "a dog")]
    assert not source.left_out


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("train", ["1.jpg"]),
        ({"name": ["Train", "restval"]}, ["1.jpg", "2.jpg"]),
        (["3", "1.jpg"], ["1.jpg", "3.jpg"]),
        ("ids.csv", ["2.jpg", "3.jpg"]),
        ({"file": "splits.json", "name": "val"}, ["2.jpg"]),
        ({"file": "folds.csv", "name": "b", "split_column": "fold"}, ["3.jpg"]),
    ],
)
def test_a_split_selects_the_source_and_its_other_captions_are_no_orphans(tmp_path, split, expected):
    lists = {"ids.csv": "video_id\n2\n3\n", "splits.json": '{"train": [1], "val": [2]}'}
    put(tmp_path, lists | {"folds.csv": "image,fold\n1,a\n3,b"})
    source = source_of(tmp_path, FILES, KARPATHY, split=split)
    assert pairs(source) == [(name, f"about {name}") for name in expected]
    assert not {"captions without a file", "files without a caption"} & source.left_out.keys()


def test_one_folder_splits_into_source_and_target(tmp_path):
    videos = [{"video_id": name[0], "split": "test" if name == "3.jpg" else "train"} for name in FILES]
    info = {"videos": videos, "sentences": [{"video_id": name[0], "caption": "a thing"} for name in FILES]}
    put(put(tmp_path, {"info.json": json.dumps(info)}) / "all", FILES)
    config = configure(
        tmp_path,
        source={"media": "all", "captions": "info.json", "split": "train"},
        target={"media": "all", "split": {"file": "info.json", "name": "test"}},
    )
    catalogue = catalogue_of(config)
    assert (ids(catalogue.source), ids(catalogue.target)) == (["1.jpg", "2.jpg"], ["3.jpg"])
    assert catalogue.target.captions == []


@pytest.mark.parametrize(
    ("seconds", "long", "short"),
    [
        (None, [f"#t={start},{min(start + 10, 65)}" for start in range(0, 65, 10)], [""]),
        (40, ["#t=0,40", "#t=40,65"], ["#t=0,40", "#t=40,60"]),
        (60, ["#t=0,60", "#t=60,65"], [""]),
        ("off", [""], [""]),
    ],
)
def test_target_videos_over_a_minute_or_over_the_given_window_are_cut(tmp_path, seconds, long, short):
    video(tmp_path / "target/long.mp4", 65)
    video(tmp_path / "target/short.mp4", 60)
    config = configure(tmp_path, target={"media": "target", "window_seconds": seconds})
    target = catalogue_of(config).target
    assert ids(target) == [f"long.mp4{times}" for times in long] + [f"short.mp4{times}" for times in short]
    for item in target.items:
        assert split_id(item.id) == (item.file, None if item.start is None else (item.start, item.end))


@given(st.floats(0.01, 4000), st.floats(0.1, 100))
def test_windows_cover_a_video_exactly_and_none_is_a_sliver(duration, length):
    spans = windows(duration, length)
    if not spans:
        assert duration <= length * 1.25 + 1e-6
        return
    assert (spans[0][0], spans[-1][1]) == (0, round(duration, 3))
    assert all(one[1] == two[0] for one, two in pairwise(spans))
    assert all(0.02 < end - start < length * 1.25 + 0.01 for start, end in spans)
    assert split_id(part_id("a#b.mp4", *spans[-1])) == ("a#b.mp4", spans[-1])


def test_an_absurd_length_in_a_header_makes_a_bounded_number_of_windows():
    assert len(windows(1e15, None)) == MAX_WINDOWS + 1


def test_a_gif_is_a_video_only_if_it_moves(tmp_path):
    red, blue = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    folder = put(tmp_path / "target", ["photo.jpg"])
    red.save(folder / "still.gif")
    red.save(folder / "moving.gif", save_all=True, append_images=[blue], duration=100)
    items = catalogue_of(configure(tmp_path)).target.items
    assert {item.id: item.video for item in items} == {
        "moving.gif": True,
        "photo.jpg": False,
        "still.gif": False,
    }


def test_each_timed_segment_is_a_source_item(tmp_path):
    video(tmp_path / "source/v.mp4", 8)
    times = [[4, 8.2], [0, 2.5], [0, 2.5], [9, 12], [3, 1]]
    timed = {
        "v": {"timestamps": times, "sentences": list("abcde")},
        "p": {"timestamps": [[0, 1]], "sentences": ["f"]},
    }
    source = source_of(tmp_path, ["p.jpg"], json.dumps(timed))
    assert pairs(source) == [
        ("p.jpg", "f"),
        ("v.mp4#t=0,2.5", "b"),
        ("v.mp4#t=0,2.5", "c"),
        ("v.mp4#t=4,8.2", "a"),
    ]
    assert [(item.start, item.end) for item in source.items] == [(None, None), (0, 2.5), (4, 8.2)]
    assert source.left_out == {"captions whose times lie outside their video": ["v.mp4"] * 2}


def test_times_that_refer_to_an_uncut_original_are_a_mistake_with_a_way_out(tmp_path):
    video(tmp_path / "source/v.mp4", 2)
    captions = "video,start,end,caption\nv,400,402,a dog\n"
    with pytest.raises(UserError, match=r"source\.timed: false"):
        source_of(tmp_path, [], captions)
    assert ids(source_of(tmp_path, [], captions, timed=False)) == ["v.mp4"]


SOURCE = {"media": "source", "captions": "captions.json"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"target": {"media": "targte"}}, "`target.media`.*targte does not exist. Did you mean 'target'"),
        ({"target": {"media": "target/1.jpg"}}, "`target.media`.*is a file"),
        ({"target": {"media": "papers"}}, "`target.media`.*no images or videos.*a.pdf"),
        ({"target": {"media": "blank"}}, "Nothing in the target.*1.jpg: the file is empty"),
        ({"target": {"media": "target", "split": ["9"]}}, "`target.split` selects nothing"),
        ({"source": SOURCE | {"captions": "no.csv"}}, "`source.captions`.*no.csv does not exist"),
        ({"source": SOURCE | {"captions": "other.csv"}}, "other.csv: no caption matches.*x.jpg.*1.jpg"),
        ({"source": SOURCE | {"captions": "other.csv", "split": "train"}}, "names no splits"),
        ({"source": SOURCE | {"split": "trian"}}, "no split `trian`.*Did you mean 'train'"),
        ({"source": {"media": "source"}}, "holds no captions.*`source.captions`"),
        ({"experts": ["resnet5o"], "preset": "compact"}, "resnet5o.*Did you mean 'resnet50'"),
        ({"weights": {"siglp": "captions.json"}}, "`weights.siglp`.*Did you mean 'siglip'"),
        ({"train": {"visual_keels": 3}}, "`train.visual_keels` asks for 3 keels.*only 2 distinct"),
        ({"train": {"text_keels": 4}}, "`train.text_keels` asks for 4 keels.*only 3 distinct"),
    ],
)
def test_a_mistake_names_its_cause_and_stores_nothing(tmp_path, keys, message):
    put(tmp_path / "source", FILES)
    put(
        tmp_path,
        {"captions.json": KARPATHY, "other.csv": "image,caption\nx.jpg,a dog\n", "papers/a.pdf": "x"},
    )
    put(
        tmp_path, {"target/1.jpg": "same", "target/2.jpg": "same", "target/3.jpg": "other", "blank/1.jpg": ""}
    )
    put(tmp_path, {"acp.yaml": yaml.safe_dump({"target": {"media": "target"}, "source": SOURCE} | keys)})
    before = snapshot(tmp_path)
    with pytest.raises(UserError, match=message):
        catalogue_of(load_plan(tmp_path / "acp.yaml"), remember=True)
    assert snapshot(tmp_path) == before


def test_the_catalogue_does_not_depend_on_anything_under_evaluation(tmp_path):
    put(tmp_path / "target", FILES)
    evaluated = configure(tmp_path, evaluation={"captions": "missing.csv", "split": ["1"]})
    assert catalogue_of(evaluated) == catalogue_of(configure(tmp_path))
