import errno
import os
from pathlib import Path

import pytest

from acp_retrieval.features.decoding import probe as prober
from acp_retrieval.pipeline.catalogue.build import build_catalogue
from acp_retrieval.pipeline.catalogue.files import fingerprints, memory
from acp_retrieval.pipeline.catalogue.files.memory import Memory
from acp_retrieval.pipeline.commands.check import check
from tests.pipeline.catalogue.folders import configure, ids, put, video


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that are hashed and probed. Files count as settled as soon as they are made."""
    log = {"hashed": [], "probed": []}
    file_digest, probe = fingerprints.file_digest, prober.probe

    def hashing(path):
        log["hashed"].append(Path(path).name)
        return file_digest(path)

    def probing(paths):
        log["probed"] += [Path(path).name for path in paths]
        return probe(paths)

    monkeypatch.setattr(fingerprints, "file_digest", hashing)
    monkeypatch.setattr(prober, "probe", probing)
    monkeypatch.setattr(fingerprints, "SETTLED_NANOSECONDS", 0)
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
    monkeypatch.setattr(fingerprints, "SETTLED_NANOSECONDS", 3600 * 10**9)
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
    hashing = fingerprints.file_digest

    def denying(path):
        if path.endswith("1.jpg"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return hashing(path)

    monkeypatch.setattr(fingerprints, "file_digest", denying)
    assert "Permission denied" in dict(rebuilt(config, opened).target.failures)["1.jpg"]
    monkeypatch.setattr(fingerprints, "file_digest", hashing)
    assert "1.jpg" in ids(rebuilt(config, opened).target)


def test_an_interrupted_run_keeps_what_it_had_hashed(config, opened, monkeypatch):
    def interrupt(done, total):
        raise KeyboardInterrupt

    monkeypatch.setattr(memory, "_SAVE_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        build_catalogue(config, True, interrupt)
    rebuilt(config, opened)
    assert opened["hashed"] == []


def test_two_runs_on_one_store_keep_what_both_learnt(tmp_path):
    one, two = Memory(tmp_path, writable=True), Memory(tmp_path, writable=True)
    one.learn("table", "a", 1)
    two.learn("table", "b", 2)
    one.save()
    two.save()
    assert Memory(tmp_path, writable=False).table("table") == {"a": 1, "b": 2}


def test_check_skims_large_files_and_uses_the_probes_of_a_run(config, opened, tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "_SKIM_ABOVE_BYTES", 4096)
    with (tmp_path / "target/v.mp4").open("ab") as file:
        file.write(bytes(9000))
    put(tmp_path / "target", {"big.jpg": "x" * 9000, "copy.jpg": "x" * 9000, "other.jpg": "x" * 8999 + "y"})
    rebuilt(config, opened)
    rebuilt(config, opened)
    assert check(config).target.remarks["duplicate files (kept)"].examples == ["big.jpg = copy.jpg"]
    assert opened == {"hashed": [], "probed": []}
