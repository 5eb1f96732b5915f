import numpy as np
import pytest

from acp_retrieval.models.evaluation.metrics import interval, percentage_interval


def test_it_holds_the_truth_about_95_times_in_100_though_an_items_queries_agree():
    random, owners = np.random.default_rng(0), np.repeat(np.arange(200), 5)
    bounds = np.array([interval((random.random(200) < 0.3)[owners] * 1.0, owners) for _ in range(1000)])
    assert 0.93 < np.mean((bounds[:, 0] < 0.3) & (bounds[:, 1] > 0.3)) < 0.97


def test_one_item_gives_none():
    assert interval(np.array([0.0, 1.0]), np.array([3, 3])) is None


def test_twelve_hits_of_twelve_do_not_prove_perfection():
    assert percentage_interval(np.full(12, 100.0), np.arange(12)) == pytest.approx([75.75, 100], abs=0.01)
