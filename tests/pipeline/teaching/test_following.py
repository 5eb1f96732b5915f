"""Captions follow their pictures through what users do to their files, on the real stages."""

import random
import shutil
from dataclasses import dataclass
from itertools import count

import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.commands.clean import free, unused
from acp_retrieval.pipeline.commands.suggest import default_output, suggest
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.findings import check
from tests.pipeline.captions.page_file import index_again, save_caption, swap
from tests.pipeline.catalogue.folders import snapshot
from tests.projects import Project, shape

_colours = count(1)


def draw(path):
    """Write a picture that is unlike any other."""
    path.parent.mkdir(exist_ok=True)
    shape(f"#{next(_colours):06x}", "circle").save(path)


def wait_for_the_file_clock(path):
    path.touch()
    before = path.stat().st_ctime_ns
    while path.stat().st_ctime_ns == before:
        path.touch()


@dataclass(frozen=True)
class Album(Project):
    def __truediv__(self, name):
        return self.folder / "photos" / name

    def write(self, *rows):
        (self.folder / "own.csv").write_text("\n".join(["id,caption", *rows]))

    def index(self):
        return index_again(self.plan())


@pytest.fixture(scope="module")
def album_once(indexed_once, tmp_path_factory):
    album = Album(tmp_path_factory.mktemp("album"))
    (album / "").mkdir()
    for name in ("1.png", "2.png", "3.png", "2019/1.png", "2019/4.png"):
        draw(album / name)
    model = indexed_once.path.read_text().partition("target")[0]
    album.path.write_text(model + "target: {media: photos, captions: own.csv}\n")
    album.write()
    album.run()
    return album


@pytest.fixture
def album(album_once, tmp_path):
    return Album(shutil.copytree(album_once.folder, tmp_path / "album"))


@pytest.fixture(params=["typed", "typed and run", "written and run"])
def captioned(album, request):
    """`1.png` is a dog and `2019/4.png` a cat."""
    if request.param == "written and run":
        album.write("1.png,dog", "2019/4.png,cat")
    else:
        save_caption(album.plan(), "1.png", "dog")
        save_caption(album.plan(), "2019/4.png", "cat")
    if request.param != "typed":
        album.index()
    return album


def test_a_caption_follows_a_renamed_file_or_folder_past_its_namesakes(captioned):
    draw(captioned / "2020/1.png")
    (captioned / "1.png").rename(captioned / "rex.png")
    (captioned / "2019").rename(captioned / "old")
    assert captioned.index() == ({"dog": {"rex.png"}, "cat": {"old/4.png"}}, "")


def test_swapping_two_names_does_not_swap_the_captions(captioned):
    swap(captioned / "1.png", captioned / "2019/4.png")
    assert captioned.index() == ({"dog": {"2019/4.png"}, "cat": {"1.png"}}, "")


def test_a_picture_that_is_edited_in_place_keeps_its_caption_and_takes_it_along(captioned):
    draw(captioned / "1.png")
    assert captioned.index()[0]["dog"] == {"1.png"}
    (captioned / "1.png").rename(captioned / "rex.png")
    draw(captioned / "1.png")
    assert captioned.index()[0]["dog"] == {"rex.png"}


def test_a_copy_shares_the_caption_but_does_not_take_it_from_an_edited_picture(captioned):
    shutil.copy(captioned / "1.png", captioned / "copy.png")
    assert captioned.index()[0]["dog"] == {"1.png", "copy.png"}
    draw(captioned / "1.png")
    assert captioned.index()[0]["dog"] == {"1.png"}


def test_a_lost_caption_is_named_takes_no_other_picture_and_teaches_when_its_own_is_back(captioned):
    away = (captioned / "1.png").rename(captioned.folder / "away.png")
    (captioned / "2.png").rename(captioned / "1.png")
    for _ in range(2):
        found, warnings = captioned.index()
        assert list(found) == ["cat"] and "`1.png`" in warnings
        draw(captioned / "1.png")
    away.rename(captioned / "back.png")
    assert captioned.index() == ({"dog": {"back.png"}, "cat": {"2019/4.png"}}, "")


def test_captions_follow_after_cleaning_and_moving_the_project_without_its_workdir(captioned, tmp_path):
    captioned.index()
    free(captioned.plan(), Host(), unused(captioned.plan()))
    moved = Album(captioned.folder.rename(tmp_path / "moved"))
    shutil.rmtree(moved.workdir)
    swap(moved / "1.png", moved / "2.png")
    moved.run()
    assert moved.index()[0]["dog"] == {"2.png"}


def test_check_counts_moved_and_lost_captions_and_writes_nothing(captioned):
    (captioned / "1.png").unlink()
    (captioned / "2019").rename(captioned / "old")
    before = snapshot(captioned.folder)
    target = check(captioned.plan()).target
    assert target.samples == [{"id": "old/4.png", "caption": "cat"}]
    assert target.remarks["captions without a file"].examples == ["1.png"]
    assert snapshot(captioned.folder) == before


