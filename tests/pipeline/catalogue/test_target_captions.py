import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.captions.typed import save_caption
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.catalogue.target_captions import target_captions
from acp_retrieval.pipeline.plan import load_plan

ITEMS = [
    Item("=a.jpg", "=a.jpg", "1", False),
    Item("b.jpg", "b.jpg", "2", False),
    Item("copy of b.jpg", "copy of b.jpg", "2", False),
    *(Item(f"v.mp4#t={at},{at + 10}", "v.mp4", "3", True, at, at + 10) for at in (0, 10, 20)),
]


def plan_with(folder, **files):
    for name, content in files.items():
        (folder / name).write_text(content)
    (folder / "acp.yaml").write_text(f"target: {{media: photos, captions: [{', '.join(files)}]}}")
    return load_plan(folder / "acp.yaml")


def described(plan):
    captions = target_captions(plan, ITEMS)
    return dict(zip(captions.texts, captions.rows, strict=True))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("\ufeffid,caption\r\n=a.jpg,\r\nb.jpg,\r\n", {}),
        ("id,caption\n", {}),
        ("\ufeffid;caption\r\n'=a.jpg;'-5, and snow\r\nb.jpg;\r\n;\r\n", {"-5, and snow": [0]}),
        ('{"b": ["a dog"]}', {"a dog": [1, 2]}),
        ('id,caption\nv.mp4,all of it\n"v.mp4#t=10,20",a window', {"all of it": [3, 4, 5], "a window": [4]}),
        ("video,start,end,text\nv,9,25,long\nv,12,13,short\nv,50,60,outside", {"long": [4, 5], "short": [4]}),
    ],
)
def test_captions_in_any_layout_find_their_items_copies_and_moments(tmp_path, content, expected):
    assert described(plan_with(tmp_path, mine=content)) == expected


def test_typed_captions_join_those_of_the_config_and_outlive_their_files(tmp_path):
    plan = plan_with(tmp_path, one="id,caption\nb.jpg,a dog", two="id,caption\nb.jpg,a dog\nb.jpg,a pup")
    save_caption(plan, "gone.jpg", "lost")
    assert target_captions(plan, ITEMS).left_out == {"captions without a file": ["gone.jpg"]}
    save_caption(plan, "=a.jpg", "=typed")
    assert target_captions(plan, ITEMS).texts == ["=typed", "a dog", "a pup"]


def test_a_file_for_another_collection_is_refused(tmp_path):
    with pytest.raises(UserError, match="no caption matches a file"):
        described(plan_with(tmp_path, mine="id,caption\nother.jpg,a dog"))
