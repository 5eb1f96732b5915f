"""The captions in `format-2/`, written with a log of format 1 and no anchors, open and follow their files."""

import shutil
from pathlib import Path

import pytest

from acp_retrieval.pipeline.search.pointer import open_index
from acp_retrieval.pipeline.teaching import target_captions
from tests.pipeline.captions.page_file import index_again, read_captions, save_caption, swap
from tests.projects import Project

TYPED = {"2019/orange.png": ["Ottilie's tent"], "blue.png": ["Bluebell"]}


@pytest.fixture
def released(tmp_path):
    return Project(shutil.copytree(Path(__file__).with_name("format-2"), tmp_path / "project"))


def test_they_are_the_captions_that_its_index_was_taught(released):
    index = open_index(released.plan())
    captions = target_captions(released.plan(), index.items)
    assert read_captions(released.plan()) == TYPED
    assert (captions.fingerprint, captions.warnings) == (index.teaching.captions, [])


def test_its_log_restores_what_an_older_copy_of_the_file_lacks_and_takes_new_changes(released):
    plan = released.plan()
    plan.typed_captions.write_text("id,caption,revision 1\n2019/orange.png,a tent\n")
    assert read_captions(plan) == TYPED
    save_caption(plan, "blue.png", "Harebell", replaces="Bluebell")
    assert read_captions(plan) == TYPED | {"blue.png": ["Harebell"]}


def test_they_follow_files_that_are_renamed_before_any_run(released):
    plan, target = released.plan(), released.folder / "target"
    swap(target / "black.png", target / "blue.png")
    (target / "2019").rename(target / "2018")
    save_caption(plan, "clip.mp4", "a film")
    assert index_again(plan) == (
        {
            "Ottilie's tent": {"2018/orange.png"},
            "Bluebell": {"black.png"},
            "Nero the black ball": {"blue.png"},
            "a film": {"clip.mp4"},
        },
        "",
    )


def test_one_whose_picture_had_already_gone_is_named_and_takes_no_namesake(released):
    plan = released.plan()
    with plan.typed_log.open("a") as log:
        log.write('\n[6,"orange.png","another tent",""]')
    found, warnings = index_again(plan)
    assert "another tent" not in found
    assert "`orange.png`" in warnings
