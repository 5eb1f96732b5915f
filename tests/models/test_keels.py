import numpy as np
import pytest

from acp_retrieval.errors import DataError
from acp_retrieval.models.keels import Keels, fit_keels, keel_cosines

KEY = "train.visual_keels"


def scattered(rows):
    return np.random.default_rng(0).normal(size=(rows, 8)).astype(np.float32)


def test_each_keel_is_the_mean_of_the_centred_unit_vectors_nearest_to_it():
    vectors = scattered(60) + 3
    keels = fit_keels(vectors, 4, 0, KEY)
    points = vectors - vectors.mean(axis=0)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    nearest = np.linalg.norm(points[:, None] - keels.centres, axis=2).argmin(axis=1)
    means = [points[nearest == keel].mean(axis=0) for keel in range(4)]
    np.testing.assert_allclose(keels.centres, means, atol=1e-5)


def test_the_seed_alone_decides_the_keels():
    first, again, other = (fit_keels(scattered(2000), 20, seed, KEY).centres for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_the_default_count_grows_with_the_data():
    counts = [len(fit_keels(scattered(rows), None, 0, KEY).centres) for rows in (1, 3, 50, 1000)]
    assert counts[0] == 1
    assert counts == sorted(set(counts))


@pytest.mark.parametrize("distinct", [1, 3])
def test_repeated_rows_give_fewer_keels_and_no_nan(distinct):
    vectors = np.repeat(scattered(distinct), 100, axis=0)
    keels = fit_keels(vectors, None, 0, KEY)
    assert len(keels.centres) == distinct
    assert np.isfinite(keel_cosines(keels, vectors)).all()


def test_more_keels_than_distinct_rows_names_the_key_and_the_limit():
    with pytest.raises(DataError, match=rf"`{KEY}` asks for 5 keels.*Set it to 3 or fewer"):
        fit_keels(np.repeat(scattered(3), 10, axis=0), 5, 0, KEY)


def test_nan_features_are_refused_by_row():
    vectors = scattered(10)
    vectors[7, 2] = np.nan
    with pytest.raises(DataError, match="Row 7"):
        fit_keels(vectors, 2, 0, KEY)


def test_cosines_are_taken_after_centring():
    keels = Keels(mean=np.array([1.0, 1.0]), centres=np.array([[2.0, 0.0], [0.0, -0.5]]))
    np.testing.assert_allclose(keel_cosines(keels, np.array([[4.0, 5.0]])), [[0.6, -0.8]], rtol=1e-6)
