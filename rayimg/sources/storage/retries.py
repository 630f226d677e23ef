"""This module says how often and when a server is asked again, and words its failures."""

import math
import random
import re
import time
from collections.abc import Callable, Mapping
from email.utils import mktime_tz, parsedate_tz
from urllib.parse import quote

from rayimg.errors import Unusable, as_bad_file, check_machine, redact

BACKOFF_SECONDS = (0.2, 0.8, 2.0)  # the waits between tries
CONNECTIONS = 256  # in use at once, for each host and process
LEAST_JITTER = 0.75
STALL_SECONDS = 15
TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504)


def waits() -> list[float]:
    """Give the seconds to wait before each try, varied so that many clients do not come back together."""
    return [0, *(wait * random.uniform(LEAST_JITTER, 1.25) for wait in BACKOFF_SECONDS)]


class GaveUp(Unusable):
    """All tries failed, so another question to that server would only double the wait."""


def gave_up(cause: str) -> GaveUp:
    return GaveUp(f"{len(BACKOFF_SECONDS) + 1} tries to fetch it failed ({cause}); check the server")


def blame(error: Exception, options: Mapping[str, object]) -> str:
    """Conceal a fault of the file or server. A shortage on this machine, or our own bug, is raised."""
    cause: BaseException = error
    for _ in range(8):  # libraries wrap a socket's error in their own
        check_machine(cause := cause.__cause__ or cause.__context__ or cause)
    as_bad_file(error)
    return conceal(error, options)


def conceal(error: BaseException, options: Mapping[str, object]) -> str:
    """Give a library's complaint, with every value of `options` that it may quote taken out."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    pending = list(options.values())
    while pending:
        value = pending.pop()
        if isinstance(value, Mapping | list | tuple):
            pending += value.values() if isinstance(value, Mapping) else value
        elif isinstance(value, bytes):
            pending.append(value.decode(errors="replace"))
        elif isinstance(value, str) and len(value) > 3:
            spellings = (
                value,
                repr(value)[1:-1],
                *(quote(value, safe, errors="replace") for safe in ("", "/")),
            )
            text = re.sub("|".join(map(re.escape, spellings)), "…", text)
    return redact(text)


LONGEST_WAIT = 600  # seconds
_RESET = re.compile(r"(?:;\s*t|\breset)\s*=\s*(\d+)")
_USED_UP = re.compile(r";\s*r\s*=\s*0\b")
_EPOCH_TIMES = 1e9  # a larger number is a time, not a count of seconds


def told_wait(status: int, field: Callable[[str], str]) -> float:
    """Give the seconds, or 0. `field` gives the reply's header of a lower-case name, or ""."""
    text = field("retry-after")
    if not text and status == 429:
        text = _window_end(field("ratelimit")) or field("ratelimit-reset") or field("x-ratelimit-reset")
    try:
        seconds = mktime_tz(date) if (date := parsedate_tz(text)) else float(text)
        return max(0, math.ceil(seconds - time.time() if date or seconds > _EPOCH_TIMES else seconds))
    except (ValueError, OverflowError):
        return 0


def too_long(cause: str, seconds: float) -> GaveUp:
    return GaveUp(f"{cause} and says to wait {seconds:,.0f} s; try again then")


def _window_end(header: str) -> str:
    """A server may state several quotas, of which only some are used up."""
    quotas = header.split(",")
    used_up = list(filter(_USED_UP.search, quotas))
    ends = [end[1] for quota in used_up or quotas if (end := _RESET.search(quota))]
    return (max if used_up else min)(ends, key=float, default="")
