"""Which frames of a video are seen, and which of those are kept."""

import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from acp_retrieval.features.decoding.pictures import crops
from acp_retrieval.features.decoding.pieces import (
    MOST_FRAMES,
    Piece,
    Sampling,
    clip_times,
    frame_count,
    frame_slack,
    frame_times,
)
from acp_retrieval.features.decoding.worker import inputs
from acp_retrieval.features.files import MediaFile
from tests.features.media import CLIP, SQUARE, frames_seen, scene, write_video


def kept(path, views=(SQUARE,)):
    found = inputs(lambda: None, Piece(MediaFile.at(path), True), views, Sampling())
    return [(frame.time, frame.weight) for frame in found if frame.view == SQUARE]


@given(st.lists(st.floats(0.1, 4000), min_size=1, max_size=3))
def test_no_two_second_shot_is_missed_however_frames_move_within_their_slack(lengths):
    reach = [(0.0, 0.0)]
    for start, end in pairwise(np.cumsum([0, *lengths])):
        times = frame_times(start, end, Sampling())
        slack = frame_slack((end - start) / len(times))
        reach += [(time - slack, time + slack) for time in times]
    reach.append((sum(lengths), sum(lengths)))
    assert max(latest - earliest for (earliest, _), (_, latest) in pairwise(reach)) <= 2 + 1e-9


@pytest.mark.parametrize(("length", "frames", "clips"), [(3, 3, 1), (10, 8, 3), (15, 8, 3), (60, 32, 12)])
def test_longer_videos_get_more_frames_unless_the_user_sets_a_limit(length, frames, clips):
    assert len(frame_times(0, length, Sampling())) == frames
    assert len(frame_times(0, length, Sampling(max_frames=4))) == min(4, frames)
    assert len(clip_times(0, length, 8, 30)) == clips


def test_a_rate_that_the_user_sets_is_obeyed(tmp_path):
    path = write_video(tmp_path / "clip.mp4", 300, fps=30)
    assert len(frames_seen(path)) == len(frames_seen(path, fps=1.0)) == 8
    assert frames_seen(path, fps=2) == list(range(7, 300, 15))
    assert frames_seen(path, fps=30) == list(range(300))
    assert len(frames_seen(path, fps=1.0, max_frames=3600)) == 10


@pytest.mark.parametrize("fps", [30, 1e6, 1e308])
def test_a_high_rate_is_bounded_but_never_gives_fewer_frames_than_the_default(fps):
    assert frame_count(600, Sampling(fps)) == MOST_FRAMES
    assert frame_count(86_400, Sampling(fps)) == frame_count(86_400, Sampling())
    assert frame_count(600, Sampling(fps, max_frames=10_000)) == 10_000


@pytest.mark.parametrize("max_frames", [None, 4, 5000])
@pytest.mark.parametrize("fps", [0.1, 0.5, 0.526, 0.53, 0.9, 1.0, 2.0, 30.0])
def test_a_stored_key_is_kept_just_where_its_frames_are_the_same(fps, max_frames):
    def stored_count(seconds):
        """The rule behind the rows that a store holds under (fps, max_frames)."""
        return max(1, min(max_frames or max(8, math.ceil(seconds / 1.9)), round(seconds * fps)))

    sampling = Sampling(fps, max_frames)
    same = all(frame_count(seconds, sampling) == stored_count(seconds) for seconds in range(1, 20_000, 7))
    assert (sampling.identity() == (fps, max_frames)) == same


def test_a_still_scene_is_one_frame_despite_grain_and_whatever_else_is_decoded(tmp_path):
    random, still = np.random.default_rng(0), np.asarray(scene())
    grainy = [(still + random.normal(0, 4, (240, 320, 1))).clip(0, 255).astype(np.uint8) for _ in range(12)]
    path = write_video(tmp_path / "still.mp4", map(Image.fromarray, grainy), fps=2, options={"g": "3"})
    assert kept(path) == kept(path, (CLIP, SQUARE)) == [(0.5, 6)]


@pytest.mark.parametrize(
    "add",
    [
        lambda draw: draw.ellipse((300, 200, 312, 212), fill="red"),
        lambda draw: draw.text((280, 330), "Exit", fill="white", font_size=14),
    ],
    ids=["object", "caption"],
)
def test_something_small_that_appears_is_kept(tmp_path, add):
    before = Image.new("RGB", (640, 360), "grey")
    after = before.copy()
    add(ImageDraw.Draw(after))
    path = write_video(tmp_path / "small.mp4", [before, before, after, after], fps=1)
    assert kept(path) == [(0.5, 2), (2.5, 2)]


def test_a_slow_change_is_kept_once_it_adds_up(tmp_path):
    dawn = [Image.new("RGB", (32, 32), (level,) * 3) for level in range(40, 56)]
    assert 2 < len(kept(write_video(tmp_path / "dawn.mp4", dawn, fps=2))) < 8


@given(st.integers(1, 40), st.integers(1, 40))
def test_any_picture_has_five_crops_with_pixels_in_them(width, height):
    sizes = [crop.size for crop in crops(Image.new("RGB", (width, height)))]
    assert len(sizes) == 5
    assert all(1 <= across <= width and 1 <= down <= height for across, down in sizes)
