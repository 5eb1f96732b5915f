import csv
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.captions import typed
from acp_retrieval.pipeline.plan import load_plan
from tests.pipeline.captions.page_file import read_captions, save_caption


def plan_in(folder):
    (folder / "acp.yaml").write_text("target: {media: photos}")
    return load_plan(folder / "acp.yaml")


@pytest.fixture
def plan(tmp_path):
    return plan_in(tmp_path)


def cells(plan, delimiter=","):
    with plan.typed_captions.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


def test_a_caption_is_added_edited_and_deleted_in_a_plain_csv_beside_the_config(plan):
    assert read_captions(plan) == {}
    assert save_caption(plan, "a.jpg", " a dog,\nasleep ") == ["a dog, asleep"]
    save_caption(plan, "b.jpg", "a cat")
    assert save_caption(plan, "a.jpg", "a pup", replaces="a dog, asleep") == ["a pup"]
    assert save_caption(plan, "b.jpg", "", replaces="a cat") == []
    assert plan.typed_captions == plan.path.with_name("acp.captions.csv")
    assert cells(plan)[1:] == [["a.jpg", "a pup"]]


def test_a_second_tab_overwrites_nothing_that_it_did_not_show(plan):
    save_caption(plan, "a.jpg", "a dog")
    save_caption(plan, "a.jpg", "a brown dog", replaces="a dog")
    assert save_caption(plan, "a.jpg", "a dog on grass", replaces="a dog") == [
        "a brown dog",
        "a dog on grass",
    ]


def test_captions_saved_at_the_same_time_are_all_kept(plan):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: save_caption(plan, f"{number}.jpg", "a dog"), range(12)))
    assert len(cells(plan)) == 13


def test_a_spreadsheet_that_saves_an_older_copy_loses_neither_its_edits_nor_the_pages(plan):
    save_caption(plan, "a.jpg", "a dog")
    save_caption(plan, "b.jpg", "a mistake")
    opened = cells(plan)
    save_caption(plan, "c.jpg", "typed meanwhile")
    edited = [[*opened[0], "note"], ["a.jpg", "a dog; edited", "", "keep"], ["d.jpg", "added", "", ""]]
    with plan.typed_captions.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows(edited)
    expected = {"a.jpg": ["a dog; edited"], "d.jpg": ["added"], "c.jpg": ["typed meanwhile"]}
    assert read_captions(plan) == expected
    save_caption(plan, "e.jpg", "later")
    assert read_captions(plan) == expected | {"e.jpg": ["later"]}
    assert ["a.jpg", "a dog; edited", "keep"] in cells(plan, ";")


def test_what_the_user_deletes_stays_deleted(plan):
    save_caption(plan, "a.jpg", "a dog")
    save_caption(plan, "b.jpg", "a cat")
    plan.typed_captions.write_bytes(plan.typed_captions.read_bytes().replace(b"b.jpg,a cat", b""))
    assert read_captions(plan) == {"a.jpg": ["a dog"]}
    plan.typed_captions.unlink()
    save_caption(plan, "c.jpg", "a cow")
    assert read_captions(plan) == {"c.jpg": ["a cow"]}


def test_a_comma_typed_in_an_editor_is_part_of_the_caption(plan):
    save_caption(plan, "a.jpg", "a dog")
    with plan.typed_captions.open("a") as file:
        file.write("b.jpg,a cat, black, asleep")
    save_caption(plan, "c.jpg", "a cow")
    assert read_captions(plan)["b.jpg"] == ["a cat, black, asleep"]


def test_a_crash_during_a_save_loses_nothing(plan, monkeypatch):
    save_caption(plan, "a.jpg", "a dog")
    with plan.typed_log.open("ab") as log:
        log.write(b'\n[2,"cut sh')
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(typed, "_replace", lambda *_: 1 / 0)
        save_caption(plan, "b.jpg", "a cat")
    assert read_captions(plan) == {"a.jpg": ["a dog"], "b.jpg": ["a cat"]}


