import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.catalogue.evaluation_set import read_evaluation_set
from acp_retrieval.pipeline.findings import check
from acp_retrieval.pipeline.plan import load_plan
from tests.pipeline.catalogue.folders import catalogue_of, configure, ids, pairs, put

FILES = ["a/1.jpg", "a/sub/2.jpg", "a/.hidden/3.jpg", "b/1.jpg", "old/b/1.jpg"]


@pytest.mark.parametrize(
    ("media", "expected"),
    [
        (["a"], ["1.jpg", "sub/2.jpg"]),
        (["b", "a"], ["a/1.jpg", "a/sub/2.jpg", "b/1.jpg"]),
        (["a", "./a", "link", "a/sub"], ["1.jpg", "sub/2.jpg"]),
        (["a/sub", "a/.hidden", "a"], [".hidden/3.jpg", "a/1.jpg", "a/sub/2.jpg"]),
        (["b", "old/b"], ["old-b/1.jpg", "work-b/1.jpg"]),
        (["holder", "b"], ["b/1.jpg"]),
    ],
)
def test_each_file_of_several_folders_is_one_item_with_its_own_id(tmp_path, media, expected):
    work = put(tmp_path / "work", FILES)
    (work / "link").symlink_to("a")
    (work / "holder").mkdir()
    (work / "holder/to b").symlink_to("../b")
    target = catalogue_of(configure(work, target={"media": media})).target
    assert ids(target) == expected
    assert all(
        item.path(target.collections).read_text() == ascii(item.path(target.collections))
        for item in target.items
    )


def test_adding_or_moving_a_folder_finds_only_what_is_new(tmp_path):
    def new(*media):
        return catalogue_of(configure(tmp_path, target={"media": list(media)}), remember=True).hashed

    put(tmp_path, FILES)
    assert (new("a"), new("a", "b")) == (2, 1)
    (tmp_path / "b").rename(tmp_path / "c")
    assert new("a", "c") == 0
    with pytest.raises(UserError, match="typo does not exist"):
        new("a", "typo")


def test_each_source_section_captions_its_own_folder(tmp_path):
    texts = {"a.csv": "1.jpg,one\n", "more.csv": "1.jpg,uno\n2.jpg,due\n", "b/1.txt": "eins"}
    put(put(tmp_path, FILES), texts | {"queries.csv": "b/1,a query\n2.jpg,another\n"})
    plan = configure(
        tmp_path,
        source=[
            {"media": "b"},
            {"media": "a", "captions": "a.csv"},
            {"media": "a", "captions": "more.csv", "split": ["2"]},
        ],
        target={"media": ["a", "b"]},
        evaluation={"captions": "queries.csv"},
    )
    found = catalogue_of(plan)
    assert pairs(found.source) == [("a/1.jpg", "one"), ("a/sub/2.jpg", "due"), ("b/1.jpg", "eins")]
    assert read_evaluation_set(plan, found.target.items).names == ["a/sub/2.jpg", "b/1.jpg"]
    assert check(plan).target.images == 3
    assert {tmp_path / "a.csv", tmp_path / "more.csv"} <= set(plan.inputs())


def test_a_section_in_a_list_goes_by_its_number(tmp_path):
    path = tmp_path / "acp.yaml"
    path.write_text("target: {media: t}\nsource:\n  - media: a\n    captoins: x\n  - media: b\n")
    with pytest.raises(
        UserError, match=r"line 4: unknown key `source\.1\.captoins`. Did you mean 'captions'"
    ):
        load_plan(path)
    path.write_text(path.read_text().replace("captoins", "captions"))
    plan = load_plan(path, ["source.2.captions=y"])
    assert [section.captions.captions.name for section in plan.source.sections] == ["x", "y"]
    assert plan.settings["target"]["media"] == tmp_path / "t"
    with pytest.raises(UserError, match="Say which section"):
        load_plan(path, ["source.captions=y"])
