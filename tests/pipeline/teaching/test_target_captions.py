import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.plan import load_plan
from acp_retrieval.pipeline.teaching import remember_captions, save_caption, target_captions

ITEMS = [
    Item("=a.jpg", "=a.jpg", "1", False),
    Item("b.jpg", "b.jpg", "2", False),
    Item("copy of b.jpg", "copy of b.jpg", "2", False),
    *(Item(f"v.mp4#t={at},{at + 10}", "v.mp4", "3", True, at, at + 10) for at in (0, 10, 20)),
]


def plan_with(folder, **files):
    for name, content in files.items():
        (folder / name).write_text(content)
    (folder / "acp.yaml").write_text(f"target: {{media: photos, captions: [{', '.join(files)}]}}")
    return load_plan(folder / "acp.yaml")


def described(plan):
    captions = target_captions(plan, ITEMS)
    return dict(zip(captions.texts, captions.rows, strict=True))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("\ufeffid,caption\r\n=a.jpg,\r\nb.jpg,\r\n", {}),
        ("id,caption\n", {}),
        ("\ufeffid;caption\r\n'=a.jpg;'-5, and snow\r\nb.jpg;\r\n;\r\n", {"-5, and snow": [0]}),
        ('{"b": ["a dog"]}', {"a dog": [1, 2]}),
        ('id,caption\nv.mp4,all of it\n"v.mp4#t=10,20",a window', {"all of it": [3, 4, 5], "a window": [4]}),
        ("video,start,end,text\nv,9,25,long\nv,12,13,short\nv,50,60,outside", {"long": [4, 5], "short": [4]}),
    ],
)
def test_captions_in_any_layout_find_their_items_copies_and_moments(tmp_path, content, expected):
    assert described(plan_with(tmp_path, mine=content)) == expected


def test_typed_captions_join_those_of_the_config_and_outlive_their_files(tmp_path):
    plan = plan_with(tmp_path, one="id,caption\nb.jpg,a dog", two="id,caption\nb.jpg,a dog\nb.jpg,a pup")
    save_caption(plan, ITEMS, "gone.jpg", "9", "lost")
    assert target_captions(plan, ITEMS).left_out == {"captions without a file": ["gone.jpg"]}
    save_caption(plan, ITEMS, "=a.jpg", "1", "=typed")
    assert target_captions(plan, ITEMS).texts == ["=typed", "a dog", "a pup"]


def test_a_file_for_another_collection_is_refused(tmp_path):
    with pytest.raises(UserError, match="no caption matches a file"):
        described(plan_with(tmp_path, mine="id,caption\nother.jpg,a dog"))


def test_a_second_caption_column_in_the_pages_file_teaches_and_is_edited_in_place(tmp_path):
    plan = plan_with(tmp_path)
    plan.typed_captions.write_text("id,caption,revision 0,caption_2\nb.jpg,a dog,,a pup\n")
    assert described(plan) == {"a dog": [1, 2], "a pup": [1, 2]}
    assert save_caption(plan, ITEMS, "copy of b.jpg", "2", "a hound", replaces="a pup") == [
        "a dog",
        "a hound",
    ]
    assert "b.jpg,a dog,a hound" in plan.typed_captions.read_text()


def test_a_name_that_starts_with_a_space_keeps_its_own_captions(tmp_path):
    items = [Item(name, name, name, False) for name in (" a.jpg", "a.jpg", "b.jpg")]
    plan = plan_with(tmp_path, mine='id,caption\n a.jpg,"own, spaced"\na.jpg,own\n b.jpg,padded')
    for name, text in ((" a.jpg", "typed, spaced"), ("a.jpg", "typed")):
        save_caption(plan, items, name, name, text)
    captions = target_captions(plan, items)
    assert captions.texts == ["own, spaced", "typed, spaced", "own", "typed", "padded"]
    assert captions.rows == [[0], [0], [1], [1], [2]]


