import numpy as np
import pytest

from acp_retrieval.pipeline.groups import VOCABULARY, Wording, visual_groups, words_file
from acp_retrieval.pipeline.search.pointer import open_index
from acp_retrieval.pipeline.stages.labels import nearest_words
from acp_retrieval.pipeline.teaching import TargetCaptions
from tests.image_text import write_image_text_model


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["A dog on the grass.", "Two dogs on grass", "A dog's ball"], ["dog", "grass"]),
        (["एक कुत्ता", "कुत्ता, घास", "कुत्ता"], ["कुत्ता"]),
        (["a", "the 12", ""], []),
    ],
)
def test_words_are_whole_and_come_once_without_fillers_or_strays(texts, expected):
    assert Wording([*texts, "a red car", "a blue car"]).telling({0: 1, 1: 1, 2: 1}) == expected


def test_a_word_that_every_text_has_tells_little():
    texts = [f"emoji of {name}" for name in ("rain", "sun", "snow", "fog")]
    assert Wording(texts).telling({0: 1})[0] == "rain"


def test_labels_describe_their_items_and_the_user_s_own_words_come_first(finished_once):
    index = open_index(finished_once.plan())
    groups = visual_groups(finished_once.workdir, index)
    for group in groups.values():
        names = " ".join(index.item(row).id for row in group.rows)
        assert any(word in names for word in group.label.split(", "))
    taught = visual_groups(finished_once.workdir, index, TargetCaptions(["the Lakeside"], [[0]], [None], {}))
    assert [keel for keel, group in taught.items() if group.label.startswith("lakeside")] == [index.keels[0]]


def test_without_captions_common_words_serve_and_without_those_a_typical_file(project):
    write_image_text_model(project.folder / "model")
    project.path.write_text(
        f"experts: [{project.folder / 'model'}]\nworkdir: run\ntarget: {{media: target}}\n"
    )
    project.run()
    index = open_index(project.plan())
    for group in visual_groups(project.workdir, index).values():
        assert set(group.label.split(", ")) <= set(VOCABULARY)
    words_file(project.workdir).write_text('{"keels": "of another model", "words": [[0, ["cat"]]]}')
    for group in visual_groups(project.workdir, index).values():
        assert group.label == f"like {index.item(group.rows[0]).id}"


def test_a_subject_that_the_source_lacks_is_named_by_a_common_word():
    dog, zebra, boat = np.eye(3)
    source = ["a dog running", "a dog asleep", "a boat"], np.stack([dog, dog, boat])
    common = ["zebra", "animal", "ship"], np.stack([0.8 * zebra, 0.3 * (dog + zebra), 0.8 * boat])
    assert nearest_words(np.stack([dog, zebra]), [source, common]) == [["dog"], ["zebra"]]
