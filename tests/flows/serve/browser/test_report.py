from tests.flows.serve.browser.reading import LOADED


def test_the_report_shows_its_pictures_and_fits_a_phone(page, mixed):
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto((mixed.workdir / "report.html").as_uri())
    assert page.locator("img").evaluate_all(LOADED)
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_in_print_every_failure_and_group_shows_and_a_chart_keeps_its_title(page, finished):
    for number in range(25):
        (finished.folder / f"target/bad{number}.jpg").write_text(f"junk {number}")
    finished.run("max_failed=0.9", "train.text_keels=20")
    page.goto((finished.workdir / "report.html").as_uri())
    folded = page.locator("#text-keels .card").last
    assert not folded.evaluate("card => card.checkVisibility()")
    page.emulate_media(media="print")
    assert folded.evaluate("card => card.checkVisibility()")
    assert page.locator(".failures tr").count() == 25
    assert page.locator(".failures").evaluate("list => list.scrollHeight <= list.clientHeight")
    assert (
        page.locator("figure").evaluate_all("all => all.map(one => getComputedStyle(one).breakInside)")[0]
        == "avoid"
    )