def test_windows_and_timed_captions_follow_a_renamed_video(tmp_path):
    plan = plan_with(tmp_path, mine="video,start,end,text\nv,21,29,timed")
    for window in ("0,10", "10,20"):
        save_caption(plan, ITEMS, f"v.mp4#t={window}", "3", "typed")
    remember_captions(plan, ITEMS)
    renamed = [item._replace(id=f"w{item.id[1:]}", file="w.mp4") for item in ITEMS[3:]]
    assert sorted(target_captions(plan, renamed).rows) == [[0], [1], [2]]
    assert save_caption(plan, renamed, "w.mp4#t=0,10", "3", "", replaces="typed") == []
    assert sorted(target_captions(plan, renamed).rows) == [[1], [2]]


@pytest.mark.parametrize("typed", [True, False])
def test_a_raw_files_caption_goes_to_the_jpeg_that_is_exported_beside_it_and_to_its_copy(tmp_path, typed):
    raw = Item("x/1.dng", "x/1.dng", "raw", False)
    plan = plan_with(tmp_path, mine="id,caption\n" + ("" if typed else "x/1.dng,a dog"))
    if typed:
        save_caption(plan, [raw], raw.id, raw.content, "a dog")
    remember_captions(plan, [raw])
    copy = Item("copy.jpg", "copy.jpg", "jpeg", False)
    pair = Item("x/1.jpg", "x/1.jpg", "jpeg", False, companions="1.dng", companion_contents="raw")
    assert target_captions(plan, [copy, pair]).rows == [[0, 1]]
    remember_captions(plan, [copy, pair])
    assert target_captions(plan, [copy]).rows == [[0]]


def test_a_caption_of_supplied_features_waits_for_its_id_and_takes_no_namesake(tmp_path):
    items = [Item(name, "", name, False) for name in ("v1", "old/v1", "older/v1")]
    plan = plan_with(tmp_path, mine="id,caption\nv1,a dog")
    remember_captions(plan, items)
    remember_captions(plan, items[1:])
    without = target_captions(plan, items[1:])
    assert without.texts == [] and "`v1`" in without.warnings[0]
    assert target_captions(plan, items).rows == [[0]]


def test_a_new_id_that_fits_two_files_is_refused_with_both(tmp_path):
    items = [Item(name, name, name, False) for name in ("a/1.jpg", "b/1.jpg")]
    with pytest.raises(UserError, match=r"a/1\.jpg, b/1\.jpg"):
        target_captions(plan_with(tmp_path, mine="id,caption\n1.jpg,a dog"), items)


def test_a_caption_keeps_its_picture_when_its_own_file_is_renamed(tmp_path):
    remember_captions(plan_with(tmp_path, mine="id,caption\nb.jpg,a dog"), ITEMS)
    moved = [ITEMS[0]._replace(id="b.jpg"), ITEMS[1]._replace(id="c.jpg")]
    assert target_captions(plan_with(tmp_path, other="id,caption\nb.jpg,a dog"), moved).rows == [[1]]


def test_ids_that_are_corrected_after_renumbering_keep_one_text_on_all_its_pictures(tmp_path):
    def numbered(first):
        rows = "".join(f"{first + at}.jpg,a dog\n" for at in range(3))
        items = [Item(f"{first + at}.jpg", "", str(at), False) for at in range(3)]
        return plan_with(tmp_path, mine=f"id,caption\n{rows}"), items

    remember_captions(*numbered(1))
    assert target_captions(*numbered(2)).rows == [[0], [1], [2]]


def test_text_pasted_into_the_pages_file_is_cleaned_as_in_any_caption_file(tmp_path):
    plan = plan_with(tmp_path)
    plan.typed_captions.write_text("id,caption\nb.jpg,a\xa0dog\0\n", encoding="utf-8")
    assert described(plan) == {"a dog": [1, 2]}


def test_damaged_anchors_are_named_with_the_way_out(tmp_path):
    plan = plan_with(tmp_path, mine="id,caption\nb.jpg,a dog")
    (tmp_path / ".acp.captions.csv.anchors").write_text('{"format_version": 1, "fi')
    with pytest.raises(UserError, match=r"anchors is damaged.*delete it"):
        target_captions(plan, ITEMS)
