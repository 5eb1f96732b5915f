"""What a tab shows, and what it should."""

from urllib.parse import parse_qs, urlsplit

LOADED = "images => images.length > 0 && images.every(image => image.naturalWidth > 0)"

# The strongest channel in the middle of a picture or video: 0 for red, 1 for green and 2 for blue.
COLOUR = """element => {
    const canvas = document.createElement("canvas").getContext("2d");
    canvas.drawImage(element, 0, 0, 64, 64);
    const pixel = [...canvas.getImageData(32, 36, 1, 1).data.slice(0, 3)];
    return pixel.indexOf(Math.max(...pixel));
}"""


def shown(page, within="main"):
    return page.locator(f"{within} .tile").evaluate_all("tiles => tiles.map(tile => tile.dataset.id)")


def ranked(client, **params):
    return [hit["id"] for hit in client.get("/api/search", params={"top": 100} | params).json()]


def in_url(page):
    return parse_qs(urlsplit(page.evaluate("location.href")).query)


def frame(page, name):
    return page.get_by_label(f"Open {name}", exact=True)


def open_item(page, name, url="/?q=shapes"):
    page.goto(url)
    frame(page, name).click()
