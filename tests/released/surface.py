"""The public names, arguments and flags, as data. Run it to add new ones to surface.json."""

import argparse
import inspect
import json
from pathlib import Path
from unittest import mock

import rayimg
from rayimg.cli.arguments import parse_arguments

RECORD = Path(__file__).with_name("surface.json")


def _arguments(function):
    """For each argument: its position if it has one, and its default."""
    described = {}
    for position, item in enumerate(inspect.signature(function).parameters.values()):
        default = "required" if item.default is item.empty else repr(item.default)
        described[item.name] = default if item.kind == item.KEYWORD_ONLY else f"{position}: {default}"
    return described


def names():
    found = {}
    for module in (rayimg, rayimg.events, rayimg.hdf5):
        for name in module.__all__:
            value, full_name = getattr(module, name), f"{module.__name__}.{name}"
            is_ours = inspect.isfunction(value.__init__ if inspect.isclass(value) else value)
            found[full_name] = _arguments(value) if is_ours else {}
            for attribute, member in vars(value).items() if inspect.isclass(value) else ():
                if not attribute.startswith("_") or attribute in ("__len__", "__getitem__", "__enter__"):
                    found[f"{full_name}.{attribute}"] = (
                        _arguments(member) if inspect.isfunction(member) else {}
                    )
    return found


def flags():
    with mock.patch.object(argparse.ArgumentParser, "parse_args", lambda parser, arguments: parser):
        commands = parse_arguments([])._subparsers._group_actions[0].choices
    return {
        f"rayimg {command}": {
            f"{flag} {choice}".strip(): "no value" if action.nargs == 0 else "a value"
            for action in parser._actions
            for flag in action.option_strings or [action.dest]
            for choice in action.choices or [""]
        }
        for command, parser in commands.items()
    }


if __name__ == "__main__":
    record = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    for name, parts in (names() | flags()).items():
        record[name] = parts | record.get(name, {})  # what was released is never overwritten
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(parts)}" for name, parts in record.items())
    RECORD.write_text(f"{{\n{lines}\n}}\n")
