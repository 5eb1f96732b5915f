from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from acp_retrieval.models.arrays import unit
from acp_retrieval.models.corrections import balance, empty_bank


def test_the_caption_bias_is_a_share_of_an_items_four_best_scores():
    captions = np.array([[0.9], [-0.5], [0.7], [0.1], [0.5], [0.3]])
    bank = replace(empty_bank(1), captions=captions, caption_weight=0.5)
    assert bank.bias(np.ones((1, 1))) == pytest.approx(0.5 * (0.9 + 0.7 + 0.5 + 0.3) / 4)


def test_at_full_weight_the_keel_bias_gives_every_item_an_equal_share_of_the_queries():
    rng = np.random.default_rng(0)
    queries, items = (unit(rng.normal(0.5, size=(rows, 4))) for rows in (5, 20))
    mass = np.array([10, 4, 3, 2, 1])
    offsets = balance(queries, mass, items, 0.3)
    bias = replace(empty_bank(4), keels=queries, keel_offsets=offsets, keel_weight=1, temperature=0.3).bias(
        items
    )

    def shares(scores):
        return mass @ softmax(scores / 0.3, axis=1)

    assert shares(queries @ items.T).max() > 1.5
    np.testing.assert_allclose(shares(queries @ items.T - bias), 1, atol=0.02)
