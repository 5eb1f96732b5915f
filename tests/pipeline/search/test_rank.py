"""Two passes against one exact scan, on galleries that are drawn at random."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_retrieval.errors import UserError
from acp_retrieval.models.arrays import unit
from acp_retrieval.models.retriever import save_retriever, zero_shot
from acp_retrieval.models.scoring import Gallery, offsets_of
from acp_retrieval.pipeline.engine.cache import build_output
from acp_retrieval.pipeline.search import segments
from acp_retrieval.pipeline.search.codes import coded_blocks
from acp_retrieval.pipeline.search.rank import Ranking

MODEL = "model.safetensors"


def drawn(random, items, width, most_frames, spread):
    """Rows around one direction, as a model's are. A small `spread` makes near ties."""
    counts, centre = random.integers(0, most_frames + 1, items), random.normal(size=width) ** 3
    rows, frames = (
        unit(centre + spread * random.normal(size=(count, width))).astype(np.float32)
        for count in (items, counts.sum())
    )
    bias, frame_bias = (spread * random.random(len(some), np.float32) / 50 for some in (rows, frames))
    return Gallery(rows, bias, frames, frame_bias, offsets_of(counts))


def coded(parent, gallery):
    def build(folder):
        save_retriever(zero_shot(gallery.rows.shape[1]), folder / MODEL, "{}")
        own = {file: getattr(gallery, field) for field, file in segments.gallery_files(MODEL).items()}
        segments.write_arrays(folder, [own | {segments.FRAME_COUNTS: np.diff(gallery.offsets)}])
        blocks = coded_blocks(gallery)
        segments.write_arrays(
            folder, ({segments.code_file(MODEL, k): v for k, v in b.items()} for b in blocks)
        )

    return build_output(parent, "key", build)


@given(
    st.integers(0, 99),
    st.sampled_from([1, 40, 5000]),
    st.sampled_from([3, 48]),
    st.sampled_from([0, 3]),
    st.sampled_from([0, 0.01, 1]),
    st.booleans(),
)
def test_two_passes_give_the_exact_order(tmp_path_factory, seed, items, width, most_frames, spread, biased):
    random = np.random.default_rng(seed)
    gallery = drawn(random, items, width, most_frames, spread)
    ranking = Ranking(coded(tmp_path_factory.mktemp("index"), gallery), MODEL)
    query = unit(random.normal(size=(1, width))).astype(np.float32)
    if not biased:
        gallery = replace(gallery, bias=0 * gallery.bias, frame_bias=0 * gallery.frame_bias)
    (exact,), (scores,) = ranking.model.scoring.scores(query, gallery), ranking.score(query, biased=biased)
    assert (scores.bounds >= exact).all()
    among = np.flatnonzero(random.random(items) < 0.7)
    found = dict(islice(scores.best_first(among, expected=4), 50))
    assert found.keys() <= set(among)
    np.testing.assert_allclose(list(found.values()), np.sort(exact[among])[::-1][:50], atol=1e-6)
    np.testing.assert_allclose(list(found.values()), exact[list(found)], atol=1e-6)


def test_few_rows_are_read_and_a_damaged_one_among_them_is_noticed(tmp_path):
    gallery = drawn(np.random.default_rng(0), 5000, 48, 0, 1)
    output, query = coded(tmp_path, gallery), gallery.rows[-1:]
    (scores,) = Ranking(output, MODEL).score(query, biased=False)
    tenth = list(islice(scores.best_first(None, 20), 10))[-1][1]
    assert np.count_nonzero(scores.bounds >= tenth) < 50

    path = output.folder / "model-embeddings.npy"
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    (scores,) = Ranking(output, MODEL).score(query, biased=False)
    with pytest.raises(UserError, match=r"embeddings\.npy is missing or damaged"):
        next(scores.best_first(None, 20))
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(UserError, match="damaged"):
        next(Ranking(output, MODEL).score(query, biased=False))
