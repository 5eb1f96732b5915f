"""Whole runs with an image-text model from a folder."""

import pytest
from safetensors.numpy import load_file, save_file

from acp_retrieval.features.errors import UserError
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


def test_a_text_tower_that_cannot_load_stops_a_zero_shot_run_before_it_publishes(zero_shot):
    checkpoint = zero_shot.folder / "model/model.safetensors"
    save_file({key: tensor for key, tensor in load_file(checkpoint).items() if "text" not in key}, checkpoint)
    with pytest.raises(UserError, match="cannot be loaded as siglip2-text"):
        zero_shot.run("weights.siglip2=model")
    with pytest.raises(UserError, match="acp run"):
        Searcher(zero_shot.plan("weights.siglip2=model"))
