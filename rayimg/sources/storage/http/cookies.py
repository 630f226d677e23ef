"""The cookies of one chain of redirects."""

from email.message import Message
from http.cookiejar import CookieJar
from io import BytesIO
from urllib.request import Request
from urllib.response import addinfourl

from rayimg.sources.storage.http.exchange import Exchange


class Cookies:
    def __init__(self) -> None:
        self._jar = CookieJar()

    def take(self, reply: Exchange) -> None:
        message = Message()
        for line in reply.lines:
            if line[:11].lower() == b"set-cookie:":
                message["Set-Cookie"] = line[11:].strip().decode("latin-1")
        response = addinfourl(BytesIO(), message, reply.url)
        self._jar.extract_cookies(response, Request(reply.url))  # type: ignore[arg-type]

    def give(self, exchange: Exchange) -> None:
        self._jar.add_cookie_header(request := Request(exchange.url))
        if cookies := request.get_header("Cookie"):
            exchange.headers["cookie"] = "; ".join(filter(None, (exchange.headers.get("cookie"), cookies)))
