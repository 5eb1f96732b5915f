from pathlib import Path

import numpy as np
import pytest

from acp_retrieval.models.arrays import unit
from acp_retrieval.models.teaching.adapter import Examples, learn, load_adapter, save_adapter, with_marks
from acp_retrieval.models.teaching.pca import fit_pca, link, spread
from tests.models.teaching.worlds import make_world

WORLD = make_world()
ONE_OF_EACH = np.arange(12)
GIBBERISH = unit(np.random.default_rng(1).standard_normal((1, 96), np.float32))


def test_one_caption_of_each_kind_reaches_the_uncaptioned_items():
    taught = WORLD.adapter(ONE_OF_EACH).apply(WORLD.texts, WORLD.captions)
    assert WORLD.precision(WORLD.captions) < 0.6
    assert WORLD.precision(taught) > 0.9


def test_a_query_unlike_every_caption_is_left_exactly_as_it_is():
    others = np.flatnonzero(WORLD.kinds > 1)
    taught = WORLD.adapter([0]).apply([WORLD.texts[row] for row in others], WORLD.captions[others])
    np.testing.assert_array_equal(taught, WORLD.captions[others])


def test_a_model_that_finds_the_very_item_is_not_blurred():
    world = make_world(confused=False)
    taught = world.adapter(np.arange(60)).apply(world.texts[60:], world.captions[60:])
    np.testing.assert_array_equal((taught @ world.items.T).argmax(axis=1), np.arange(60, 240))


def test_a_few_vague_captions_among_good_ones_teach_nothing():
    world = make_world(confused=False)
    examples = world.examples(np.arange(60))
    examples.captions[:10] = world.captions[61:71]  # each describes an item of another kind
    adapter = learn(world.graph().pca, examples, spread(world.graph(), examples.items))
    np.testing.assert_array_equal(
        adapter.apply(world.texts[60:100], world.captions[60:100]), world.captions[60:100]
    )


def test_a_query_depends_on_no_other_and_keeps_the_scale_of_its_scores():
    adapter = WORLD.adapter(ONE_OF_EACH)
    together = adapter.apply(WORLD.texts, WORLD.captions)
    alone = adapter.apply(WORLD.texts[50:51], WORLD.captions[50:51])
    np.testing.assert_allclose(alone[0], together[50], atol=1e-5)
    before, after = WORLD.captions @ WORLD.items.T, together @ WORLD.items.T
    np.testing.assert_allclose(after.mean(axis=1), before.mean(axis=1), atol=1e-4)
    np.testing.assert_allclose(after.std(axis=1), before.std(axis=1), rtol=0.15)


@pytest.mark.parametrize("query", ["zorblax", "ZORBLAX's", "an old photo of Zorblax in the snow"])
def test_a_made_up_name_finds_its_item_and_then_those_like_it(query):
    adapter = WORLD.adapter([3, 4], ["the river at zorblax", "a road"])
    best = np.argsort(-(adapter.apply([query], GIBBERISH) @ WORLD.items.T)[0])
    assert best[0] == 3
    assert (WORLD.kinds[best[:15]] == 3).all()


def test_a_name_finds_all_of_its_items_however_unlike_they_are():
    adapter = WORLD.adapter(
        [0, 5, 10, 7], ["Quenby farm", "the bridge at Quenby", "our dog, Quenby", "a church"]
    )
    scores = (adapter.apply(["quenby"], GIBBERISH) @ WORLD.items.T)[0]
    assert set(np.argsort(-scores)[:3]) == {0, 5, 10}


@pytest.mark.parametrize("rows", [[0], [0, 0, 0], [0, 1], [0, 1, 2, 3, 4]])
def test_a_target_of_a_few_or_equal_items_gives_finite_scores(rows):
    pca = fit_pca(WORLD.items[rows])
    examples = Examples(["Zorblax", "!"], "en", WORLD.captions[:2], np.zeros(2, int), WORLD.items[:1])
    adapter = learn(pca, examples, spread(link(pca), examples.items))
    scores = adapter.apply(["zorblax"], WORLD.captions[5:6]) @ WORLD.items[rows].T
    assert np.abs(scores).max() < 2
    assert scores[0, 0] == pytest.approx(scores.max(), abs=1e-6)


def test_equal_captions_give_equal_files_that_read_back(tmp_path):
    for name in "ab":
        save_adapter(adapter := WORLD.adapter(ONE_OF_EACH, ["Zorblax", *WORLD.texts[1:12]]), tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    texts = ["at Zorblax", *WORLD.texts[1:]]
    read = load_adapter(tmp_path / "a")
    np.testing.assert_array_equal(read.apply(texts, WORLD.captions), adapter.apply(texts, WORLD.captions))


def test_marks_raise_items_like_the_right_ones_and_lower_those_like_the_wrong():
    pca, query, none = fit_pca(WORLD.items), WORLD.captions[0], WORLD.items[:0]

    def mean_score(moved, kind):
        return (WORLD.items[WORLD.kinds == kind][1:] @ moved).mean()

    marked = with_marks(pca, query, WORLD.items[[0]], WORLD.items[[1]])
    assert mean_score(query, 0) < mean_score(query, 1)
    assert mean_score(marked, 0) > mean_score(marked, 1)
    assert mean_score(with_marks(pca, query, none, WORLD.items[[1]]), 1) < mean_score(query, 1)


def test_an_adapter_that_an_earlier_release_stored_loads_and_is_saved_as_the_same_bytes(tmp_path):
    (stored,) = Path(__file__).parents[2].glob("released/format-2/run/stages/teach/*/lesson.safetensors")
    adapter = load_adapter(stored)
    assert adapter.prototypes.shape == adapter.items.shape
    assert adapter.miss_weights.shape == adapter.owners.shape
    save_adapter(adapter, tmp_path / "adapter.safetensors")
    assert (tmp_path / "adapter.safetensors").read_bytes() == stored.read_bytes()
