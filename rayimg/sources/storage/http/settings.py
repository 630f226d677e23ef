"""`storage_options` for HTTP, which keep the names and meanings that fsspec and aiohttp give them."""

from __future__ import annotations

import base64
import netrc
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote, unquote_to_bytes, urlencode

from rayimg.errors import Error, Unusable
from rayimg.sources.storage.retries import STALL_SECONDS

_UNDERSTOOD = "headers timeout auth cookies params allow_redirects max_redirects trust_env raise_for_status"
_OF_FSSPEC = """
    simple_links same_scheme block_size size_policy cache_type cache_options encoded asynchronous loop
    skip_instance_cache use_listings_cache listings_expiry_time max_paths
"""


@dataclass(frozen=True)
class Settings:
    headers: dict[str, str]  # by lower-case name
    query: str  # added to each URL
    redirects: int
    stall_seconds: float
    total_seconds: float  # for one reply
    verify: bool
    proxy: str | None  # None leaves it to the environment, and "" uses none
    http_proxy: str | None  # what libcurl would miss in the environment
    for_aiohttp: dict[str, Any]  # those that are aiohttp's or Python's own objects, which libcurl cannot use
    logins: netrc.netrc | None = field(repr=False)

    def login_for(self, origin: str) -> dict[str, str]:
        """The header for what .netrc holds for this host, if anything."""
        found = self.logins and self.logins.authenticators(re.sub(r"^\w+://|:\d+$", "", origin))
        if not found:
            return {}
        user, account, password = found
        return {"authorization": basic_auth(f"{user or account or ''}:{password or ''}".encode())}


def read_settings(options: Mapping[str, Any]) -> Settings:
    session = _mapping(options, "client_kwargs")
    given = session | dict(options)
    headers = {"user-agent": "rayimg", "accept": "*/*", "accept-encoding": "identity"}
    for level in (session, options):
        headers |= {name.lower(): str(value) for name, value in _mapping(level, "headers").items()}
    if pairs := _mapping(given, "cookies").items():
        headers["cookie"] = "; ".join(f"{name}={getattr(value, 'value', value)}" for name, value in pairs)
    if auth := given.get("auth"):  # a BasicAuth is a tuple of login, password and encoding
        if not isinstance(auth, tuple | list):
            raise Error("In storage_options, auth must be (user, password) or an aiohttp.BasicAuth.")
        headers["authorization"] = basic_auth(f"{auth[0]}:{auth[1]}".encode(*auth[2:]))
    if any("\n" in text or "\r" in text for pair in headers.items() for text in pair):
        raise Error("A header or cookie in storage_options holds a line break. Strip it.")
    params = given.get("params") or ""
    stall, total = _seconds(given.get("timeout", STALL_SECONDS))
    ssl = given.get("ssl", given.get("verify_ssl"))
    proxy = given.get("proxy")
    known = {*_UNDERSTOOD.split(), *_OF_FSSPEC.split(), "client_kwargs"}
    rest = {name: value for name, value in options.items() if name not in known}
    rest_of_session = {name: value for name, value in session.items() if name not in known}
    is_plain = {*rest, *rest_of_session} <= {"ssl", "verify_ssl", "proxy"} and ssl in (None, True, False)
    return Settings(
        headers,
        params if isinstance(params, str) else urlencode(params, doseq=True),
        given.get("max_redirects", 10) if given.get("allow_redirects", True) else 0,
        stall,
        total,
        ssl is not False,
        str(proxy) if proxy else None if given.get("trust_env", True) else "",
        _capital_http_proxy(),
        {}
        if is_plain
        else rest | {"client_kwargs": rest_of_session | {"trust_env": given.get("trust_env", False)}},
        _logins() if is_plain and given.get("trust_env") else None,  # aiohttp reads .netrc by itself
    )


def _mapping(options: Mapping[str, Any], name: str) -> dict[str, Any]:
    try:
        return dict(options.get(name) or {})
    except (TypeError, ValueError):
        raise Error(f"In storage_options, {name} must be a dict.") from None


def _logins() -> netrc.netrc | None:
    path = os.environ.get("NETRC") or os.path.expanduser("~/_netrc" if os.name == "nt" else "~/.netrc")
    try:
        return netrc.netrc(path)
    except FileNotFoundError:
        return None
    except (netrc.NetrcParseError, OSError, UnicodeError):
        pass  # its message may quote a password
    raise Error(f"{path} cannot be read as a .netrc file. Mend it, or drop trust_env from storage_options.")


def _capital_http_proxy() -> str | None:
    """HTTP_PROXY, which Python uses and libcurl ignores. In a CGI script a request could have set it."""
    is_overruled = "http_proxy" in os.environ or "REQUEST_METHOD" in os.environ
    return None if is_overruled else os.environ.get("HTTP_PROXY")


def basic_auth(user_and_password: bytes) -> str:
    return "Basic " + base64.b64encode(user_and_password).decode()


def _seconds(timeout: Any) -> tuple[float, float]:
    """How long a reply may stall, and how long it may take in all."""
    never = float("inf")
    if timeout is None or isinstance(timeout, int | float):
        return timeout or never, never
    if not hasattr(timeout, "sock_read"):
        raise Error("In storage_options, timeout must be a number of seconds or an aiohttp.ClientTimeout.")
    return timeout.sock_read or timeout.total or STALL_SECONDS, timeout.total or never


_URL = re.compile(r"(https?://)(?:([^/?#]*)@)?([^/?#]+)([^#]*)", re.IGNORECASE)
_NEEDS_ESCAPE = re.compile(r"[^\w%/:=&?~#+!$,;'@()*\[\]|.-]", re.ASCII)


def escape(text: str) -> str:
    """Escape only what a URL cannot hold, such as spaces, so that a signature stays as it was made."""
    return _NEEDS_ESCAPE.sub(lambda found: quote(found[0], errors="surrogateescape"), text)


def split_url(url: str) -> tuple[str, str, str | None]:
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
