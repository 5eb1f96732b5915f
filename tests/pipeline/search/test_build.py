"""An index grows by segments, and answers as a fresh one does."""

import errno
import os
import shutil

import numpy as np
import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.models.retriever import Retriever
from acp_retrieval.pipeline.engine import cache
from acp_retrieval.pipeline.search import build, codes
from acp_retrieval.pipeline.search.pointer import open_index
from acp_retrieval.pipeline.search.searcher import Searcher
from tests.library import reindex
from tests.projects import shape

EMBEDDINGS = "model-embeddings.npy"


@pytest.fixture
def growing(library, tmp_path):
    project = library.copy(tmp_path / "copy")
    reindex(project, force=["index"])
    return project


@pytest.fixture
def embedded(monkeypatch):
    """The number of items in each call that embeds some. An adapted index has two models."""
    counts, embed = [], Retriever.embed_gallery
    monkeypatch.setattr(
        Retriever, "embed_gallery", lambda *given: counts.append(len(given[1])) or embed(*given)
    )
    return counts


def add(project, number):
    shape("blue", "circle", "silver", margin=number).save(project.folder / f"target/2021/{number}.png")


def assert_answers_as_a_fresh_index(project):
    grown = Searcher(project.plan())
    reindex(project, force=["index"])
    fresh = Searcher(project.plan())
    assert fresh.index.segments.numbers == [0]
    np.testing.assert_array_equal(grown.index.keels, fresh.index.keels)
    for adapted, texts in (True, ["an orange circle"]), (False, ["a blue square"]), (True, ["red"] * 9):
        found, expected = (each.search_many(texts, 99, adapted=adapted)[-1] for each in (grown, fresh))
        assert [(h.id, h.start, h.end, h.copies) for h in found] == [
            (h.id, h.start, h.end, h.copies) for h in expected
        ]
        assert [h.score for h in found] == pytest.approx([h.score for h in expected], abs=1e-5)
    assert grown.search("an orange circle", 1, type="video")[0].time == pytest.approx(24, abs=1)


@pytest.mark.parametrize("coded", [False, True])
def test_a_new_file_is_embedded_alone_and_earlier_rows_are_not_read(growing, embedded, monkeypatch, coded):
    if coded:
        monkeypatch.setattr(codes, "WORTHWHILE_VALUES", 0)
        reindex(growing, force=["index"])
        embedded.clear()
    before, hashed, intact, digest = (
        open_index(growing.plan()).output,
        [],
        cache.Output.intact,
        cache.file_digest,
    )
    with monkeypatch.context() as patch:
        patch.setattr(cache, "QUICK_TO_HASH_BYTES", 0)
        patch.setattr(cache.Output, "intact", lambda self, file: hashed.append(file) or intact(self, file))
        patch.setattr(cache, "file_digest", lambda path: hashed.append(path.name) or digest(path))
        add(growing, 1)
        reindex(growing)
    after = open_index(growing.plan()).output
    assert embedded == [1, 1]
    assert EMBEDDINGS not in hashed and f"1-{EMBEDDINGS}" in hashed
    assert (after.folder / EMBEDDINGS).samefile(before.folder / EMBEDDINGS)
    assert ("1-model-code-values.npy" in after.checksums) == coded
    shutil.rmtree(before.folder)
    assert_answers_as_a_fresh_index(growing)


def test_renaming_copying_and_deleting_embed_nothing(growing, embedded):
    target = growing.folder / "target"
    (target / "clips").rename(target / "a 100% café")
    shutil.copy(target / "blue-circle.png", target / "0.png")
    (target / "green-circle.png").unlink()
    reindex(growing)
    assert embedded == []
    assert all(os.path.exists(hit.path) for hit in Searcher(growing.plan()).search("a circle", 99))  # noqa: PTH110
    assert_answers_as_a_fresh_index(growing)


def test_segments_are_merged_when_they_get_many(growing, embedded, monkeypatch):
    monkeypatch.setattr(build, "MAX_SEGMENTS", 3)
    for number in range(1, 6):
        add(growing, number)
        reindex(growing)
        assert len(open_index(growing.plan()).segments.numbers) <= 3
    assert embedded[::2] == [1, 1, 3, 1, 2]
    assert_answers_as_a_fresh_index(growing)


def test_a_segment_that_is_mostly_unused_is_dropped(growing):
    for path in (growing.folder / "target").glob("*.png"):
        path.unlink()
    (growing.folder / "target/clips/long.mp4").unlink()
    reindex(growing)
    index = open_index(growing.plan())
    assert len(index.segments.joined("keys.npy")) == len(index) - 1 == 4  # two files are copies


def test_segments_are_copied_where_there_are_no_hard_links(growing, embedded, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    add(growing, 1)
    reindex(growing)
    assert embedded == [1, 1]
    assert_answers_as_a_fresh_index(growing)


@pytest.mark.parametrize("silently", [False, True])
def test_damage_in_a_large_segment_is_never_searched_and_is_rebuilt(growing, monkeypatch, silently):
    monkeypatch.setattr(cache, "QUICK_TO_HASH_BYTES", 0)
    path = open_index(growing.plan()).output.folder / EMBEDDINGS
    status = path.stat()
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns + (0 if silently else 10**12)))
    add(growing, 1)
    reindex(growing)
    if silently:
        with pytest.raises(UserError, match=r"damaged.*acp run"):
            Searcher(growing.plan()).search("a dog")
        reindex(growing)
    assert_answers_as_a_fresh_index(growing)


def test_crops_give_a_picture_frames_but_no_time(finished_once, tmp_path):
    project = finished_once.copy(tmp_path / "copy")
    for path in sorted((project.folder / "target").iterdir())[2:]:
        path.unlink()
    reindex(project, "sampling.crops=true", "evaluation=null")
    searcher = Searcher(project.plan("sampling.crops=true", "evaluation=null"))
    assert np.diff(searcher.index.adapted.offsets).tolist() == [6, 6]
    assert searcher.search("a blue circle", 1)[0].as_json().keys() == {"id", "path", "score"}
