import os
import shutil
from pathlib import Path

import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.collections.folder import Availability
from acp_retrieval.pipeline.commands.clean import free, unused
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.search.pointer import open_index
from tests.image_text import write_image_text_model
from tests.pipeline.catalogue.folders import catalogue_of, configure, ids, put, video
from tests.projects import Project, shape


def target(folder, media="target", **keys):
    return catalogue_of(configure(folder, target={"media": media}, **keys), remember=True).target


def offline(domain):
    return [item.id for item in domain.items if item.availability(domain.collections) is Availability.OFFLINE]


@pytest.mark.parametrize("how", ["link", "linked file", "mount point", "mount that vanishes", "own folder"])
def test_the_items_of_an_unplugged_drive_stay_until_they_are_dropped(tmp_path, monkeypatch, how):
    inside, media = tmp_path / "target/drive", ["target", "drive"] if how == "own folder" else "target"
    drive = put(inside if "mount" in how else tmp_path / "drive", ["sub/2.jpg"])
    put(tmp_path, ["target/1.jpg"])
    if how == "link":
        inside.symlink_to(drive)
    elif how == "linked file":
        (inside := tmp_path / "target/2.jpg").symlink_to(drive / "sub/2.jpg")
    elif how == "mount that vanishes":
        monkeypatch.setattr(os.path, "ismount", lambda path: path == str(inside))
    before = target(tmp_path, media)
    drive.rename(tmp_path / "away")
    if how == "mount point":
        drive.mkdir()

    for _ in range(2):
        after = target(tmp_path, media)
        assert after.items == before.items
        assert ([name[-5:] for name in offline(after)], after.failures) == (["2.jpg"], [])
        assert str(drive if how == "own folder" else inside) in after.notes[0]

    for keys in ({"offline": "drop"}, {}):
        after = target(tmp_path, media, **keys)
        assert [name[-5:] for name in ids(after)] == ["1.jpg"]
        assert [name for name, _ in after.failures] == ["2.jpg"] * (how == "linked file")


def test_a_folder_that_was_never_there_is_a_mistake(tmp_path):
    put(tmp_path, ["target/1.jpg"])
    with pytest.raises(UserError, match="does not exist"):
        target(tmp_path, ["target", "mistyped"], offline="drop")


@pytest.mark.parametrize("media", ["target", ["target/kept", "target/inbox"]])
def test_deleting_a_folders_last_file_deletes_its_item(tmp_path, media):
    folder = put(tmp_path / "target", ["kept/1.jpg", "inbox/2.jpg"])
    target(tmp_path, media)
    (folder / "inbox/2.jpg").unlink()
    after = target(tmp_path, media)
    assert ids(after) == ["kept/1.jpg"]
    assert not any("offline" in note for note in after.notes)


@pytest.mark.parametrize("how", ["renamed", "copied and deleted", "with their folder"])
def test_files_that_were_moved_out_of_a_folder_leave_nothing_behind(tmp_path, how):
    folder = put(tmp_path / "target", ["inbox/1.jpg", "inbox/2.jpg"])
    contents = [item.content for item in target(tmp_path).items]
    if how == "with their folder":
        (folder / "inbox").rename(folder / "sorted")
        (folder / "inbox").mkdir()
    for path in list(folder.glob("inbox/*")):
        move = Path.rename if how == "renamed" else shutil.copyfile
        move(path, folder / f"beach {path.name}")
        path.unlink(missing_ok=True)
    after = target(tmp_path)
    assert ([item.content for item in after.items], after.notes) == (contents, [])


def test_an_offline_video_keeps_its_windows(tmp_path):
    video(tmp_path / "drive/long.mp4", 65)
    (put(tmp_path / "target", ["1.jpg"]) / "drive").symlink_to(tmp_path / "drive")
    windows = ids(target(tmp_path))[1:]
    (tmp_path / "drive").rename(tmp_path / "away")
    assert offline(target(tmp_path)) == windows
    assert len(windows) == 7


def test_deleting_or_moving_files_needs_no_answer(tmp_path):
    folder = put(tmp_path / "target", ["1.jpg", "2.jpg", "trip/3.jpg", "inbox/4.jpg"])
    target(tmp_path)
    (folder / "2.jpg").unlink()
    shutil.rmtree(folder / "trip")
    (folder / "inbox/4.jpg").rename(folder / "4.jpg")
    after = target(tmp_path)
    assert (ids(after), after.notes) == (
        ["1.jpg", "4.jpg"],
        [f"{folder}/trip has gone, so its files are left out: 1."],
    )
    assert target(tmp_path).notes == []


def test_clean_keeps_an_unplugged_drives_features_and_it_returns_for_nothing(tmp_path):
    for folder, colour in (("target", "red"), ("drive", "blue")):
        (tmp_path / folder).mkdir()
        shape(colour, "circle").save(tmp_path / folder / "1.png")
    write_image_text_model(tmp_path / "model")
    plan, project = configure(tmp_path, experts=[str(tmp_path / "model")], workdir="run"), Project(tmp_path)
    project.run()
    (tmp_path / "target/drive").symlink_to(tmp_path / "drive")
    project.run()

    (tmp_path / "drive").rename(tmp_path / "away")
    project.run(force=["target-features"])
    shutil.rmtree(plan.store / "fingerprints")
    project.run()
    assert offline(open_index(plan)) == ["drive/1.png"]
    project.run("workdir=other", "store=run/store", "offline=drop")
    project.run(force=["catalogue"])
    assert offline(open_index(plan)) == ["drive/1.png"]
    free(plan, Host(), unused(plan))

    (tmp_path / "away").rename(tmp_path / "drive")
    result = project.run()["target-features"]
    assert (result.computed, result.reused, offline(open_index(plan))) == (0, 2, [])
