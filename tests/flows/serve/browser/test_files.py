import re
from dataclasses import replace

from playwright.sync_api import expect

from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.search.index import Partial
from acp_retrieval.pipeline.search.pointer import open_index, publish
from acp_retrieval.pipeline.workflow import open_run, reindex
from tests.flows.serve.browser.reading import LOADED, frame, open_item, shown
from tests.flows.serve.server import served
from tests.projects import shape

PASTE = """text => {
    const clipboardData = new DataTransfer();
    clipboardData.items.add(new File(["no picture"], "image.png", { type: "image/png" }));
    clipboardData.setData("text/plain", text);
    const event = new ClipboardEvent("paste", { clipboardData, bubbles: true, cancelable: true });
    return document.activeElement.dispatchEvent(event);
}"""


def add_and_index(project, name):
    shape("pink", "circle").save(project.folder / "target" / name)
    with open_run(project.plan(), Host()) as run:
        reindex(run)


def test_every_format_gets_a_thumbnail(page):
    page.goto("/?q=shapes")
    assert {"scan.tiff", "old.avi"} < set(shown(page))
    page.wait_for_function(f"() => ({LOADED})([...document.querySelectorAll('.tile img')])")
    assert page.locator(".tile img").count() == len(shown(page))


def test_a_file_that_was_shown_and_then_went_or_changed_says_so(page, own, serve):
    open_item(page, "red-circle.png", f"{serve(own).base_url}/?q=red")
    for name in ("red-circle.png", "red-square.png"):
        expect(frame(page, name).locator("img")).to_have_js_property("naturalWidth", 64)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.suggested_filename == "red-circle.png"
    (own.folder / "target" / "red-circle.png").unlink()
    shape("pink", "square").save(own.folder / "target" / "red-square.png")
    page.get_by_role("link", name="Download").click()
    expect(page.locator("#viewer-note")).to_contain_text("The file has gone")
    page.reload()
    expect(frame(page, "red-circle.png")).to_have_text("The file has gone. acp index updates the index.")
    expect(frame(page, "red-square.png")).to_contain_text("The file has changed")
    expect(page.locator("#viewer-note")).to_contain_text("The file has gone")
    expect(page.locator("#viewer-file")).to_be_hidden()


def test_an_unplugged_drive_s_items_keep_their_thumbnails_and_say_that_they_are_offline(page, own, serve):
    with served(own) as first:
        first.get("/api/thumbnail?id=trips/lake.png").raise_for_status()
    (own.folder / "target" / "trips").rename(own.folder / "unplugged")
    open_item(page, "trips/lake.png", f"{serve(own).base_url}/?q=red&folder=trips")
    expect(frame(page, "trips/lake.png")).to_have_text("Offline")
    expect(frame(page, "trips/lake.png").locator("img")).to_have_js_property("naturalWidth", 64)
    expect(page.locator("#viewer-stage img")).to_have_js_property("naturalWidth", 64)
    expect(page.locator("#viewer-note")).to_contain_text("Plug in its drive")
    expect(frame(page, "trips/same-square.png").locator(".missing")).to_contain_text("offline")


def test_a_search_by_picture_reopens_after_a_restart_and_a_new_index(page, own):
    with served(own) as first:
        page.goto(str(first.base_url))
        page.set_input_files("#picture", own.path)
        expect(page.locator("#status")).to_contain_text("That picture cannot be read")
        page.set_input_files("#picture", own.folder / "target" / "scan.tiff")
        page.wait_for_url(re.compile("picture="))
        assert shown(page)[0] == "scan.tiff"
    add_and_index(own, "new.png")
    with served(own, first.base_url.port):
        page.reload()
        assert shown(page)[0] == "scan.tiff"
        assert "new.png" in shown(page)
        expect(page.locator(".example img")).to_have_js_property("naturalWidth", 64)


def test_a_dropped_folder_is_explained(page, mixed):
    page.goto("/")
    devtools = page.context.new_cdp_session(page)
    dragged = {"items": [], "files": [str(mixed.folder / "target")], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": kind, "x": 600, "y": 400, "data": dragged})
    expect(page.locator("#status")).to_contain_text("That is a folder")


def test_pasted_text_wins_over_a_picture_that_comes_with_it(page):
    page.goto("/?q=red")
    page.evaluate(PASTE, "a blue\tsquare\n")
    expect(page.get_by_role("searchbox")).to_have_value("a blue square")
    assert page.evaluate(PASTE, "more"), "in the box, the browser is left to paste it"
    expect(page.locator("#status")).to_be_hidden()
    page.evaluate(PASTE, "")
    expect(page.locator("#status")).to_contain_text("That picture cannot be read")


def test_a_partial_index_is_marked_and_followed_without_disturbing_the_user(page, own, serve):
    plan = own.plan()
    small = open_index(plan)
    add_and_index(own, "new.png")
    whole = open_index(plan)
    publish(plan, replace(small, partial=Partial(len(small), 99)))
    open_item(page, "red-circle.png", f"{serve(own).base_url}/?q=red")
    expect(page.locator("#notices")).to_contain_text(f"partial: it holds {len(small)} of 99")
    publish(plan, replace(whole, partial=Partial(len(whole), 99)))
    expect(page.locator("#notices")).to_contain_text(f"{len(whole)} of 99")
    assert "new.png" not in shown(page)
    page.keyboard.press("Escape")
    page.get_by_role("searchbox").fill("half typed")
    expect(frame(page, "new.png")).to_have_count(1)
    publish(plan, whole)
    expect(page.locator("#notices")).not_to_contain_text("partial")
    expect(page.get_by_role("searchbox")).to_have_value("half typed")
