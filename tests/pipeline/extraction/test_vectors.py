"""Frames that are joined from several experts, in a store that is filled by hand."""

import numpy as np
import pytest

from acp_retrieval.features.frames import Frames
from acp_retrieval.features.store import write_shard
from acp_retrieval.pipeline.catalogue.items import FeatureFile, Item, Supplied
from acp_retrieval.pipeline.engine.store import Store
from acp_retrieval.pipeline.extraction.vectors import Vectors
from acp_retrieval.pipeline.plan import load_plan

PICTURE, VIDEO = Item("a.jpg", "a.jpg", "a" * 32, False), Item("b.mp4", "b.mp4", "b" * 32, True)
COPY = VIDEO._replace(id="c.mp4", file="c.mp4")
ITEMS = [PICTURE, VIDEO, COPY]
X, Y = [1, 0], [0, 1]


@pytest.fixture
def vectors(tmp_path):
    """The video has three frames and two clips. Its copy was supplied with other features."""
    (tmp_path / "acp.yaml").write_text(
        "{experts: [r2plus1d, resnet50], source: {media: s}, target: {media: t}, precision: float32}"
    )
    plan, own = load_plan(tmp_path / "acp.yaml"), np.array([X, [0, 5], X], np.float32)
    file = FeatureFile("mine", [item.id for item in ITEMS], [], lambda rows: iter([own[rows]]))
    supplied = Supplied(file, {item.id: row for row, item in enumerate(ITEMS)}, 2, "", [])
    vectors = Vectors(Store(plan, lambda name, paths: None), "target", {"mine": supplied})
    for name, items, frames in (
        ("resnet50", ITEMS[:2], Frames(3 * np.array([X, Y, X]), np.array([1, 3, 9]), np.array([0, 3]))),
        ("r2plus1d", [VIDEO], Frames(2 * np.array([Y, X]), np.array([2, 8]), np.array([2]))),
    ):
        expert = vectors.experts[name]
        keys, rows = vectors.keys(expert, items), np.ones((len(items), 2))
        write_shard(plan.store, expert.spec(), "float32", keys, rows, expert.provenance() or {}, frames)
    return vectors


def test_a_frame_is_joined_with_the_nearest_clip_and_the_items_supplied_row(vectors):
    widths = {"r2plus1d": 2, "resnet50": 2, "mine": 2}
    frames = vectors.frames(widths, ITEMS[:2])
    assert frames.vectors.tolist() == [Y + X + Y, Y + Y + Y, X + X + Y]
    assert frames.times.tolist() == [1, 3, 9]
    assert frames.counts.tolist() == vectors.frame_counts(widths, ITEMS[:2]).tolist() == [0, 3]


def test_a_video_only_expert_alone_gives_its_clips_and_supplied_features_give_no_frames(vectors):
    assert vectors.frames({"r2plus1d": 2}, ITEMS).times.tolist() == [2, 8, 2, 8]
    assert vectors.frames({"mine": 2}, ITEMS).counts.tolist() == [0, 0, 0]


def test_identical_files_are_not_copies_when_their_supplied_features_differ(vectors):
    assert len(set(vectors.identities(["resnet50", "r2plus1d"], ITEMS))) == 2
    assert len(set(vectors.identities(["resnet50", "mine"], ITEMS))) == 3
