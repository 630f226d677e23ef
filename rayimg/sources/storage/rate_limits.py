"""How long a server says to wait before it is asked again."""

import math
import re
import time
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz

from rayimg.sources.storage.retries import GaveUp

LONGEST_WAIT = 600  # seconds
_RESET = re.compile(r"(?:;\s*t|\breset)\s*=\s*(\d+)")
_USED_UP = re.compile(r";\s*r\s*=\s*0\b")
_EPOCH_TIMES = 1e9  # a larger number is a time, not a count of seconds


def told_wait(status: int, field: Callable[[str], str]) -> float:
    """The seconds, or 0. `field` gives the reply's header of a lower-case name, or ""."""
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
