"""Keeps other web sites away: any page in the user's browser can send requests to 127.0.0.1."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_OWN_HOSTS = ("127.0.0.1", "localhost")  # on any port, as a tunnel may forward another
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def guarded(app: ASGIApp) -> ASGIApp:
    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_RESPONSE_HEADERS)
                headers.setdefault("Cache-Control", "no-cache")
            await send(message)

        refusal = _refusal(scope["method"], Headers(scope=scope))
        await (refusal or app)(scope, receive, send_with_headers)

    return answer


def _refusal(method: str, headers: Headers) -> PlainTextResponse | None:
    host = headers.get("host", "")
    name, _, port = host.lower().partition(":")
    if name not in _OWN_HOSTS or not (port or "0").isdigit():  # a site can point its own name at 127.0.0.1
        return PlainTextResponse("Open this page as 127.0.0.1 or localhost.", 400)
    foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    foreign |= headers.get("origin", f"http://{host}") != f"http://{host}"
    followed_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
    if foreign and not followed_link:
        return PlainTextResponse("Requests from other sites are refused.", 403)
    return None
