"""Whole runs with an image-text model from a folder."""

import pytest
from safetensors.numpy import load_file, save_file

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.search.searcher import Searcher
from tests.image_text import write_image_text_model


@pytest.fixture
def zero_shot(project):
    write_image_text_model(project.folder / "model")
    project.path.write_text("workdir: run\ntarget: {media: target}\n")
    return project


def ranking(project, *overrides):
    project.run(*overrides)
    return [(hit.id, hit.score) for hit in Searcher(project.plan(*overrides)).search("a red circle")]


def test_local_weights_give_the_index_their_own_text_tower(zero_shot):
    expected = ranking(zero_shot, "experts=[model]")
    assert ranking(zero_shot, "preset=siglip", "weights.siglip=model") == expected
    assert ranking(zero_shot, "preset=siglip", "weights.siglip-text=model") == expected


def test_a_model_in_a_folder_finds_an_example_and_says_when_a_query_is_cut(zero_shot):
    zero_shot.run("experts=[model]")
    said = []
    searcher = Searcher(zero_shot.plan("experts=[model]"), said.append)
    best = searcher.like(zero_shot.folder / "target/red-circle.png")[0]
    assert (best.id, best.score) == ("red-circle.png", pytest.approx(1, abs=1e-3))
    searcher.search_many(["a red circle", "far too many words " * 30])
    assert len(said) == 1 and "far too many" in said[0] and "cut" in said[0]


def test_a_text_tower_that_cannot_load_stops_a_zero_shot_run_before_it_publishes(zero_shot):
    checkpoint = zero_shot.folder / "model/model.safetensors"
    save_file({key: tensor for key, tensor in load_file(checkpoint).items() if "text" not in key}, checkpoint)
    with pytest.raises(UserError, match="cannot be loaded as siglip2-text"):
        zero_shot.run("weights.siglip2=model")
    with pytest.raises(UserError, match="acp run"):
        Searcher(zero_shot.plan("weights.siglip2=model"))
