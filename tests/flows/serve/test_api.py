import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from acp_retrieval.flows.serve import api
from acp_retrieval.pipeline import previews
from acp_retrieval.pipeline.search.searcher import Searcher
from tests.projects import shape


def ids(response):
    return [hit["id"] for hit in response.raise_for_status().json()]


@pytest.mark.parametrize("adapted", [True, False])
def test_the_endpoint_gives_the_hits_of_a_search(client, mixed, adapted):
    hits = Searcher(mixed.plan()).search("a green square", 50, adapted=adapted)
    found = client.get("/api/search", params={"q": "a green square", "top": 50, "adapted": adapted}).json()
    assert found == [hit.as_json() for hit in hits]
    assert any("start" in hit for hit in found)


@pytest.mark.parametrize(
    "options",
    [
        {"type": "video"},
        {"folder": ["trips"], "before": "2020"},
        {"after": "2020-01"},
        {"right": ["blue-circle.png", "scan.tiff"], "wrong": ["green-square.png"]},
    ],
)
def test_the_endpoint_takes_filters_and_marks(client, mixed, options):
    hits = Searcher(mixed.plan()).search("a green square", 50, **options)
    asked = {"q": "a green square", "top": 50}
    found = client.get("/api/search", params=asked | options).json()
    assert found == [hit.as_json() for hit in hits] != client.get("/api/search", params=asked).json()


def test_a_query_that_is_cut_says_so_in_a_header(client):
    assert "token limit" in client.get("/api/search", params={"q": "red " * 900}).headers["acp-notices"]
    assert client.get("/api/search", params={"q": "red"}).headers["acp-notices"] == "[]"


def test_more_like_this_leaves_out_the_item_itself(client):
    found = ids(client.get("/api/search", params={"like": "red-circle.png", "top": 100}))
    everything = ids(client.get("/api/search", params={"q": "a shape", "top": 100}))
    assert sorted([*found, "red-circle.png"]) == sorted(everything)


def test_an_uploaded_picture_finds_its_own_file_first(client, mixed):
    picture = (mixed.folder / "target" / "blue-square.png").read_bytes()
    token = client.post("/api/pictures", content=picture).json()
    assert ids(client.get("/api/search", params=token))[0] == "blue-square.png"


@pytest.mark.parametrize("content", [b"", b"a letter", b"ffconcat version 1.0\nfile scenes.webm\n"])
def test_an_upload_that_is_no_picture_is_explained(client, content):
    response = client.post("/api/pictures", content=content)
    assert response.status_code == 400
    assert "That picture cannot be read" in response.json()["error"]


@pytest.mark.parametrize("declares_its_length", [True, False])
def test_an_upload_past_the_limit_is_refused(client, monkeypatch, declares_its_length):
    monkeypatch.setattr(api, "MAX_UPLOAD_BYTES", 1000)
    chunks = [bytes(600), bytes(600)]
    response = client.post("/api/pictures", content=b"".join(chunks) if declares_its_length else iter(chunks))
    assert response.status_code == 413


@pytest.mark.parametrize(
    ("params", "status", "message"),
    [
        ({"q": "  "}, 400, "The query is empty"),
        ({"q": "a" * 10_001}, 400, "may have 10,000 characters"),
        ({"q": "red", "top": 0}, 400, "`top`"),
        ({"q": "red", "top": "many"}, 400, "`top`"),
        ({"q": "red", "like": "red-circle.png"}, 400, "at a time"),
        ({"like": "absent.png"}, 404, "not in the index"),
        ({"picture": "forgotten"}, 404, "Upload it again"),
        ({"picture": "../../current.json"}, 404, "Upload it again"),
        ({"q": "red", "type": "sound"}, 400, "image or video"),
        ({"q": "red", "after": "last week"}, 400, "Give a date"),
        ({"q": "red", "right": "absent.png"}, 400, "absent.png"),
        ({"like": "red-circle.png", "wrong": "red-square.png"}, 400, "by text"),
    ],
)
def test_a_bad_request_says_what_is_wrong(client, params, status, message):
    response = client.get("/api/search", params=params)
    assert response.status_code == status
    assert message in response.json()["error"]


def test_every_hit_s_file_can_be_fetched(client):
    for hit in client.get("/api/search", params={"q": "a shape", "top": 100}).json():
        assert client.get("/api/file", params={"id": hit["id"]}).content == Path(hit["path"]).read_bytes()


def test_a_video_is_served_in_ranges(client, mixed):
    whole = (mixed.folder / "target" / "scenes.webm").read_bytes()
    response = client.get("/api/file", params={"id": "scenes.webm#t=3,6"}, headers={"Range": "bytes=100-199"})
    assert (response.status_code, response.headers["content-type"]) == (206, "video/webm")
    assert response.content == whole[100:200]


