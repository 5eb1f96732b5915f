import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge

from acp_retrieval.models.arrays import group_means, unit
from acp_retrieval.models.training import start


@pytest.mark.parametrize("max_anchors", [40, 10])
def test_a_source_item_is_predicted_as_by_a_kernel_ridge_that_never_saw_it(
    make_world, monkeypatch, max_anchors
):
    monkeypatch.setattr(start, "MAX_ANCHORS", max_anchors)
    data = make_world(40, 5).data
    found = start.closed_form_start(data)
    items, words = found.visual.project(data.source), found.text.basis.shape[1]
    described = group_means(found.text.project(data.captions), data.owners, 40)
    answers = described * np.diag(found.text.weights)[:words]
    anchors = start.choose_anchors(items, found.visual.project(data.target))

    def predicted(rows, points):
        # Between unit rows, exp(g·(cos − 1)) is the Gaussian kernel with gamma g/2.
        ridge = KernelRidge(alpha=start.VISUAL_RIDGE, kernel="rbf", gamma=start.VISUAL_SHARPNESS / 2)
        return unit(ridge.fit(items[rows], answers[rows]).predict(points))

    for item in range(0, 40, 3):
        expected = predicted([row for row in anchors if row != item], items[[item]])
        np.testing.assert_allclose(found.source[[item], -words:], expected, atol=1e-4)
    expected = predicted(anchors, found.visual.project(data.target))
    np.testing.assert_allclose(found.target[:, -words:], expected, atol=1e-4)


def test_a_source_too_large_keeps_neighbours_of_every_target_item_even_a_remote_one(monkeypatch):
    def on_circle(*degrees):
        return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=1)

    monkeypatch.setattr(start, "MAX_ANCHORS", 3)
    chosen = start.choose_anchors(on_circle(270, 1, 5, 10, 15, 100), on_circle(0, 150))
    assert {1, 5} < set(chosen)
