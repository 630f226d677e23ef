"""This module reads `storage_options` for HTTP, under fsspec's names, and spells URLs as they are sent."""

from __future__ import annotations

import base64
import netrc
import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote, unquote_to_bytes, urlencode

from rayimg.errors import Error, Unusable
from rayimg.sources.storage.retries import STALL_SECONDS

_FILES = {"ca_bundle": "CAINFO", "client_cert": "SSLCERT", "client_key": "SSLKEY"}  # as libcurl names them
_UNDERSTOOD = """
    headers timeout auth cookies params allow_redirects max_redirects trust_env raise_for_status client_kwargs
    ssl verify_ssl proxy proxy_auth
"""
# These tune fsspec's own client, and change no result.
_OF_FSSPEC = """
    simple_links same_scheme block_size size_policy cache_type cache_options encoded asynchronous loop
    skip_instance_cache use_listings_cache listings_expiry_time max_paths read_bufsize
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
    for_curl: dict[str, bytes] = field(repr=False)  # certificates and the proxy's login, by libcurl's names
    logins: netrc.netrc | None = field(repr=False)

    def login_for(self, origin: str) -> dict[str, str]:
        """Give the header for what .netrc holds for this host, if anything."""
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
    if login := _login(given, "auth"):
        headers["authorization"] = basic_auth(login)
    if any("\n" in text or "\r" in text for pair in headers.items() for text in pair):
        raise Error("A header or cookie in storage_options holds a line break. Strip it.")
    params = given.get("params") or ""
    stall, total = _seconds(given.get("timeout", STALL_SECONDS))
    verify, proxy = given.get("ssl", given.get("verify_ssl")), given.get("proxy")
    if verify not in (None, True, False):
        raise Error(
            "In storage_options, ssl must be True or False. In place of an SSLContext, give the paths of "
            "PEM files as ca_bundle, client_cert and client_key."
        )
    if unknown := sorted(given.keys() - {*_UNDERSTOOD.split(), *_OF_FSSPEC.split(), *_FILES}):
        raise Error(
            f"storage_options has {', '.join(unknown)}, which rayimg does not take for HTTP. Drop that. "
            f"It takes {', '.join([*_UNDERSTOOD.split(), *_FILES])}."
        )
    return Settings(
        headers,
        params if isinstance(params, str) else urlencode(params, doseq=True),
        given.get("max_redirects", 10) if given.get("allow_redirects", True) else 0,
        stall,
        total,
        verify is not False,
        str(proxy) if proxy else None if given.get("trust_env", True) else "",
        _capital_http_proxy(),
        _curl_options(given),
        _logins() if given.get("trust_env") else None,
    )


def _curl_options(given: Mapping[str, Any]) -> dict[str, bytes]:
    trusted = ssl.get_default_verify_paths()  # what Python trusts; libcurl's wheel has its own idea
    paths = {"CAINFO": trusted.cafile}
    if not (trusted.cafile or given.get("ca_bundle")) or trusted.openssl_capath_env in os.environ:
        paths["CAPATH"] = trusted.capath  # not always, since it turns libcurl's cache of certificates off
    for name, option in _FILES.items():
        if path := given.get(name):
            if not isinstance(path, str | os.PathLike) or not os.path.isfile(path):
                raise Error(f"In storage_options, {name} must be the path of a PEM file on this machine.")
            paths[option] = os.fspath(path)
    options = {option: os.fsencode(path) for option, path in paths.items() if path}
    if login := _login(given, "proxy_auth"):
        options["PROXYUSERNAME"], _, options["PROXYPASSWORD"] = login.partition(b":")
    return options


def _login(given: Mapping[str, Any], name: str) -> bytes:
    """Give `user:password`, or nothing. aiohttp's BasicAuth is a tuple of those two and an encoding."""
    if not (login := given.get(name)):
        return b""
    if not isinstance(login, tuple | list) or len(login) < 2:
        raise Error(f"In storage_options, {name} must be (user, password) or an aiohttp.BasicAuth.")
    return f"{login[0]}:{login[1]}".encode(*login[2:])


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
    """Give HTTP_PROXY, which Python uses and libcurl ignores. In a CGI script a request could have set it."""
    is_overruled = "http_proxy" in os.environ or "REQUEST_METHOD" in os.environ
    return None if is_overruled else os.environ.get("HTTP_PROXY")


def basic_auth(user_and_password: bytes) -> str:
    return "Basic " + base64.b64encode(user_and_password).decode()


def _seconds(timeout: Any) -> tuple[float, float]:
    """Say how long a reply may stall, and how long it may take in all."""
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
    """Give the origin in ASCII, the escaped path and query, and a header for any login in the URL."""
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
