import numpy as np
import pytest

from acp_retrieval.models.teaching.validation import also_right, compare, held_out_queries, own_ranks
from tests.models.teaching.worlds import make_world

WORLD = make_world()


def comparison(examples, rows):
    graph = WORLD.graph()
    held, taught = held_out_queries(graph, examples, 1000)
    own = [[rows[item]] for item in examples.owners[held]]
    excused = [[rows[item] for item in items] for items in also_right(graph.pca, examples, held)]
    before, after = (
        own_ranks(lambda some: some @ WORLD.items.T, queries, own, excused)
        for queries in (examples.captions[held], taught)
    )
    return compare(before, after, examples.owners[held])


def test_captions_that_help_are_found_to_help():
    found = comparison(WORLD.examples(np.arange(60)), range(60))
    assert 0 < found.interval[0] < found.unadapted - found.adapted < found.interval[1]


def test_a_caption_is_never_tried_by_an_adapter_that_saw_its_item():
    """Each has a name and a meaning of its own, which only an adapter that saw it could use."""
    rows = np.arange(40)
    examples = WORLD.examples(rows, [f"zorb{row}x" for row in rows])
    examples.captions[:] = np.random.default_rng(2).standard_normal(examples.captions.shape)
    found = comparison(examples, rows)
    assert found.adapted > 50
    assert found.interval[0] <= 0 <= found.interval[1]


def test_a_rank_is_that_of_the_best_own_row_with_ties_halved_and_excused_rows_passed_over():
    scores = np.array([[9.0, 8, 5, 5, 5, 1]])
    assert own_ranks(lambda _: scores.copy(), scores, [[2, 5]], [[0]]) == [3]


def test_more_captions_of_the_same_items_do_not_narrow_the_interval():
    before, after = np.random.default_rng(0).integers(1, 50, (2, 30))
    once = compare(before, after, np.arange(30))
    repeated = compare(np.repeat(before, 5), np.repeat(after, 5), np.repeat(np.arange(30), 5))
    assert repeated.interval == pytest.approx(once.interval)
