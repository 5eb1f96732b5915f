from hypothesis import given
from hypothesis import strategies as st

from acp_retrieval.features.files import digest
from acp_retrieval.pipeline.catalogue.items import Caption, Domain, Item
from acp_retrieval.pipeline.catalogue.sample import draw_items, draw_pairs

PAIRS = st.lists(st.tuples(st.integers(0, 9), st.sampled_from("abcd")), min_size=1)


def sampled(pairs, limit):
    items = [
        Item(f"{row}.jpg", f"{row}.jpg", digest(content), False) for row, (content, _) in enumerate(pairs)
    ]
    captions = [Caption(row, text) for row, (_, text) in enumerate(pairs)]
    drawn, sample = draw_pairs(Domain({}, items, captions), limit), draw_items(items, limit)
    assert drawn.items == sample
    owners = [drawn.items[owner].content for owner in drawn.owners]
    return list(zip(owners, drawn.texts, strict=True)), [item.content for item in sample]


@given(PAIRS, st.integers(1, 30), st.randoms())
def test_names_order_and_copies_do_not_change_the_sample(pairs, limit, random):
    assert sampled(random.sample(pairs * 2, 2 * len(pairs)), limit) == sampled(pairs, limit)


@given(PAIRS, st.integers(1, 30))
def test_a_bounded_sample_holds_true_pairs_of_as_many_items_as_it_can(pairs, limit):
    drawn, target = sampled(pairs, limit)
    assert set(drawn) <= {(digest(content), text) for content, text in pairs}
    assert len(drawn) == min(limit, len(set(pairs)))
    assert len(dict(drawn)) == len(target) == min(limit, len(dict(pairs)))
