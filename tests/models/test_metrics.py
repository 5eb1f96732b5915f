import itertools
import statistics
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acp_retrieval.models import arrays
from acp_retrieval.models.errors import DataError
from acp_retrieval.models.metrics import evaluate, text_ranks


def by_every_order(queries):
    """The metrics of (scores, right candidates) pairs, by sorting each order of the candidates."""
    ranks = [
        [
            1 + [c in right for c in sorted(order, key=lambda c: -scores[c])].index(True)
            for order in itertools.permutations(range(len(scores)))
        ]
        for scores, right in queries
    ]
    means = [statistics.mean(query) for query in ranks]
    recalls = {f"r{k}": 100 * np.mean(np.array(ranks) <= k) for k in (1, 5, 10)}
    return {**recalls, "median_rank": statistics.median(means), "mean_rank": statistics.mean(means)}


def unbiased(texts, items, owners, groups=None):
    return evaluate(texts, items, owners, np.zeros(len(items)), np.zeros(len(texts)), groups)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 10_000), entries=st.integers(1, 6), captions=st.integers(1, 6))
def test_metrics_match_brute_force_with_ties_windows_biases_and_uneven_captions(seed, entries, captions):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(entries), rng.integers(1, 3, entries))
    texts, items = (rng.integers(-1, 2, (n, 2)).astype(np.float32) for n in (captions, len(groups)))
    text_bias, item_bias = (rng.integers(0, 2, len(rows)).astype(np.float32) for rows in (texts, items))
    owners = rng.integers(0, entries, captions)
    windows = [np.flatnonzero(groups == entry) for entry in range(entries)]

    found = evaluate(texts, items, owners, item_bias, text_bias, groups)

    forward = [
        ([max(text @ items[row] - item_bias[row] for row in rows) for rows in windows], {owner})
        for text, owner in zip(texts, owners, strict=True)
    ]
    backward = [
        ((texts @ items[windows[entry]].T).max(axis=1) - text_bias, set(np.flatnonzero(owners == entry)))
        for entry in set(owners)
    ]
    assert found["text_to_visual"] == pytest.approx(by_every_order(forward))
    assert found["visual_to_text"] == pytest.approx(by_every_order(backward))


def test_ranks_match_a_plain_sort_when_scored_in_many_blocks(monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK_VALUES", 100)
    rng = np.random.default_rng(0)
    texts, items, owners = rng.normal(size=(70, 8)), rng.normal(size=(30, 8)), rng.integers(0, 30, 70)
    expected = [list(np.argsort(-items @ t)).index(o) + 1 for t, o in zip(texts, owners, strict=True)]
    assert text_ranks(texts, items, owners, np.zeros(30)).tolist() == expected
    recall = unbiased(texts, items, owners)["text_to_visual"]["r10"]
    assert recall == pytest.approx(100 * np.mean(np.array(expected) <= 10))


def test_constant_scores_earn_exactly_chance():
    found = unbiased(np.ones((50, 3)), np.ones((50, 3)), np.arange(50))
    chance = {"r1": 2, "r5": 10, "r10": 20, "median_rank": 25.5, "mean_rank": 25.5}
    assert found["text_to_visual"] == found["visual_to_text"] == pytest.approx(chance)


def test_evaluation_never_holds_the_whole_score_matrix(monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK_VALUES", 1 << 16)
    rows = np.random.default_rng(0).normal(size=(2000, 4)).astype(np.float32)
    tracemalloc.start()
    unbiased(rows, rows, np.arange(2000))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2000 * 2000


@pytest.mark.parametrize(
    ("texts", "owners", "groups", "message"),
    [
        (np.array([[1, 0], [np.nan, 0]]), [0, 1], None, "Row 1 of the text embeddings"),
        (np.ones((2, 3)), [0, 1], None, "3 dimensions"),
        (np.ones((0, 2)), [], None, "at least one caption"),
        (np.eye(2), [0, 2], None, "needs an owner"),
        (np.eye(2), [0, 1], np.array([1, 0]), "in order"),
    ],
)
def test_bad_input_is_an_error_and_never_a_score(texts, owners, groups, message):
    with pytest.raises(DataError, match=message):
        unbiased(texts, np.eye(2), np.array(owners), groups)
