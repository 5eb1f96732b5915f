import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.catalogue.evaluation_set import EvaluationSet, read_evaluation_set
from acp_retrieval.pipeline.catalogue.items import Item
from tests.pipeline.catalogue.folders import configure, put

ITEMS = [
    Item("a.jpg", "a.jpg", "a", False),
    Item("b.jpg", "b.jpg", "b", False),
    Item("v.mp4#t=0,10", "v.mp4", "v", True, 0, 10),
    Item("v.mp4#t=10,20", "v.mp4", "v", True, 10, 20),
]
CAPTIONS = "id,split,caption\nv,test,a film\na,val,one\na,val,two\ngone,test,lost\n"


def gallery(folder, captions=CAPTIONS, **keys):
    put(folder, {"queries.csv": captions})
    return read_evaluation_set(configure(folder, evaluation={"captions": "queries.csv"} | keys), ITEMS)


def test_the_gallery_is_the_captioned_items_and_a_video_holds_all_its_windows(tmp_path):
    assert gallery(tmp_path) == EvaluationSet(
        [[0], [2, 3]], ["a.jpg", "v.mp4"], ["one", "two", "a film"], [0, 0, 1], 1
    )


def test_a_split_sets_the_gallery_with_its_uncaptioned_items(tmp_path):
    assert gallery(tmp_path, split=["b", "v"]) == EvaluationSet(
        [[1], [2, 3]], ["b.jpg", "v.mp4"], ["a film"], [1], 1
    )
    assert gallery(tmp_path, split="val") == EvaluationSet([[0]], ["a.jpg"], ["one", "two"], [0, 0], 0)


@pytest.mark.parametrize("captions", ["video,start,end,text\nv,12,15,a goal\n", "v.mp4#t=12,15\ta goal\n"])
def test_a_timed_caption_is_a_query_for_its_whole_video_and_keeps_its_times(tmp_path, captions):
    assert gallery(tmp_path, captions) == EvaluationSet(
        [[2, 3]], ["v.mp4"], ["a goal"], [0], 0, {0: (12, 15)}
    )


def test_without_captions_that_fit_there_is_a_message(tmp_path):
    with pytest.raises(UserError, match=r"no caption matches.*`evaluation\.captions` and `target\.media`"):
        gallery(tmp_path, "x.jpg,a dog\n")
    with pytest.raises(UserError, match=r"evaluation\.captions"):
        read_evaluation_set(configure(tmp_path), ITEMS)
