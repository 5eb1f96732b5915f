"""The main paths again in Firefox, through Marionette, as Playwright cannot drive Debian's build."""

import shutil
from urllib.parse import urlencode

import pytest
from marionette_driver import By, Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from acp_retrieval.flows.serve.listener import listen
from tests.flows.serve.browser.reading import COLOUR, ranked
from tests.pipeline.captions.page_file import read_captions

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
SHOWN = "[...document.querySelectorAll('.tile')].map(tile => tile.dataset.id)"
VIDEO = "document.querySelector('video')"

pytestmark = pytest.mark.skipif(FIREFOX is None, reason="no Firefox on PATH")


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with listen(0) as free:
        port = free.getsockname()[1]
    log = str(tmp_path_factory.mktemp("firefox") / "log")
    driver = Marionette(bin=FIREFOX, headless=True, port=port, gecko_log=log)
    try:
        driver.start_session()
        yield driver
    finally:
        driver.cleanup()


def value(firefox, expression):
    return firefox.execute_script(f"return {expression}", sandbox=None)


def wait_for(firefox, expression, expected=True):
    Wait(firefox, timeout=30).until(lambda _: value(firefox, expression) == expected, message=expression)


def press(firefox, keys):
    firefox.actions.sequence("key", "keyboard").send_keys(keys).perform()


def test_searching_marking_and_going_back(firefox, client):
    firefox.navigate(f"{client.base_url}/?q=blue")
    press(firefox, "/red" + Keys.ENTER)
    expected = ranked(client, q="red")
    wait_for(firefox, f"document.readyState == 'complete' && {SHOWN}", expected)
    press(firefox, Keys.ARROW_RIGHT + "n")
    wait_for(firefox, SHOWN, ranked(client, q="red", wrong=expected[0]))
    press(firefox, Keys.ENTER)
    wait_for(firefox, "document.getElementById('viewer').open")
    value(firefox, "history.back()")
    wait_for(firefox, "document.getElementById('viewer').open", False)
    value(firefox, "history.go(-2)")
    wait_for(firefox, SHOWN, ranked(client, q="blue"))
    wait_for(firefox, "document.getElementById('query').value", "blue")


def test_a_video_whose_clock_starts_late_shows_the_right_moment_and_obeys_the_keys(firefox, client):
    firefox.navigate(f"{client.base_url}/?" + urlencode({"q": "a", "open": "late.webm#t=0,3", "t": 1}))
    wait_for(firefox, f"{VIDEO}.readyState > 1 && {VIDEO}.currentTime >= 1")
    value(firefox, f"{VIDEO}.pause(), {VIDEO}.currentTime = 2, {VIDEO}.focus()")
    press(firefox, Keys.ARROW_RIGHT)
    wait_for(firefox, "location.search.endsWith('&t=7')")
    wait_for(firefox, f"({COLOUR})({VIDEO})", 2)
    press(firefox, " ")
    wait_for(firefox, f"{VIDEO}.paused", False)


def test_captioning_by_keyboard(firefox, own, serve):
    firefox.navigate(f"{serve(own).base_url}/captions")
    name = firefox.find_element(By.CSS_SELECTOR, ".queue li").get_attribute("data-id")
    press(firefox, "a ball" + Keys.ENTER)
    wait_for(firefox, "document.querySelectorAll('.queue .done').length", 1)
    assert read_captions(own.plan()) == {name: ["a ball"]}
