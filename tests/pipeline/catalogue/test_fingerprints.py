import errno
import os
from datetime import datetime
from pathlib import Path

import pytest
from PIL import Image

from acp_retrieval.features.decoding import pool as prober
from acp_retrieval.pipeline.catalogue.build import build_catalogue
from acp_retrieval.pipeline.catalogue.files import listing, memory, reading, stamps
from acp_retrieval.pipeline.catalogue.files.memory import Memory
from acp_retrieval.pipeline.commands.check import check
from acp_retrieval.pipeline.commands.clean import free, unused
from acp_retrieval.pipeline.engine.host import Host
from tests.pipeline.catalogue.folders import configure, ids, put, video


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that are hashed and probed. Files count as settled as soon as they are made."""
    log = {"hashed": [], "probed": []}
    file_digest, probe = reading.file_digest, prober.probe

    def hashing(path):
        log["hashed"].append(Path(path).name)
        return file_digest(path)

    def probing(paths):
        log["probed"] += [Path(path).name for path in paths]
        return probe(paths)

    monkeypatch.setattr(reading, "file_digest", hashing)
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
    return build_catalogue(config, remember=True)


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
    "damage", [lambda data: data[:-9], lambda data: data.replace(b"3", b"9"), lambda _: b""]
)
def test_a_damaged_memory_is_rebuilt_and_never_believed(config, opened, damage):
    first = rebuilt(config, opened)
    for path in config.store.glob("fingerprints/*"):
        path.write_bytes(damage(path.read_bytes()))
    assert rebuilt(config, opened).target == first.target
    rebuilt(config, opened)
    assert opened == {"hashed": [], "probed": []}


def test_an_unreadable_file_fails_and_is_tried_again(config, opened, monkeypatch):
    hashing = reading.file_digest

    def denying(path):
        if path.endswith("1.jpg"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return hashing(path)

    monkeypatch.setattr(reading, "file_digest", denying)
    assert "Permission denied" in dict(rebuilt(config, opened).target.failures)["1.jpg"]
    monkeypatch.setattr(reading, "file_digest", hashing)
    assert "1.jpg" in ids(rebuilt(config, opened).target)


def test_an_interrupted_run_keeps_what_it_had_hashed(config, opened, monkeypatch):
    def interrupt(done, total):
        raise KeyboardInterrupt

    monkeypatch.setattr(memory, "_SAVE_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        build_catalogue(config, True, interrupt)
    rebuilt(config, opened)
    assert opened["hashed"] == []


def test_two_runs_on_one_store_keep_what_both_added(tmp_path):
    one, two = Memory(tmp_path, writable=True), Memory(tmp_path, writable=True)
    one.put("table", "a", 1)
    two.put("table", "b", 2)
    one.save()
    two.save()
    assert Memory(tmp_path, writable=False).table("table") == {"a": 1, "b": 2}


def test_check_skims_large_files_and_uses_the_probes_of_a_run(config, opened, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "SKIM_ABOVE_BYTES", 4096)
    with (tmp_path / "target/v.mp4").open("ab") as file:
        file.write(bytes(9000))
    put(tmp_path / "target", {"big.jpg": "x" * 9000, "copy.jpg": "x" * 9000, "other.jpg": "x" * 8999 + "y"})
    rebuilt(config, opened)
    rebuilt(config, opened)
    assert check(config).target.remarks["duplicate files (kept)"].examples == ["big.jpg = copy.jpg"]
    assert opened == {"hashed": [], "probed": []}


def test_a_file_overwritten_between_hashing_and_probing_is_not_remembered_as_damaged(
    config, opened, monkeypatch
):
    path, probe = config.target.collections[""] / "v.mp4", prober.probe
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
    build_catalogue(config, True, retry=True)
    assert opened["probed"] == ["bad.mp4"]


@pytest.mark.parametrize(
    ("link", "inside"), [("target", ""), ("target/card", ""), ("target/1.jpg", "/1.jpg")]
)
def test_two_cards_with_equal_stamps_are_told_apart(tmp_path, opened, monkeypatch, link, inside):
    for module in (listing, reading):
        monkeypatch.setattr(module, "stamp", lambda status: (1, 1, 1, 1))
    put(tmp_path, {"a/1.jpg": "a", "b/1.jpg": "b"})
    (tmp_path / link).parent.mkdir(exist_ok=True)
    for card in "ab":
        (tmp_path / link).unlink(missing_ok=True)
        (tmp_path / link).symlink_to(f"{tmp_path}/{card}{inside}")
        [item] = rebuilt(configure(tmp_path), opened).target.items
        assert item.content == reading.file_digest(tmp_path / card / "1.jpg")


def test_what_is_remembered_shrinks_with_the_folders(config, opened, tmp_path):
    def remembered():
        return b"".join(path.read_bytes() for path in config.store.glob("fingerprints/*"))

    [content] = [item.content.encode() for item in rebuilt(config, opened).target.items if item.video]
    assert remembered().count(content) == 2
    (tmp_path / "target/v.mp4").unlink()
    rebuilt(config, opened)
    assert content not in remembered()

    (tmp_path / "target").rename(tmp_path / "moved")
    moved = configure(tmp_path, target={"media": "moved"})
    rebuilt(moved, opened)
    assert len(free(moved, Host(), unused(moved))) == 1
    assert remembered().count(b"1.jpg") == 1
    rebuilt(moved, opened)
    assert opened == {"hashed": [], "probed": []}


def test_an_item_has_the_date_that_it_was_taken_or_else_its_files(tmp_path):
    folder, exif = put(tmp_path / "target", ["plain.jpg"]), Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = "2019:07:01 12:30:00"
    Image.new("RGB", (8, 8)).save(folder / "dated.jpg", exif=exif)
    os.utime(folder / "plain.jpg", (datetime(2021, 6, 30, 23, 59).timestamp(),) * 2)
    for _ in ("read", "remembered"):
        dates = [item.date for item in build_catalogue(configure(tmp_path), remember=True).target.items]
        assert dates == ["2019-07-01T12:30:00", "2021-06-30T23:59:00"]
