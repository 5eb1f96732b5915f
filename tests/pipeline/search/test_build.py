import numpy as np

from acp_retrieval.models.retriever import Retriever
from acp_retrieval.pipeline.search import build, codes
from acp_retrieval.pipeline.search.pointer import open_index
from acp_retrieval.pipeline.search.searcher import Searcher
from tests.library import reindex
from tests.projects import shape


def test_a_new_file_costs_its_chunk_and_gives_the_bits_of_a_fresh_index(library, tmp_path, monkeypatch):
    project, embedded = library.copy(tmp_path / "copy"), []
    monkeypatch.setattr(build, "_MEAN_ROWS", 3)
    monkeypatch.setattr(codes, "WORTHWHILE_VALUES", 0)
    reindex(project, force=["index"])
    embed = Retriever.embed_gallery
    monkeypatch.setattr(
        Retriever, "embed_gallery", lambda *given: embedded.append(len(given[1])) or embed(*given)
    )

    shape("blue", "circle", "silver").save(project.folder / "target/2021/new.png")
    reindex(project)
    updated = open_index(project.plan())
    assert 0 < len(embedded) <= 4  # the chunk, which the file may split, by both models
    embedded.clear()
    reindex(project, force=["index"])
    assert sum(embedded) == 2 * len(updated)
    assert open_index(project.plan()).output.checksums == updated.output.checksums

    in_two_passes, exact = (
        Searcher(one.plan()).search("an orange circle", 3, type="video") for one in (project, library)
    )
    assert "model-code-values.npy" in updated.output.checksums
    assert [(hit.id, hit.time) for hit in in_two_passes] == [(hit.id, hit.time) for hit in exact]


def test_crops_give_a_picture_frames_but_no_time(finished_once, tmp_path):
    project = finished_once.copy(tmp_path / "copy")
    for path in sorted((project.folder / "target").iterdir())[2:]:
        path.unlink()
    reindex(project, "sampling.crops=true", "evaluation=null")
    searcher = Searcher(project.plan("sampling.crops=true", "evaluation=null"))
    assert np.diff(searcher.index.adapted.gallery.offsets).tolist() == [6, 6]
    assert searcher.search("a blue circle", 1)[0].as_json().keys() == {"id", "path", "score"}
