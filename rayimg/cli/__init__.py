"""The `rayimg` command."""

import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from rayimg.cli.arguments import parse_arguments
from rayimg.cli.commands import COMMANDS
from rayimg.errors import Error, describe
from rayimg.job import known_options
from rayimg.results.cells import printable

_KEYWORD = re.compile(r"""(?<=[ (])(\w+)=(?:"(\w+)"(?: or "(\w+)")?|(True))|`(\w+)`""")


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit code: 0 for success, 1 for a failure, 130 for Ctrl-C. Wrong usage exits with 2."""
    parsed = parse_arguments(arguments)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # a name that the terminal cannot show is no failure
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            COMMANDS[parsed.command](parsed)
            sys.stdout.flush()
    except BrokenPipeError:  # as in `rayimg scan photos | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        _say("interrupted")
        return 130
    except Exception as error:
        if parsed.debug:
            raise
        _say(f"error: {_cause(error)}")
        return 1
    return 0


def _show_warning(message: Warning | str, *origin: Any, **more: Any) -> None:
    _say(f"warning: {message}")


def _say(message: str) -> None:
    print(f"rayimg: {printable(_KEYWORD.sub(_as_flag, message))}", file=sys.stderr)


def _as_flag(match: re.Match[str]) -> str:
    """The library's advice names keywords, which are flags here."""
    name = match[1] or match[5]
    option = known_options().get(name)
    if not (option and option.flag) and name not in ("actors", "read_on", "format", "append", "overwrite"):
        return match[0]
    return f"--{name.replace('_', '-')} {' or '.join(filter(None, match.group(2, 3)))}".rstrip()


def _cause(error: BaseException) -> str:
    """Ray wraps a worker's refusal, and puts a traceback in the message."""
    inner: BaseException | None = error
    while inner is not None:
        if isinstance(inner, Error) and not type(inner).__name__.startswith("Ray"):
            return str(inner)
        inner = getattr(inner, "cause", None) or inner.__cause__
    return f"{describe(error).strip().partition(chr(10))[0]} (--debug shows where)"
