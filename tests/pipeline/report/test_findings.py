import threading
from pathlib import Path

import numpy as np
import pytest

from acp_retrieval.models.arrays import unit
from acp_retrieval.models.keels import Keels
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.groups.members import keel_members
from acp_retrieval.pipeline.report import album
from acp_retrieval.pipeline.report.coverage import measure_coverage, own_coverage, probe_rows
from acp_retrieval.pipeline.report.curves import curves
from acp_retrieval.pipeline.report.keels import nearest_captions
from acp_retrieval.pipeline.report.projection import mixing, project


def test_members_come_nearest_first_and_largest_keel_first():
    members = keel_members(np.array([0, 3, 3, 0, 3]), np.array([0.1, 0.5, 0.9, 0.2, 0.7]))
    assert [(keel, rows.tolist()) for keel, rows in members.items()] == [(3, [2, 4, 1]), (0, [3, 0])]


def test_a_text_keel_lists_distinct_captions_nearest_first():
    keels = Keels(np.zeros(2, np.float32), np.eye(2, dtype=np.float32))
    vectors = np.array([[1, 0.5], [1, 0], [1, 0], [0, 1]], np.float32)
    assert nearest_captions(keels, ["far", "near", "near", "other"], vectors) == [
        {"keel": 0, "share": 0.75, "captions": ["near", "far"]},
        {"keel": 1, "share": 0.25, "captions": ["other"]},
    ]


def test_coverage_is_the_mean_cosine_to_the_nearest_source_item():
    source = np.array([[2, 0, 0], [0, 1, 0], [0.6, -0.8, 0]])
    probes = np.array([[0, 1, 0], [0, 0.6, 0.8], [0.28, 0, 0.96]])
    found = measure_coverage(probes, [2, 1], source)
    assert [coverage.source_row for coverage in found] == [1, 0]
    assert [coverage.cosine for coverage in found] == pytest.approx([0.8, 0.28])
    assert own_coverage(source) == pytest.approx((0.6 + 0 + 0.6) / 3)
    assert own_coverage(source[:1]) is None


def test_a_huge_keel_is_probed_from_centre_to_edge_at_a_bounded_cost():
    probes = probe_rows({0: np.arange(1_000_000), 1: np.arange(3)})
    assert (len(probes[0]), probes[0][0], probes[0][-1]) == (1000, 0, 999_999)
    assert probes[1].tolist() == [0, 1, 2]


def test_a_rotated_space_is_drawn_like_the_one_before():
    random = np.random.default_rng(0)
    embeddings = random.normal(size=(50, 4)) * [5, 3, 1, 1]
    rotation = np.linalg.qr(random.normal(size=(4, 4)))[0]
    before = project(embeddings)
    assert abs(np.corrcoef(before[:, 0], embeddings[:, 0])[0, 1]) > 0.95
    np.testing.assert_allclose(project(-embeddings @ rotation, like=before), before, atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 8), (5, 1), (5, 8)])
def test_identical_points_project_to_the_middle(shape):
    assert project(np.ones(shape)).tolist() == [[0, 0]] * shape[0]


def test_mixing_is_zero_for_separate_domains_and_a_half_for_one():
    points = np.random.default_rng(0).normal(size=(600, 8))
    assert mixing(unit(points[:300] + 9), unit(points[300:] - 9)) == 0
    assert mixing(unit(points[:200]), unit(points[200:])) == pytest.approx(0.5, abs=0.05)


def test_curves_are_bounded_and_skip_what_cannot_be_drawn():
    history = {"long": [[step, -step] for step in range(10_000)], "one": [[1, 2], [2, None]], "none": []}
    long, one = curves(history)
    assert (len(long["points"]), long["steps"], long["final"]) == (200, [0, 9999], -9999)
    assert (long["points"][0], long["points"][-1]) == ([0, 1], [1, 0])
    assert one["points"] == [[0.5, 0.5]]


def test_when_time_runs_out_every_strip_has_its_first_picture(monkeypatch):
    released = threading.Event()

    def thumbnail(piece, size):
        if not piece.path.endswith("first"):
            released.wait(60)
        return b"jpeg"

    monkeypatch.setattr(album, "thumbnail", thumbnail)
    monkeypatch.setattr(album, "SECONDS", 1)
    pictures = album.Album()
    for strip in range(100):
        pictures.strip(
            [Item(name, name, "", False) for name in (f"{strip}-first", f"{strip}-last")], {"": Path()}
        )
    developed = pictures.develop()
    released.set()
    assert [bool(picture["src"]) for picture in developed] == [True, False] * 100
