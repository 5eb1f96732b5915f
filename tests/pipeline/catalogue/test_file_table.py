import errno
import os
import sqlite3
import time
from contextlib import closing
from datetime import datetime

import pytest
from PIL import Image

from acp_retrieval.errors import UserError
from acp_retrieval.features.decoding import pool as prober
from acp_retrieval.features.files import MediaFile, file_digest
from acp_retrieval.pipeline.catalogue import file_table, scanner
from acp_retrieval.pipeline.catalogue.file_table import FILE_TABLE, PROBES, FileTable
from acp_retrieval.pipeline.collections import folder as folders
from acp_retrieval.pipeline.collections import stamps
from acp_retrieval.pipeline.commands.clean import free, unused
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.findings import check
from tests.pipeline.catalogue.folders import catalogue_of, configure, ids, put, video


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that are hashed and probed. Files count as settled as soon as they are made."""
    log = {"hashed": [], "probed": []}
    describe, probe = scanner._describe, prober.probe

    def describing(file, name, status, content, skim):
        log["hashed"] += [] if content or (skim and status.st_size > scanner.BLOCK_BYTES) else [name]
        return describe(file, name, status, content, skim)

    def probing(files):
        log["probed"] += [file.name for file in files]
        return probe(files)

    monkeypatch.setattr(scanner, "_describe", describing)
    monkeypatch.setattr(prober, "probe", probing)
    monkeypatch.setattr(stamps, "SETTLED_NANOSECONDS", 0)
    return log


@pytest.fixture
def config(tmp_path):
    put(tmp_path / "target", ["1.jpg", "2.jpg", "bad.mp4"])
    video(tmp_path / "target/v.mp4", 3)
    return configure(tmp_path)


def rebuilt(config, opened):
    opened["hashed"].clear()
    opened["probed"].clear()
    return catalogue_of(config, remember=True)


def test_a_rerun_opens_no_file_not_even_one_that_failed(config, opened):
    first, second = rebuilt(config, opened), rebuilt(config, opened)
    assert opened == {"hashed": [], "probed": []}
    assert (first.hashed, second.hashed) == (3, 0)
    assert second.target == first.target
    assert [name for name, _ in second.target.failures] == ["bad.mp4"]


def test_a_moved_folder_or_a_renamed_file_is_not_probed_again(config, opened, tmp_path):
    first = rebuilt(config, opened)
    (tmp_path / "target").rename(tmp_path / "moved")
    (tmp_path / "moved/v.mp4").rename(tmp_path / "moved/w.mp4")
    second = rebuilt(configure(tmp_path, target={"media": "moved"}), opened)
    assert (opened["probed"], second.hashed) == ([], 0)
    assert [item.content for item in second.target.items] == [item.content for item in first.target.items]


def test_an_edit_is_noticed_even_with_the_same_size_and_time(config, opened, tmp_path):
    first = rebuilt(config, opened)
    path = tmp_path / "target/1.jpg"
    status = path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_text(path.read_text().upper())
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert rebuilt(config, opened).target.items[0].content != first.target.items[0].content
    assert opened["hashed"] == ["1.jpg"]


def test_a_file_changed_moments_ago_is_not_trusted_by_its_stamp(config, opened, monkeypatch):
    monkeypatch.setattr(stamps, "SETTLED_NANOSECONDS", 3600 * 10**9)
    rebuilt(config, opened)
    assert rebuilt(config, opened).hashed == 0
    assert len(opened["hashed"]) == 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-5000],
        lambda data: data.replace(b"3", b"9"),
        lambda data: data.replace(b"picture", b"picturf"),
        lambda _: b"",
    ],
)
def test_a_damaged_table_is_rebuilt_and_never_believed(config, opened, damage):
    first = rebuilt(config, opened)
    for path in config.store.glob("fingerprints/*"):
        path.write_bytes(damage(path.read_bytes()))
    assert rebuilt(config, opened).target == first.target
    rebuilt(config, opened)
    assert opened == {"hashed": [], "probed": []}


def test_a_table_of_a_newer_format_is_refused(config, opened):
    rebuilt(config, opened)
    with closing(sqlite3.connect(config.store / FILE_TABLE)) as database:
        database.execute(f"PRAGMA user_version = {file_table.FORMAT_VERSION + 1}")
    with pytest.raises(UserError, match="newer"):
        rebuilt(config, opened)


def test_an_unreadable_file_fails_and_is_tried_again(config, opened, monkeypatch):
    opening = MediaFile.open

    def denying(file):
        if file.name == "1.jpg":
            raise PermissionError(errno.EACCES, "Permission denied")
        return opening(file)

    monkeypatch.setattr(MediaFile, "open", denying)
    assert "Permission denied" in dict(rebuilt(config, opened).target.failures)["1.jpg"]
    monkeypatch.setattr(MediaFile, "open", opening)
    assert "1.jpg" in ids(rebuilt(config, opened).target)


def test_an_interrupted_run_keeps_what_it_had_hashed(config, opened, monkeypatch):
    def interrupt(done, total):
        raise KeyboardInterrupt

    monkeypatch.setattr(file_table, "_SAVE_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        catalogue_of(config, True, tick=interrupt)
    rebuilt(config, opened)
    assert opened["hashed"] == []


@pytest.mark.parametrize("slow_seconds", [0, 60])
def test_files_get_their_own_hashes_whether_or_not_threads_read_them(tmp_path, monkeypatch, slow_seconds):
    for name, value in (("_SLOW_SECONDS", slow_seconds), ("_BATCH_FILES", 2), ("BLOCK_BYTES", 50)):
        monkeypatch.setattr(scanner, name, value)
    folder = put(tmp_path / "target", {f"{n:03}.jpg": "x" * n for n in range(1, 150)})
    contents = [item.content for item in catalogue_of(configure(tmp_path)).target.items]
    assert contents == [file_digest(path) for path in sorted(folder.iterdir())]


def test_two_runs_on_one_store_keep_what_both_added(tmp_path):
    one, two = FileTable(tmp_path, writable=True), FileTable(tmp_path, writable=True)
    one.put_answer("table", "a", 1)
    two.put_answer("table", "b", 2)
    one.save()
    two.save()
    assert FileTable(tmp_path, writable=False).answers("table") == {"a": 1, "b": 2}


def test_check_skims_large_files_and_uses_the_probes_of_a_run(config, opened, tmp_path, monkeypatch):
    monkeypatch.setattr(scanner, "BLOCK_BYTES", 4096)
    with (tmp_path / "target/v.mp4").open("ab") as file:
        file.write(bytes(9000))
    rebuilt(config, opened)
    rebuilt(config, opened)
    put(tmp_path / "target", {"big.jpg": "x" * 9000, "copy.jpg": "x" * 9000, "other.jpg": "x" * 8999 + "y"})
    assert check(config).target.remarks["duplicate files (kept)"].examples == ["big.jpg = copy.jpg"]
    assert opened == {"hashed": [], "probed": []}


def test_a_file_overwritten_between_hashing_and_probing_is_not_remembered_as_damaged(
    config, opened, monkeypatch
):
    path, probe = config.target.collections[""].path("v.mp4"), prober.probe
    whole = path.read_bytes()

    def overwriting(paths):
        path.write_bytes(whole[:100])
        return probe(paths)

    monkeypatch.setattr(prober, "probe", overwriting)
    assert ("v.mp4", "the file changed during the run") in rebuilt(config, opened).target.failures
    monkeypatch.setattr(prober, "probe", probe)
    path.write_bytes(whole)
    assert "v.mp4" in ids(rebuilt(config, opened).target)


def test_a_forced_catalogue_probes_failed_files_again(config, opened):
    rebuilt(config, opened)
    opened["probed"].clear()
    catalogue_of(config, True, retry=True)
    assert opened["probed"] == ["bad.mp4"]


@pytest.mark.parametrize(
    ("link", "inside"), [("target", ""), ("target/card", ""), ("target/1.jpg", "/1.jpg")]
)
def test_two_cards_with_equal_stamps_are_told_apart(tmp_path, opened, monkeypatch, link, inside):
    for module in (folders, scanner):
        monkeypatch.setattr(module, "stamp", lambda status: stamps.STAMP.pack(1, 1, 1))
    put(tmp_path, {"a/1.jpg": "a", "b/1.jpg": "b"})
    (tmp_path / link).parent.mkdir(exist_ok=True)
    for card in "ab":
        (tmp_path / link).unlink(missing_ok=True)
        (tmp_path / link).symlink_to(f"{tmp_path}/{card}{inside}")
        [item] = rebuilt(configure(tmp_path), opened).target.items
        assert item.content == file_digest(tmp_path / card / "1.jpg")


def test_what_is_remembered_shrinks_with_the_folders(config, opened, tmp_path):
    def table():
        return FileTable(config.store, writable=False)

    [content] = [item.content for item in rebuilt(config, opened).target.items if item.video]
    (tmp_path / "target/v.mp4").unlink()
    rebuilt(config, opened)
    assert content not in table().contents()
    (tmp_path / "target").rename(tmp_path / "moved")
    moved = configure(tmp_path, target={"media": "moved"})
    rebuilt(moved, opened)
    assert table().files(str(tmp_path / "target")) and f"{content}.mp4" in table().answers(PROBES)
    free(moved, Host(), unused(moved))
    assert not table().files(str(tmp_path / "target")) and f"{content}.mp4" not in table().answers(PROBES)
    rebuilt(moved, opened)
    assert opened == {"hashed": [], "probed": []}


def test_a_name_that_is_not_utf8_is_remembered(tmp_path, opened):
    put(tmp_path / os.fsdecode(b"\xe9t\xe9"), [os.fsdecode(b"caf\xe9.jpg"), "new\nline.jpg"])
    (tmp_path / "target").symlink_to(os.fsdecode(b"\xe9t\xe9"))
    first = rebuilt(configure(tmp_path), opened)
    assert (rebuilt(configure(tmp_path), opened).target, opened["hashed"]) == (first.target, [])


def test_a_videos_date_follows_the_time_zone_of_whoever_asks(tmp_path, opened, monkeypatch):
    video(tmp_path / "target/v.mp4", 2, creation_time="2020-01-01T23:00:00Z")
    dates = []
    for zone in ("UTC+5", "UTC-9"):
        with monkeypatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            dates.append(rebuilt(configure(tmp_path), opened).target.items[0].local_date)
        time.tzset()
    assert (dates, opened["hashed"]) == (["2020-01-01T18:00:00", "2020-01-02T08:00:00"], [])


def test_an_item_has_the_date_that_it_was_taken_or_else_its_files(tmp_path):
    folder, exif = put(tmp_path / "target", ["plain.jpg"]), Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = "2019:07:01 12:30:00"
    Image.new("RGB", (8, 8)).save(folder / "dated.jpg", exif=exif)
    os.utime(folder / "plain.jpg", (datetime(2021, 6, 30, 23, 59).timestamp(),) * 2)
    for _ in ("read", "remembered"):
        dates = [item.local_date for item in catalogue_of(configure(tmp_path), remember=True).target.items]
        assert dates == ["2019-07-01T12:30:00", "2021-06-30T23:59:00"]