def test_a_caption_deleted_after_a_second_folder_is_added_teaches_no_more(album):
    save_caption(album.plan(), "1.png", "dog")
    draw(album.folder / "more/1.png")
    album.path.write_text(album.path.read_text().replace("media: photos", "media: [photos, more]"))
    assert album.index()[0] == {"dog": {"photos/1.png"}}
    assert save_caption(album.plan(), "photos/1.png", "", replaces="dog") == []
    assert album.index() == ({}, "")


def test_two_pictures_that_have_had_one_name_can_have_the_same_caption(album):
    save_caption(album.plan(), "1.png", "dog")
    swap(album / "1.png", album / "2.png")
    album.index()
    save_caption(album.plan(), "1.png", "dog")
    assert album.index()[0] == {"dog": {"1.png", "2.png"}}
    save_caption(album.plan(), "2.png", "", replaces="dog")
    assert album.index()[0] == {"dog": {"1.png"}}


@pytest.mark.parametrize("run_between", [True, False])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["2.png,dog", "1.png,cat"], {"dog": {"2.png"}, "cat": {"1.png"}}),
        (["1.png,hound", "2.png,cat"], {"hound": {"2.png"}, "cat": {"1.png"}}),
        (["3.png,dog", "2.png,cat"], {"dog": {"3.png"}, "cat": {"1.png"}}),
    ],
    ids=["ids corrected", "text edited", "given to another picture"],
)
def test_the_users_file_can_be_edited_after_a_swap(album, rows, expected, run_between):
    album.write("1.png,dog", "2.png,cat")
    album.index()
    swap(album / "1.png", album / "2.png")
    if run_between:
        album.index()
    album.write(*rows)
    assert album.index() == (expected, "")


@pytest.mark.parametrize(("written_first", "expected"), [(True, "2.png"), (False, "1.png")])
def test_a_row_that_no_run_has_seen_means_the_file_that_had_its_id_then(album, written_first, expected):
    def write():
        album.write("1.png,dog")

    def rename():
        swap(album / "1.png", album / "2.png")

    first, second = (write, rename) if written_first else (rename, write)
    first()
    wait_for_the_file_clock(album.folder / "tick")
    second()
    assert album.index()[0] == {"dog": {expected}}


def test_a_row_that_no_run_has_seen_is_not_taken_by_a_folder_that_is_given_its_folders_name(album):
    draw(album / "2020/4.png")
    album.index()
    album.write("2019/4.png,cat")
    wait_for_the_file_clock(album.folder / "tick")
    swap(album / "2019", album / "2020")
    assert album.index()[0] == {"cat": {"2020/4.png"}}


def test_suggestions_that_are_filled_in_after_a_swap_and_a_run_describe_the_pictures_suggested(album):
    sheet = album.folder / "own.csv"
    first, second = (each["id"] for each in suggest(album.plan(), Host(), 2, sheet))
    swap(album / first, album / second)
    album.index()
    album.write(f"{first},dog", f"{second},")
    assert album.index() == ({"dog": {second}}, "")


@pytest.mark.parametrize(
    "content",
    ["1.png,dog\nid,caption\nz.png,\n", "id,caption\n1.png;dog\n", "id,caption,caption_2\n1.png,,dog"],
)
def test_suggestions_never_overwrite_a_file_that_was_filled_in(album, content):
    sheet = default_output(album.plan())
    sheet.write_text(content)
    assert default_output(album.plan()) != sheet
    with pytest.raises(UserError, match="left as it is"):
        suggest(album.plan(), Host(), 1, sheet)
    assert sheet.read_text() == content


@pytest.mark.parametrize("seed", range(2))
def test_no_sequence_of_renames_swaps_edits_and_saves_loses_or_misplaces_a_caption(album, seed):
    rng, texts = random.Random(seed), (f"caption {number}" for number in count())
    names = [f"{folder}{number}.png" for folder in ("", "2019/") for number in range(1, 5)]
    pictures = [name for name in names if (album / name).exists()]  # where each picture is now
    shown, typed, written = list(pictures), {}, {}  # ids in the index; by picture, a text or an id and a text
    for _ in range(5):
        if pictures == shown:
            picture = rng.randrange(len(pictures))
            written[picture] = pictures[picture], next(texts)
            if rng.random() < 0.5:
                draw(album / pictures[picture])
            if (
                sum(name == pictures[picture] for name, _ in written.values()) > 1
            ):  # correct the stale ids too
                written = {each: (pictures[each], text) for each, (_, text) in written.items()}
                written[picture] = f"./{pictures[picture]}", written[picture][1]
            album.write(*map(",".join, written.values()))
            album.index()
        for _ in range(4):
            picture, name, action = rng.randrange(len(pictures)), rng.choice(names), rng.random()
            if action < 0.4:
                text = next(texts) if action < 0.3 else ""
                save_caption(album.plan(), shown[picture], text, replaces=typed.get(picture, ""))
                typed[picture] = text
            elif name not in pictures:
                (album / pictures[picture]).rename(album / name)
                pictures[picture] = name
            elif name != pictures[picture]:
                swap(album / pictures[picture], album / name)
                other = pictures.index(name)
                pictures[other], pictures[picture] = pictures[picture], name
        captions = [*typed.items(), *((picture, text) for picture, (_, text) in written.items())]
        assert album.index() == ({text: {pictures[picture]} for picture, text in captions if text}, "")
        shown = list(pictures)
