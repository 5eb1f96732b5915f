import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.captions.entries import (
    MAX_CAPTION_CHARACTERS,
    MAX_FILE_BYTES,
    MAX_LINE_CHARACTERS,
    Entry,
    Request,
)
from acp_retrieval.pipeline.captions.layouts import read_file

A, B = "a dog runs, fast", "two cats sleep"
PAIRS = [("a.jpg", A), ("b.jpg", B)]
CLEAN = f'image,caption\na.jpg,"{A}"\nb.jpg,{B}\n'


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("captions") / "captions.any"

    def read(content, **keys):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_file(Request(path, "source", **keys))

    return read


def pairs(entries):
    return [(entry.id, entry.text) for entry in entries if entry.text]


LAYOUTS = {
    "csv": CLEAN,
    "tsv": f"file_name\ttext\na.jpg\t{A}\nb.jpg\t{B}\n",
    "flickr30k": f"image_name| comment_number| comment\na.jpg| 0| {A}\nb.jpg| 0| {B}\n",
    "several ids": f'key,vid_key,video_id,sentence\nr0,m0,a.jpg,"{A}"\nr1,m1,b.jpg,{B}\n',
    "row numbers": f'id,original,caption\n1,a.jpg,"{A}"\n2,b.jpg,{B}\n',
    "unknown names": f'Bild,Beschreibung\na.jpg,"{A}"\nb.jpg,{B}\n',
    "one known name": f'image,Beschreibung\na.jpg,"{A}"\nb.jpg,{B}\n',
    "no header": f'a.jpg,"{A}"\nb.jpg,{B}\n',
    "no header, no quotes": f"a.jpg,{A}\nb.jpg,{B}\n",
    "no header, text first": f"{A}\ta.jpg\n{B}\tb.jpg\n",
    "lsmdc": "".join(f"{name}\t00.00.02.1\t00.00.04.0\t00.00.01.9\t00.00.04.2\t{t}\n" for name, t in PAIRS),
    "id text": f"# A comment\n#\n\na.jpg {A}\nb.jpg {B}\n",
    "json lines": "\n".join(json.dumps({"file_name": name, "text": text}) for name, text in PAIRS),
    "records": [{"image": name, "caption": text} for name, text in PAIRS],
    "records with lists": [{"videoID": name, "enCap": [text], "chCap": ["狗"]} for name, text in PAIRS],
    "wrapped records": {"annotations": [{"image_id": name, "caption": text} for name, text in PAIRS]},
    "pairs": PAIRS,
    "pandas": {"image": {"0": "a.jpg", "1": "b.jpg"}, "caption": {"0": A, "1": B}},
    "id to text": dict(PAIRS),
    "id to texts": {name: [text] for name, text in PAIRS},
    "id to words": {name: [text.split()] for name, text in PAIRS},
    "id to records": {name: [{"id": 1, "caption": text}] for name, text in PAIRS},
    "coco": {
        "licenses": [{"id": 1, "name": "a licence"}],
        "images": [{"id": 9, "file_name": "b.jpg", "coco_url": "x"}, {"id": 4, "file_name": "a.jpg"}],
        "annotations": [{"id": 9, "image_id": 4, "caption": A}, {"id": 4, "image_id": 9, "caption": B}],
    },
    "karpathy": {
        "dataset": "coco",
        "images": [
            {"filepath": "val2014", "filename": name, "imgid": 0, "sentids": [0], "sentences": [sentence]}
            for name, text in PAIRS
            for sentence in [{"tokens": ["x"], "raw": text, "sentid": 0}]
        ],
    },
    "msrvtt": {
        "videos": [
            {"id": 1, "video_id": name, "url": "u", "start time": 40, "end time": 50} for name, _ in PAIRS
        ],
        "sentences": [{"caption": text, "video_id": name, "sen_id": 1} for name, text in PAIRS],
    },
}
SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": f"sep=;\nimage;caption\na.jpg;{A}\nb.jpg;{B}\n",
    "case and spaces": CLEAN.replace("image,caption", " File Name , CAPTION "),
    "empty rows": CLEAN.replace("\n", "\n,\n  \n\n"),
    "title": f"My captions, spring\nName,Export 3\n,\n{CLEAN}",
    "title like a header": f"Captions, photos\n\n{CLEAN}",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces around quotes": CLEAN.replace(f'"{A}"', f' "{A}" '),
    "unquoted commas": CLEAN.replace('"', ""),
    "columns swapped": f'caption,image\n"{A}",a.jpg\n{B},b.jpg',
    "joined files": CLEAN.replace("b.jpg", "image,caption\nb.jpg"),
    "no-break spaces": CLEAN.replace(" ", "\xa0"),
    "padding with NUL": CLEAN.replace("sleep", "sleep\0\0"),
    "json with a mark": "\ufeff" + json.dumps(dict(PAIRS), indent=2).replace("\n", "\r\n"),
}


