import pytest
from playwright.sync_api import expect

from acp_retrieval.flows.serve import pages
from tests.flows.serve.browser.reading import COLOUR, frame, in_url, open_item, ranked, shown

RECORD_PLAY = """{
    const play = HTMLMediaElement.prototype.play;
    HTMLMediaElement.prototype.play = function () {
        window.began ??= [this.currentTime];
        return play.call(this);
    };
}"""


@pytest.fixture
def began(page):
    """Waits until a video is told to play, and gives its time then."""
    page.add_init_script(RECORD_PLAY)
    return lambda: page.wait_for_function("() => window.began").json_value()[0]


def test_back_closes_the_viewer_and_its_url_reopens_it(page, mixed):
    open_item(page, "trips/lake.png")
    expect(page.locator("#viewer-name")).to_have_text("lake.png")
    expect(page.locator("#viewer-path")).to_have_text(str(mixed.folder / "target" / "trips" / "lake.png"))
    page.reload()
    expect(page.locator("#viewer-name")).to_have_text("lake.png")
    page.go_back()
    expect(page.locator("#viewer")).to_be_hidden()
    assert in_url(page) == {"q": ["shapes"]}
    page.go_forward()
    expect(page.locator("#viewer")).to_be_visible()
    page.goto("/?q=shapes&type=video&open=scan.tiff")
    expect(page.locator("#viewer-name")).to_have_text("scan.tiff")


def test_a_double_click_leaves_the_viewer_open_and_a_click_beside_it_closes_it(page):
    page.set_viewport_size({"width": 1900, "height": 1000})
    page.goto("/?q=shapes")
    first = shown(page)[0]
    frame(page, first).dblclick(position={"x": 10, "y": 60}, delay=30)
    assert in_url(page)["open"] == [first]
    expect(page.locator("#viewer")).to_be_visible()
    page.mouse.click(5, 500)
    expect(page.locator("#viewer")).to_be_hidden()


def test_the_viewer_goes_on_past_the_end_of_a_page(page, client, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_SIZE", 4)
    expected = ranked(client, q="green", type="image")
    open_item(page, expected[3], "/?q=green&type=image")
    for key, name, number in (("ArrowRight", expected[4], "2"), ("ArrowLeft", expected[3], "1")):
        page.keyboard.press(key)
        expect(page.locator("#viewer-path")).to_contain_text(name)
        assert in_url(page)["page"] == [number]


def test_a_mark_in_the_viewer_goes_on_to_the_next_result(page, client):
    first = ranked(client, q="green", type="image")[0]
    open_item(page, first, "/?q=green&type=image")
    page.keyboard.press("y")
    following = ranked(client, q="green", type="image", right=first)[1]
    expect(page.locator("#viewer-path")).to_contain_text(following)
    page.keyboard.press("Escape")
    expect(page.locator("#viewer")).to_be_hidden()
    assert in_url(page) == {"q": ["green"], "type": ["image"], "right": [first]}


def test_a_hit_lists_its_copies_and_links_to_its_group(page, mixed):
    open_item(page, "orange-square.png")
    expect(frame(page, "orange-square.png")).to_contain_text("+1 copy")
    expect(page.locator("#viewer-copies")).to_have_text(str(mixed.folder / "target/trips/same-square.png"))
    label = page.locator("#viewer-group").inner_text()
    page.locator("#viewer-group").click()
    expect(page.locator("h1")).to_have_text(label)
    assert "orange-square.png" in shown(page)


@pytest.mark.parametrize(("file", "clock"), [("scenes.webm", 0), ("late.webm", 30)])
def test_a_video_plays_from_the_time_of_its_hit(page, client, began, file, clock):
    hits = client.get("/api/search", params={"q": "shapes", "top": 100}).json()
    (hit,) = (hit for hit in hits if hit["id"] == f"{file}#t=3,6")
    open_item(page, hit["id"])
    assert f"t={hit['time']}" in frame(page, hit["id"]).locator("img").get_attribute("src")
    assert began() == pytest.approx(clock + hit["time"], abs=0.01)
    page.wait_for_function("start => document.querySelector('video').currentTime > start", arg=began())


def test_space_pauses_and_arrows_seek_and_the_moment_is_in_the_url(page, began):
    open_item(page, "late.webm#t=0,3")
    video = page.locator("video")
    began()
    page.keyboard.press("Space")
    expect(video).to_have_js_property("paused", True)
    video.evaluate("video => video.currentTime = 32")
    video.focus()  # where the browser's own keys would act as well
    page.keyboard.press("ArrowRight")
    page.wait_for_url("**&t=7")
    assert video.evaluate(COLOUR) == 2
    page.keyboard.press("Space")
    expect(video).to_have_js_property("paused", False)
    page.goto("/?q=shapes&open=late.webm%23t%3D0%2C3&t=7")
    assert began() == pytest.approx(37, abs=0.01)


def test_a_video_that_the_browser_cannot_play_shows_a_picture(page):
    open_item(page, "old.avi")
    expect(page.locator("#viewer-note")).to_contain_text("cannot play")
    expect(page.locator("#viewer-stage img")).to_have_js_property("naturalWidth", 64)


@pytest.mark.parametrize(("width", "height"), [(844, 390), (320, 568)])
def test_the_viewer_s_buttons_fit_a_phone(page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    open_item(page, "old.avi")
    expect(page.locator("#viewer-note")).to_be_visible()
    for name in ("previous", "next", "close", "like", "file", "marks"):
        expect(page.locator(f"#viewer-{name}")).to_be_in_viewport(ratio=1)
