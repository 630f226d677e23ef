"""How often a server is asked again, and how its failures are told."""

import random
import re
from collections.abc import Mapping
from urllib.parse import quote

from rayimg.errors import Unusable, as_bad_file, check_machine, redact

BACKOFF_SECONDS = (0.2, 0.8, 2.0)  # the waits between tries
CONNECTIONS = 256  # in use at once, for each host and process
LEAST_JITTER = 0.75
STALL_SECONDS = 15
TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504)


def waits() -> list[float]:
    """The seconds to wait before each try, varied so that many clients do not come back together."""
    return [0, *(wait * random.uniform(LEAST_JITTER, 1.25) for wait in BACKOFF_SECONDS)]


class GaveUp(Unusable):
    """All tries failed, so another question to that server would only double the wait."""


def gave_up(cause: str) -> GaveUp:
    return GaveUp(f"{len(BACKOFF_SECONDS) + 1} tries to fetch it failed ({cause}); check the server")


def blame(error: Exception, options: Mapping[str, object]) -> str:
    """`conceal`, for a fault of the file or server. A shortage on this machine, or our own bug, is raised."""
    cause: BaseException = error
    for _ in range(8):  # libraries wrap a socket's error in their own
        check_machine(cause := cause.__cause__ or cause.__context__ or cause)
    as_bad_file(error)
    return conceal(error, options)


def conceal(error: BaseException, options: Mapping[str, object]) -> str:
    """A library's complaint, with every value of `options` that it may quote taken out."""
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