@pytest.mark.parametrize("name", LAYOUTS | SAVED)
def test_every_layout_gives_the_same_captions_whatever_the_file_is_called(read, name):
    entries = read((LAYOUTS | SAVED)[name])
    assert pairs(entries) == PAIRS
    assert {entry.span for entry in entries} == {None}


@pytest.mark.parametrize(
    "content",
    [
        "id,caption\n007,NA\n1.50,null\n",
        "007\tNA\n1.50\tnull\n",
        '{"id": "007", "text": "NA"}{"id": 1.50, "text": "null"}',
    ],
)
def test_ids_and_captions_stay_text(read, content):
    assert pairs(read(content)) == [("007", "NA"), ("1.50", "null")]


def test_a_caption_that_reads_like_a_column_name_does_not_make_a_header(read):
    rows = [("v1", "caption 1"), ("cat", "a cat"), ("dog", "second caption")]
    assert pairs(read("".join(f"{name}\t{text}\n" for name, text in rows))) == rows


def test_json_lines_may_have_one_line(read):
    assert pairs(read({"file_name": "a.jpg", "text": A})) == PAIRS[:1]


def test_id_and_text_allows_commas_in_every_caption_and_spaces_in_file_names(read):
    assert pairs(read("v1 a man, running\nv2 dogs, cats\n")) == [
        ("v1", "a man, running"),
        ("v2", "dogs, cats"),
    ]
    assert pairs(read("my dog.JPG it sits\n")) == [("my dog.JPG", "it sits")]


def test_stray_quotes_do_not_join_rows(read):
    texts = ['"Stop is on a sign', "a dog", 'a screen of 15"', '" Hello " on a wall', '"never closed']
    for header, delimiter in (("image,caption\n", ","), ("", "\t")):
        content = header + "".join(f"{n}.jpg{delimiter}{text}\n" for n, text in enumerate(texts))
        assert [entry.text for entry in read(content)] == texts


