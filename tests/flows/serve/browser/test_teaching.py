from playwright.sync_api import expect

from acp_retrieval.flows.serve import pages
from acp_retrieval.pipeline.search.pointer import open_index
from acp_retrieval.pipeline.teaching import suggested_rows
from tests.flows.serve.browser.reading import open_item, ranked, shown
from tests.flows.serve.server import served
from tests.pipeline.captions.page_file import index_again, read_captions, save_caption, swap


def type_caption(page, text):
    page.get_by_role("textbox", name="Caption").fill(text)
    page.keyboard.press("Enter")


def test_suggested_items_are_captioned_one_at_a_time_by_keyboard(page, own, serve, monkeypatch):
    monkeypatch.setattr(pages, "SUGGESTED", 3)
    plan, box = own.plan(), page.get_by_role("textbox", name="Caption")
    index = open_index(plan)
    first, skipped, third, _ = (index.item(row).id for row in suggested_rows(plan, index, 4))
    page.goto(f"{serve(own).base_url}/captions")
    expect(box).to_be_focused()
    page.keyboard.type("a bal\n")
    page.keyboard.press("ArrowUp")
    expect(box).to_have_value("a bal")
    page.keyboard.type("l\n\nthe third\n")
    page.wait_for_url("**/captions?skip=1")
    expect(page.locator("#teaching")).to_contain_text("2 captions")
    assert read_captions(plan) == {first: ["a ball"], third: ["the third"]}
    expect(box).to_be_focused()
    expect(box).to_have_value("")
    queued = page.locator(".queue li").evaluate_all("entries => entries.map(entry => entry.dataset.id)")
    assert len(set(queued) - {first, skipped, third}) == 3


def test_any_result_is_captioned_from_the_viewer_and_captions_stay_text(page, own, serve, markup):
    url, text = f"{serve(own).base_url}/?q=red", f"=Lakeside {markup}"
    open_item(page, "red-circle.png", url)
    page.keyboard.press("c")
    page.keyboard.insert_text(text)
    expect(page.locator("#viewer-caption output")).to_have_text("Saved")
    assert read_captions(own.plan()) == {"red-circle.png": [text]}
    assert "'=Lakeside" in own.plan().typed_captions.read_text()
    page.reload()
    expect(page.get_by_role("textbox", name="Caption")).to_have_value(text)
    expect(page.locator("#viewer-group")).to_contain_text("lakeside")
    assert page.locator("[onerror]").count() == 0
    type_caption(page, "")
    expect(page.locator("#viewer-caption output")).to_have_text("Deleted")
    assert read_captions(own.plan()) == {}


def test_a_second_tab_adds_to_a_caption_that_it_never_saw(page, own, serve):
    url, tabs = f"{serve(own).base_url}/?q=red&open=red-circle.png", (page, page.context.new_page())
    for tab in tabs:
        tab.goto(url)
    for tab, text in zip(tabs, ("a ball", "the sun"), strict=True):
        type_caption(tab, text)
        expect(tab.locator("#viewer-caption output")).to_have_text("Saved")
    page.reload()
    expect(page.locator("#viewer-caption")).to_contain_text("Also: the sun")
    assert read_captions(own.plan()) == {"red-circle.png": ["a ball", "the sun"]}


def test_a_caption_typed_while_the_server_is_down_is_saved_when_it_is_back(page, own):
    with served(own) as first:
        page.goto(f"{first.base_url}/?q=red&open=red-circle.png")
    type_caption(page, "a ball")
    expect(page.locator("#viewer-caption output")).to_contain_text("Not saved yet")
    later = page.context.new_page()
    page.close()
    with served(own, first.base_url.port):
        later.goto(str(first.base_url))
        expect(later.locator("#teaching")).to_contain_text("1 caption")
    assert read_captions(own.plan()) == {"red-circle.png": ["a ball"]}


def test_one_button_retrains_switches_to_the_new_index_and_gives_the_verdict(page, own, serve):
    client, config = serve(own), own.path.read_text()
    save_caption(own.plan(), "scan.tiff", "the Zorblax estate")
    page.goto(f"{client.base_url}/?q=Zorblax")
    before = shown(page)
    own.path.write_text(config + "no_such_key: 1\n")
    page.get_by_role("button", name="Retrain").click()
    expect(page.get_by_role("alert")).to_contain_text("no_such_key")
    own.path.write_text(config)
    page.get_by_role("button", name="Retrain").click()
    expect(page.get_by_role("progressbar", name="Retraining")).to_be_visible()
    expect(page.locator("#teaching")).to_contain_text("Search has learnt", timeout=300_000)
    expect(page.locator("#verdict")).to_contain_text("too few to tell")
    expect(page.locator(".tile").first).to_have_attribute("data-id", "scan.tiff")
    assert shown(page) == ranked(client, q="Zorblax") != before


def test_a_caption_is_shown_edited_and_deleted_after_its_picture_moved_and_a_lost_one_is_named(
    page, own, serve
):
    client, target = serve(own), own.folder / "target"
    for name, text in (("red-circle.png", "a ball"), ("scan.tiff", "a letter")):
        client.post("/api/captions", json={"id": name, "text": text}).raise_for_status()
    earlier = page.context.new_page()
    earlier.goto(f"{client.base_url}/?q=red&open=blue-circle.png")
    swap(target / "red-circle.png", target / "blue-circle.png")
    (target / "scan.tiff").unlink()
    index_again(own.plan())
    type_caption(earlier, "a blue one")
    expect(earlier.locator("#viewer-caption output")).to_have_text("Saved")
    box = page.get_by_role("textbox", name="Caption")
    page.goto(f"{client.base_url}/?q=red&open=red-circle.png")
    expect(box).to_have_value("a blue one")
    page.goto(f"{client.base_url}/?q=red&open=blue-circle.png")
    expect(page.locator("#notices")).to_contain_text("not in the target: scan.tiff")
    expect(box).to_have_value("a ball")
    for text, answer in (("a red ball", "Saved"), ("", "Deleted")):
        type_caption(page, text)
        expect(page.locator("#viewer-caption output")).to_have_text(answer)
        page.reload()
        expect(box).to_have_value(text)
    assert read_captions(own.plan()) == {"scan.tiff": ["a letter"], "blue-circle.png": ["a blue one"]}
