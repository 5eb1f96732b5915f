import re
import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from acp_retrieval.flows.serve import pages

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
LOADED = "images => images.length > 0 && images.every(image => image.naturalWidth > 0)"

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="no Chromium on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def page(browser, client):
    """A tab that must raise no script error, and ask for nothing beyond this machine."""
    tab = browser.new_page(base_url=str(client.base_url), viewport={"width": 1280, "height": 1000})
    errors, urls = [], []
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("request", lambda request: urls.append(request.url))
    yield tab
    tab.close()
    assert errors == []
    assert [url for url in urls if not url.startswith(("http://127.0.0.1:", "data:", "file:"))] == []


def shown(page, within="main"):
    return page.locator(f"{within} .tile").evaluate_all("tiles => tiles.map(tile => tile.dataset.id)")


def ranked(client, **params):
    return [hit["id"] for hit in client.get("/api/search", params={"top": 100} | params).json()]


def open_item(page, name):
    page.goto("/?q=shapes")
    page.get_by_label(f"Open {name}").click()


def test_a_search_works_by_keyboard_alone_and_lives_in_the_url(page, client):
    page.goto("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("a red circle\n")
    page.wait_for_url("**/?q=a+red+circle")
    expected = ranked(client, q="a red circle")
    assert shown(page) == expected
    for key in ("/", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#viewer-name")).to_have_text(expected[1])
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#viewer-name")).to_have_text(expected[0])
    page.keyboard.press("Escape")
    expect(page.get_by_label(f"Open {expected[0]}")).to_be_focused()


def test_every_format_gets_a_thumbnail(page):
    page.goto("/?q=shapes", wait_until="networkidle")
    assert {"scan.tiff", "old.avi"} < set(shown(page))
    assert page.locator(".tile img").count() == len(shown(page))
    assert page.locator(".tile img").evaluate_all(LOADED)


def test_a_video_plays_from_the_matching_moment_and_seeks(page):
    open_item(page, "scenes.webm#t=6,9")
    video = page.locator("video")
    began = """video => new Promise(done => {
        const look = () => video.played.length ? done(video.played.start(0)) : setTimeout(look, 20);
        look();
    })"""
    assert video.evaluate(began) == pytest.approx(6, abs=0.3)
    seek = """video => new Promise(done => {
        video.pause();
        video.onseeked = () => done(video.currentTime);
        video.currentTime = 2;
    })"""
    assert video.evaluate(seek) == 2


def test_a_video_that_the_browser_cannot_play_shows_a_picture(page):
    open_item(page, "old.avi")
    expect(page.locator("#viewer-note")).to_contain_text("cannot play")
    expect(page.locator("#viewer-stage img")).to_have_js_property("naturalWidth", 64)


def test_file_names_and_queries_stay_text(page, client, markup):
    page.goto("/?" + urlencode({"q": f'">{markup}'}))
    expect(page.get_by_role("searchbox")).to_have_value(f'">{markup}')
    expect(page.locator("h1")).to_have_text(f'">{markup}')
    page.locator(".tile", has_text=markup).locator(".frame").click()
    expect(page.locator("#viewer-name")).to_have_text(markup)
    expect(page.locator("#viewer-stage img")).to_have_js_property("naturalWidth", 64)
    page.locator("#viewer-like").click()
    expect(page.locator(".heading")).to_have_text(f"More like this {markup}")
    page.wait_for_load_state()
    assert shown(page) == ranked(client, like=markup)
    assert page.locator("[onerror]").count() == 0


def test_a_chosen_picture_is_searched_for_and_another_file_is_explained(page, mixed):
    page.goto("/")
    page.set_input_files("#picture", mixed.path)
    expect(page.locator("#status")).to_contain_text("That picture cannot be read")
    page.set_input_files("#picture", mixed.folder / "target" / "scan.tiff")
    page.wait_for_url(re.compile("picture="))
    assert shown(page)[0] == "scan.tiff"
    expect(page.locator(".example img")).to_have_js_property("naturalWidth", 64)


def test_the_two_rankings_stand_side_by_side(page, client):
    page.goto("/?q=blue")
    page.get_by_label("Compare with unadapted").click()
    page.wait_for_url("**/?q=blue&compare=1")
    assert shown(page, "#adapted") == ranked(client, q="blue")
    assert shown(page, "#unadapted") == ranked(client, q="blue", adapted=False) != shown(page, "#adapted")


def test_the_keels_hold_every_item_once(page, client):
    page.goto("/")
    members = []
    for link in page.locator(".mosaic").evaluate_all("links => links.map(link => link.href)"):
        page.goto(link)
        members += shown(page)
    assert sorted(members) == sorted(ranked(client, q="anything"))


def test_the_pages_of_a_search_join_up(page, client, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_SIZE", 12)
    page.goto("/?q=green")
    first = shown(page)
    page.get_by_role("link", name="Next").click()
    page.wait_for_url("**page=2")
    assert first + shown(page) == ranked(client, q="green")
    expect(page.get_by_role("link", name="Next")).to_have_count(0)


@pytest.mark.parametrize("path", ["/", "/?q=" + "long" * 50, "/?q=red&compare=1", "/?like=absent"])
def test_a_page_fits_a_phone(page, path):
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(path)
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_a_missing_file_or_page_says_what_to_do(page, finished, serve):
    url = serve(finished).base_url
    (finished.folder / "target" / "red-circle.png").unlink()
    page.goto(f"{url}/?q=red")
    expect(page.locator(".missing")).to_have_text("The file has gone. acp index updates the index.")
    for path, message in (
        ("/keels/999", "no keel 999"),
        ("/?q=red&page=9", "no page 9"),
        ("/?page=x", "page"),
    ):
        page.goto(f"{url}{path}")
        expect(page.get_by_role("alert")).to_contain_text(message)


def test_the_report_shows_its_pictures_and_fits_a_phone(page, mixed):
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto((mixed.workdir / "report.html").as_uri())
    assert page.locator("img").evaluate_all(LOADED)
    assert page.evaluate("document.documentElement.scrollWidth") == 320