@given(
    st.lists(st.text('ab ,;|"\t\n', min_size=1).map(lambda text: f"x{text}x"), min_size=1, max_size=5),
    st.sampled_from(",;|\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_writes_is_read_back(read, texts, delimiter, quoting):
    rows = [(f"{number}.jpg", text) for number, text in enumerate(texts)]
    csv.writer(file := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(
        [("image", "text"), *rows]
    )
    assert pairs(read(file.getvalue())) == rows


JSON_VALUES = st.recursive(
    st.none() | st.integers(0, 3) | st.sampled_from(["a.jpg", "a dog", ""]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["images", "annotations", "id", "image_id", "caption", "timestamps"]), inner
        )
    ),
)


@given(JSON_VALUES | st.text('ab.jpg,;\t\n"#{[ '), st.booleans())
def test_any_file_gives_text_or_a_message(read, content, ids_only):
    try:
        entries = read(content, ids_only=ids_only)
    except UserError as error:
        assert "captions.any" in str(error)
    else:
        assert all(isinstance(entry.id, str) and isinstance(entry.text, str) for entry in entries)


@pytest.mark.parametrize(
    "content",
    [
        {"v": {"duration": 99, "timestamps": [[0, 2.5], [61, 90]], "sentences": [A, f"  {B}"]}},
        {
            "database": {
                "v": {
                    "annotations": [
                        {"segment": [0, 2.5], "sentence": A},
                        {"segment": [61, 90], "sentence": B},
                    ]
                }
            }
        },
        [
            {"video": "v", "start": 0, "end": 2.5, "text": A},
            {"video": "v", "start": 61, "end": 90, "text": B},
        ],
        f"video;Start time;End time;caption\nv;0;2,5;{A}\nv;1:01;00:01:30.0;{B}\n",
        f"v 0.0 2.5##{A}\nv 61 90##{B}\n",
    ],
)
def test_timed_sentences_keep_their_times_unless_told_not_to(read, content):
    assert read(content) == [Entry("v", A, span=(0, 2.5)), Entry("v", B, span=(61, 90))]
    assert read(content, timed=False) == [Entry("v", A), Entry("v", B)]


def test_numbered_caption_columns_are_all_read(read):
    assert pairs(read("image,caption_1,caption_2\na.jpg,one,two\nb.jpg,,three\n")) == [
        ("a.jpg", "one"),
        ("a.jpg", "two"),
        ("b.jpg", "three"),
    ]


@pytest.mark.parametrize(
    ("content", "named", "keys"),
    [
        (
            "image,caption,text\na.jpg,no,yes yes\n",
            "caption, text.*source.caption_column",
            {"caption_column": ("Text",)},
        ),
        ("image,fr,en\na.jpg,non,yes yes\n", "fr, en.*source.caption_column", {"caption_column": ("en",)}),
        (
            "a.jpg\tno no\tyes yes\n",
            r"2 \(no no\), 3 \(yes yes\).*caption_column",
            {"caption_column": ("3",)},
        ),
        ("video,image,text\nv.mp4,a.jpg,yes yes\n", "video, image.*source.id_column", {"id_column": "image"}),
        ([{"image": "a.jpg", "x": "no", "y": "yes yes"}], "x, y.*caption_column", {"caption_column": ("y",)}),
    ],
)
def test_columns_that_cannot_be_told_apart_are_named_with_the_key_that_settles_it(read, content, named, keys):
    with pytest.raises(UserError, match=named):
        read(content)
    assert pairs(read(content, **keys)) == [("a.jpg", "yes yes")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image,caption,split\na.jpg,ok,train\nb.jpg,a dog, running,train\n", "line 3.*double quotes"),
        ("video,start,end,caption\nv,soon,3,a dog\n", "line 2.*'soon'.*source.timed"),
        ("video,start,end,caption\nv,nan,3,a dog\n", "line 2.*'nan'"),
        ('{"file_name": "a.jpg", "text": "x"}\n{"file_name": "b.jpg" "text"}', "line 2.*not valid JSON"),
        ('[{"file_name": "a.jpg", "text": "a do', "cut short"),
        ('{"a.jpg": "one", "a.jpg": "two"}', "a.jpg.*twice"),
        ([{"image": "a.jpg", "text": "x"}, {"text": "y"}], "record 2.*no `image`"),
        ({"v": {"timestamps": [[0, 1]], "sentences": ["a", "b"]}}, r"\(v\).*2 sentences"),
        ("[" * 100_000, "nested too deeply"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        ("image,caption\na.jpg,café\n".encode("cp1252"), "not UTF-8.*a.jpg,caf"),
        (f"image,caption\na.jpg,{'x' * (MAX_CAPTION_CHARACTERS + 1)}", "a.jpg.*limit of 20,000"),
        ("a.jpg\t" + "x" * MAX_LINE_CHARACTERS, "line 1.*limit"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_broken_file_gives_its_name_the_place_and_the_cause(read, content, message):
    with pytest.raises(UserError, match=f"captions.any.*{message}"):
        read(content)


def test_a_misspelt_column_is_shown_beside_the_real_ones(read):
    with pytest.raises(UserError, match=r"no column `capton`.*image, caption"):
        read(CLEAN, caption_column=("capton",))


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(UserError, match="over the limit of 512 MB"):
        read_file(Request(tmp_path / "huge.csv", "source"))


def test_too_many_rows_are_refused(read, monkeypatch):
    monkeypatch.setattr("acp_retrieval.pipeline.captions.layouts.MAX_CAPTIONS", 2)
    assert len(read(CLEAN)) == 2
    with pytest.raises(UserError, match="limit of 2"):
        read(f"{CLEAN}c.jpg,one more")


def test_captions_come_in_one_spelling_that_hdf5_can_store(read):
    assert pairs(read('{"a.jpg": "cafe\\u0301 \\ud83d"}')) == [("a.jpg", "café")]


@pytest.mark.parametrize(
    "content",
    [
        "007\nmy clip\n",
        "video_id\n007\n\nmy clip\n",
        'id\n"007"\n"my clip"\n',
        "id,label\n007,3\nmy clip,4\n",
        ["007", "my clip"],
    ],
)
def test_a_list_of_ids_needs_no_captions(read, content):
    assert [entry.id for entry in read(content, ids_only=True)] == ["007", "my clip"]


@pytest.mark.parametrize("suffix", [".jpg", ""])
@pytest.mark.parametrize("above", [1, 30, 70, 80])
def test_a_table_that_was_sorted_with_its_header_among_the_rows_is_read_whole(read, suffix, above):
    rows = [(f"v{number}{suffix}", f"dog, {number}" if number % 9 == 0 else "") for number in range(80)]
    lines = [f"{name},{text}" for name, text in rows]
    entries = read("\n".join([*lines[:above], "id,caption", *lines[above:]]))
    assert pairs(entries) == [row for row in rows if row[1]]


def test_a_second_caption_column_is_read_though_its_first_caption_is_far_down(read):
    rows = "".join(f"{number}.jpg,a dog,\n" for number in range(80))
    assert pairs(read(f"id,caption,caption_2\n{rows}z.jpg,,a cat"))[-1] == ("z.jpg", "a cat")
