import numpy as np
import pytest
from scipy.special import softmax

from acp_retrieval.models.arrays import unit
from acp_retrieval.models.scoring import Gallery, Scoring, offsets_of, ungated

COUNTS = [0, 3, 0, 0, 2, 5, 0]


@pytest.fixture
def scene():
    rng = np.random.default_rng(0)
    queries, rows, frames = (unit(rng.normal(size=(n, 4))) for n in (20, len(COUNTS), sum(COUNTS)))
    gallery = Gallery(rows, rng.random(len(rows)), frames, rng.random(len(frames)), offsets_of(COUNTS))
    return Scoring(0.2, 1, np.cov(rows.T, bias=True), 0.4, 0.5), queries, gallery


def test_scores_and_best_frames_match_a_plain_loop(scene):
    scoring, queries, gallery = scene
    gates = np.interp((queries @ gallery.rows.T).std(axis=1), [0.4, 0.5], [0, 1])
    assert {0, 1} < set(gates)
    for query, gate, found in zip(queries, gates, scoring.scores(queries, gallery), strict=True):
        expected, best = gallery.rows @ query - gate * gallery.bias, np.zeros(len(gallery))
        frames = np.split(gallery.frames @ query - gate * gallery.frame_bias, gallery.offsets[1:-1])
        for item, own in enumerate(frames):
            if len(own):
                expected[item], best[item] = softmax(own / 0.2) @ own, own.argmax()
        np.testing.assert_allclose(found, expected)
        np.testing.assert_array_equal(scoring.best_frames(query, gallery), best)


@pytest.mark.parametrize("items", [[5, 0, 1], [3, 4, 5], [2], []])
def test_a_score_depends_on_no_other_query_and_no_other_item(scene, items):
    scoring, queries, gallery = scene
    alone = scoring.scores(queries[3:4], gallery.take(np.array(items, int)))
    np.testing.assert_allclose(alone, scoring.scores(queries, gallery)[3:4, items])


def test_a_still_video_scores_as_its_picture_however_long_and_whatever_else_it_shows():
    picture, other = np.eye(2)
    frames = np.array([picture] * 2 + [picture] * 30 + [picture] + [other] * 30)
    gallery = Gallery(np.array([picture] * 4), np.zeros(4), frames, np.zeros(63), offsets_of([0, 2, 30, 31]))
    np.testing.assert_allclose(ungated(0.01).scores(picture[None], gallery), 1)
