"""The stream of batches, around a stand-in network whose vector is its input's mean colour."""

import numpy as np
import pytest
import torch
from PIL import Image

from acp_retrieval.features import encode
from acp_retrieval.features.backbones.network import TokenNetwork, VisualNetwork
from acp_retrieval.features.batching import stream_features
from acp_retrieval.features.decoding.pieces import Failure, Piece, Sampling
from acp_retrieval.features.files import MediaFile
from acp_retrieval.features.kernels.runtime import Runtime
from acp_retrieval.features.registry import find_expert, find_text_encoder
from tests.features.media import CLIP, SQUARE, scene, write_video

CPU = Runtime(torch.device("cpu"), "float32")


def mean_colour(view=SQUARE, batch_size=4):
    """The network, and the sizes of the batches that it ran."""
    sizes = []

    def forward(pixels):
        sizes.append(len(pixels))
        return pixels.flatten(2).mean(dim=2)

    network = VisualNetwork(forward, view, mean=(0, 0, 0), std=(1 / 255,) * 3, runtime=CPU)
    network.batches.size = batch_size
    return network, sizes


def grey(level):
    return Image.new("RGB", (32, 32), (level,) * 3)


@pytest.fixture
def pictures(tmp_path):
    for level in range(10):
        grey(level).save(tmp_path / f"{level}.png")
    return [Piece(MediaFile.at(tmp_path / f"{level}.png"), False) for level in range(10)]


def levels(results):
    return [result if isinstance(result, Failure) else round(result["still"][0]) for result in results]


def test_batches_are_filled_across_files_and_results_keep_their_order(pictures):
    network, sizes = mean_colour()
    assert levels(stream_features(pictures, {"still": network}, Sampling())) == list(range(10))
    assert sorted(sizes) == [2, 4, 4]


def test_a_failed_file_keeps_its_place_and_spoils_no_other(pictures, tmp_path):
    (tmp_path / "1.png").write_bytes(b"")
    results = stream_features(pictures[:3], {"still": mean_colour()[0]}, Sampling())
    assert levels(results) == [0, Failure("the file is empty", transient=False), 2]


def test_a_video_is_the_mean_of_its_frames_and_an_image_has_no_clip(pictures, tmp_path):
    video = write_video(tmp_path / "fade.mp4", [grey(40)] * 10 + [grey(200)] * 10)
    networks = {"still": mean_colour()[0], "twin": mean_colour()[0], "clip": mean_colour(CLIP)[0]}
    image, film = stream_features([pictures[5], Piece(MediaFile.at(video), True)], networks, Sampling())
    assert set(image) == {"still", "twin"}
    assert set(film) == set(networks)
    np.testing.assert_allclose([film[name] for name in networks], 120, atol=3)


def test_a_repeated_frame_costs_no_pass_and_no_row_but_counts_in_the_mean(tmp_path):
    video = write_video(tmp_path / "slides.mp4", [grey(40)] * 30 + [grey(200)] * 10)
    network, sizes = mean_colour()
    (film,) = stream_features([Piece(MediaFile.at(video), True)], {"still": network}, Sampling())
    assert sum(sizes) == 2
    assert film.frames["still"].times.tolist() == [0.5, 3.5]
    np.testing.assert_allclose(film.frames["still"].vectors[:, 0], [40, 200], atol=3)
    np.testing.assert_allclose(film["still"], 80, atol=3)


def test_crops_are_frames_and_leave_the_pictures_own_vector_as_it_is(tmp_path):
    scene().save(tmp_path / "scene.png")
    pieces, networks = (
        [Piece(MediaFile.at(tmp_path / "scene.png"), False)],
        {"still": mean_colour(batch_size=1)[0]},
    )
    (plain,), (cropped,) = (stream_features(pieces, networks, Sampling(crops=on)) for on in (False, True))
    assert plain.frames["still"].counts.tolist() == [0]
    assert plain["still"].tolist() == cropped["still"].tolist()
    assert len(np.unique(cropped.frames["still"].vectors, axis=0)) == 6
    assert np.isnan(cropped.frames["still"].times).all()


def test_results_come_before_the_last_file_is_decoded(pictures):
    network, sizes = mean_colour(batch_size=1)
    results = stream_features(pictures * 100, {"still": network}, Sampling())
    next(results)
    results.close()
    assert len(sizes) < 50


def test_texts_are_batched_by_length_and_a_repeat_is_encoded_once(monkeypatch):
    shapes = []

    def forward(ids):
        shapes.append(tuple(ids.shape))
        return ids.sum(dim=1, keepdim=True)

    network = TokenNetwork(lambda texts: [list(map(int, text)) for text in texts], forward, CPU)
    monkeypatch.setattr(encode, "load", lambda *_: network)
    vectors = encode.encode_texts(["12", "7", "12", "45"], find_text_encoder("siglip-text"), "auto")
    assert vectors.tolist() == [[3], [7], [3], [9]]
    assert sorted(shapes) == [(1, 1), (2, 2)]


def test_a_video_only_expert_is_not_even_loaded_for_images(pictures, tmp_path):
    (tmp_path / "unloadable.pth").touch()
    expert = find_expert("r2plus1d", tmp_path / "unloadable.pth")
    assert list(encode.encode_media(pictures[:1], [expert], Sampling(), "auto")) == [{}]