@pytest.mark.parametrize(
    ("content", "cause"), [(b"id,caption\na.jpg,caf\xe9", "UTF-8"), (b"a.jpg,x", "header")]
)
def test_a_file_that_cannot_be_read_is_not_overwritten(plan, content, cause):
    plan.typed_captions.write_bytes(content)
    with pytest.raises(UserError, match=cause):
        save_caption(plan, "b.jpg", "a cat")
    assert plan.typed_captions.read_bytes() == content


@given(st.text("=+-@'\",; aé<`#", min_size=1, max_size=8).map(str.strip).filter(bool))
def test_any_text_reads_back_unchanged_and_no_cell_is_a_formula(tmp_path_factory, text):
    plan = plan_in(tmp_path_factory.mktemp("typed"))
    save_caption(plan, f"{text}.jpg", text)
    save_caption(plan, "other.jpg", "a dog")
    assert read_captions(plan) == {f"{text}.jpg": [text], "other.jpg": ["a dog"]}
    assert not any(cell.startswith(tuple("=+-@")) for row in cells(plan) for cell in row)


@pytest.mark.parametrize("above", [2, 60])
def test_sorting_the_header_in_among_the_rows_loses_none_of_them(plan, above):
    expected = {f"{name}{number:02}.jpg": ["a dog"] for number in range(above) for name in "az"}
    plan.typed_captions.write_text("id,caption\n" + "".join(f"{name},a dog\n" for name in expected))
    save_caption(plan, "b.jpg", "a cat")
    plan.typed_captions.write_text("".join(",".join(row) + "\n" for row in sorted(cells(plan))))
    assert read_captions(plan) == expected | {"b.jpg": ["a cat"]}
    save_caption(plan, "c.jpg", "a cow")
    assert read_captions(plan) == expected | {"b.jpg": ["a cat"], "c.jpg": ["a cow"]}


def test_a_title_and_a_note_survive_a_save_and_a_deletion(plan):
    plan.typed_captions.write_text("Our photos, 2024\nid,caption,note\na.jpg,a dog,ask Ann\n")
    save_caption(plan, "b.jpg", "a cat")
    assert read_captions(plan) == {"a.jpg": ["a dog"], "b.jpg": ["a cat"]}
    sheet = typed.read_typed(plan)
    typed.write_change(plan, sheet, "a.jpg", "", replaces="a dog")
    assert cells(plan)[0] == ["Our photos", " 2024"]
    assert cells(plan)[2] == ["a.jpg", "", "ask Ann"]


def test_an_editor_that_opened_a_plain_header_loses_nothing_however_often_it_saves(plan):
    opened = "id,caption\na.jpg,a dog\n"
    plan.typed_captions.write_text(opened + "b.jpg,a mistake\n")
    expected = {"a.jpg": ["a dog"]}
    for name in ("c.jpg", "d.jpg"):
        save_caption(plan, name, "typed meanwhile")
        plan.typed_captions.write_text(opened)
        expected[name] = ["typed meanwhile"]
        assert read_captions(plan) == expected


@pytest.mark.parametrize("start", ["", "id,caption\n"])
def test_a_row_that_is_deleted_along_with_the_revision_stays_deleted(plan, start):
    plan.typed_captions.write_text(start)
    save_caption(plan, "a.jpg", "a mistake")
    save_caption(plan, "b.jpg", "a cat")
    plan.typed_captions.write_text("id,caption\nb.jpg,a cat\n")
    save_caption(plan, "c.jpg", "a cow")
    assert read_captions(plan) == {"b.jpg": ["a cat"], "c.jpg": ["a cow"]}


@pytest.mark.parametrize(
    ("log", "content"),
    [
        (".acp.captions.csv.log", '[1,"a.jpg","a dog","",null,3,"more"]'),
        (".acp.captions.csv.anchors", '{"format_version": 2}'),
    ],
)
def test_a_log_or_anchors_of_a_newer_format_are_refused_and_left_alone(plan, log, content):
    plan.path.with_name(log).write_text(content)
    with pytest.raises(UserError, match="newer acp-retrieval"):
        save_caption(plan, "b.jpg", "a cat")
    assert plan.path.with_name(log).read_text() == content