def test_a_window_s_thumbnail_shows_its_own_moment(client):
    for name, strongest in (("scenes.webm#t=0,3", 0), ("scenes.webm#t=3,6", 1), ("scenes.webm#t=6,9", 2)):
        picture = Image.open(io.BytesIO(client.get("/api/thumbnail", params={"id": name}).content))
        centre = picture.getpixel((32, 36))
        assert centre.index(max(centre)) == strongest


def test_a_thumbnail_shows_the_time_asked_for_and_is_not_sent_twice(client):
    asked = {"id": "old.avi", "t": 0}
    response = client.get("/api/thumbnail", params=asked)
    assert np.argmax(Image.open(io.BytesIO(response.content)).getpixel((32, 36))) == 0
    held = {"If-None-Match": response.headers["etag"]}
    assert client.get("/api/thumbnail", params=asked, headers=held).status_code == 304
    assert client.get("/api/thumbnail", params={"id": "old.avi"}, headers=held).status_code == 200


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ('{"id": "absent.png", "text": "a dog"}', 404),
        ('{"id": "red-circle.png"}', 400),
        ('{"id": "red-circle.png", "text": "\\ud800"}', 400),
        ('{"id": "absent.png", "content": "no hash", "text": "a dog"}', 400),
        ("a dog", 400),
        pytest.param(" " * (2 << 20), 413, id="huge"),
    ],
)
def test_a_bad_caption_is_refused_and_writes_nothing(client, mixed, body, status):
    response = client.post("/api/captions", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == status
    assert not mixed.plan().typed_captions.exists()


def test_a_caption_file_that_cannot_be_read_is_named_and_searches_go_on(own, serve):
    own.plan().typed_captions.write_text("red-circle.png,a ball\n")
    response = serve(own).get("/?q=red")
    assert response.status_code == 200
    assert "lost its header" in response.text


@pytest.mark.parametrize("route", ["/api/file", "/api/thumbnail"])
def test_only_indexed_files_are_served(own, serve, route):
    client, target = serve(own), own.folder / "target"
    shape("pink", "circle").save(target / "later.png")
    for name in (
        "later.png",
        "../source/large-red-circle.png",
        str(target / "red-circle.png"),
        "../acp.yaml",
    ):
        assert client.get(route, params={"id": name}).status_code == 404
    assert client.get(route, params={"id": "red-circle.png"}).status_code == 200


@pytest.mark.parametrize("slow_to_hash", [0, 1 << 30])
def test_a_file_that_has_gone_or_changed_is_not_served(finished, serve, monkeypatch, slow_to_hash):
    monkeypatch.setattr(previews, "_SLOW_TO_HASH_BYTES", slow_to_hash)
    client, target = serve(finished), finished.folder / "target"
    assert client.get("/api/thumbnail", params={"id": "red-square.png"}).status_code == 200
    (target / "red-circle.png").unlink()
    shape("pink", "square").save(target / "red-square.png")
    (target / "red-triangle.png").unlink()
    (target / "red-triangle.png").symlink_to(finished.path)
    (target / "blue-circle.png").touch()
    for route in ("/api/file", "/api/thumbnail"):
        for name, why in (("red-circle", "gone"), ("red-square", "changed"), ("red-triangle", "changed")):
            assert f"The file has {why}" in client.get(route, params={"id": f"{name}.png"}).json()["error"]
        assert client.get(route, params={"id": "blue-circle.png"}).status_code == 200


def test_features_without_files_are_searched_and_shown_by_name(project, serve):
    random = np.random.default_rng(0)
    for domain in ("source", "target"):
        for path in list((project.folder / domain).iterdir()):
            np.save(path.with_suffix(".npy"), random.normal(size=8))
            path.unlink()
    project.path.write_text(
        "preset: compact\nworkdir: run\nsource: {captions: source.csv}\n"
        "features: {mine: {source: source, target: target}}\n"
    )
    project.run()
    client = serve(project)
    assert '<span class="missing">red-circle</span>' in client.get("/?q=red").text
    assert "no file" in client.get("/api/file?id=red-circle").json()["error"]
    assert ">red-circle</span>" in (project.workdir / "report.html").read_text()


def test_a_new_index_is_picked_up_with_the_config_that_made_it(finished, serve):
    client, everything = serve(finished), {"q": "a pink circle", "top": 100}
    assert "new.png" not in ids(client.get("/api/search", params=everything))
    shape("pink", "circle").save(finished.folder / "target" / "new.png")
    finished.path.write_text(finished.path.read_text() + "train: {seed: 1}\n")
    finished.run()
    assert "new.png" in ids(client.get("/api/search", params=everything))
    assert "Changed since" not in client.get("/").text


def test_a_damaged_index_leaves_the_earlier_one_serving(own, serve):
    client = serve(own)
    before = client.get("/api/search", params={"q": "red"}).json()
    (own.workdir / "current.json").write_text("{")
    assert client.get("/api/search", params={"q": "red"}).json() == before
    assert "from the earlier index" in client.get("/").text
