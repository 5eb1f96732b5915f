"""A named pipe stands in for a file that hangs the decoder: reading it blocks inside C code."""

import multiprocessing
import os
import signal
import subprocess
import threading
import time

import psutil
import pytest

from acp_retrieval.features.decoding import pool
from acp_retrieval.features.decoding.formats import MediaError
from acp_retrieval.features.decoding.pieces import Failure, Piece, Probe
from acp_retrieval.features.decoding.pool import probe, thumbnail
from acp_retrieval.features.files import MediaFile
from tests.features.media import ROOT, python, scene

PICTURE = Probe(video=False, duration=None)


@pytest.fixture
def files(tmp_path):
    """A good file, one that blocks, and the good file again."""
    scene().save(tmp_path / "good.jpg")
    os.mkfifo(tmp_path / "stuck.jpg")
    return [MediaFile.at(tmp_path / name) for name in ("good.jpg", "stuck.jpg", "good.jpg")]


def test_a_file_that_hangs_the_decoder_fails_alone(files, monkeypatch):
    monkeypatch.setattr(pool, "STALL_SECONDS", 2.0)
    assert list(probe(files)) == [PICTURE, Failure("the decoder hung for 2 s", transient=True), PICTURE]


@pytest.mark.parametrize(
    ("death", "reason", "transient"),
    [(signal.SIGSEGV, "the decoder crashed", False), (signal.SIGKILL, "stopped from outside", True)],
)
def test_a_file_that_kills_the_decoder_fails_alone(files, death, reason, transient):
    pool.stop_idle_decoders()
    list(probe(files[:1]))
    decoder = pool._idle[0].process

    def kill_while_it_reads():
        with open(files[1].path, "wb"):  # noqa: PTH123 - returns once the decoder has opened the pipe
            decoder.send_signal(death)
            time.sleep(0.5)

    threading.Thread(target=kill_while_it_reads).start()
    before, failure, after = probe(files)
    assert (before, after) == (PICTURE, PICTURE)
    assert reason in failure.reason
    assert failure.transient == transient


def test_decoders_are_kept_between_calls_and_replaced_if_they_died_meanwhile(files):
    pool.stop_idle_decoders()
    list(probe(files[:1]))
    first = pool._idle[0].process
    list(probe(files[:1]))
    assert [decoder.process for decoder in pool._idle] == [first]
    first.kill()
    first.wait()
    assert list(probe(files[:1])) == [PICTURE]


def test_an_abandoned_call_leaves_no_answer_for_the_next(files, tmp_path):
    answers = probe([files[0], MediaFile.at(tmp_path / "missing.jpg")])
    next(answers)
    answers.close()
    assert list(probe(files[:1])) == [PICTURE]


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGINT])
def test_a_stuck_decoder_dies_quietly_with_its_parent(files, death):
    command = python(
        """
        import signal, sys
        from acp_retrieval.features.decoding.pool import probe
        from acp_retrieval.features.files import MediaFile
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            list(probe([*map(MediaFile, sys.argv[1:])]))
        except KeyboardInterrupt:
            pass
        """,
        *(file.path for file in files),
    )
    parent = subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, start_new_session=True)
    with open(files[1].path, "wb"):  # noqa: PTH123
        (decoder,) = psutil.Process(parent.pid).children()
        os.killpg(parent.pid, death)  # as a terminal sends Ctrl-C
        assert parent.communicate(timeout=30)[1] == b""
        deadline = time.monotonic() + 30
        while _alive(decoder):
            assert time.monotonic() < deadline
            time.sleep(0.05)


def _alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_decoding_works_in_a_daemonic_process_as_in_a_dask_worker(files):
    context = multiprocessing.get_context("spawn")
    worker = context.Process(target=thumbnail, args=(Piece(files[0], False), 64), daemon=True)
    worker.start()
    worker.join()
    assert worker.exitcode == 0


def test_a_users_own_modules_do_not_shadow_the_decoders(files, tmp_path, monkeypatch):
    (tmp_path / "numpy.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    pool.stop_idle_decoders()
    assert list(probe([MediaFile.at("good.jpg")])) == [PICTURE]


def test_a_thumbnail_of_a_missing_file_says_why(tmp_path):
    with pytest.raises(MediaError, match="No such file"):
        thumbnail(Piece(MediaFile.at(tmp_path / "gone.jpg"), False), 64)
