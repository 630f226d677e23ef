"""URLs as they are sent."""

import re
from urllib.parse import quote, unquote, unquote_to_bytes

from rayimg.errors import Unusable
from rayimg.sources.storage.http.settings import basic_auth

_URL = re.compile(r"(https?://)(?:([^/?#]*)@)?([^/?#]+)([^#]*)", re.IGNORECASE)
_NEEDS_ESCAPE = re.compile(r"[^\w%/:=&?~#+!$,;'@()*\[\]|.-]", re.ASCII)


def escape(text: str) -> str:
    """Escape only what a URL cannot hold, such as spaces, so that a signature stays as it was made."""
    return _NEEDS_ESCAPE.sub(lambda found: quote(found[0], errors="surrogateescape"), text)


def split(url: str) -> tuple[str, str, str | None]:
    """The origin in ASCII, the escaped path and query, and an Authorization header for any user in it."""
    if not (match := _URL.match(url)):
        raise Unusable("it is not, or redirects to what is not, an HTTP(S) URL; check the URL")
    scheme, user, host, rest = match.groups()
    if not host.isascii() or ("%" in host and not host.startswith("[")):
        import idna

        name, colon, port = unquote(host).partition(":")
        try:
            host = idna.encode(name, uts46=True).decode() + colon + port
        except UnicodeError:
            raise Unusable("its host name is not valid; check the URL") from None
    origin = (scheme + host).lower()
    origin = origin.removesuffix(":443" if origin.startswith("https") else ":80")
    return origin, escape(rest), user and basic_auth(unquote_to_bytes(user if ":" in user else user + ":"))
