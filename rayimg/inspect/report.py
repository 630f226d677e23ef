"""Lay out a summary's facts for a terminal and for a notebook."""

import copy
from collections.abc import Iterator
from html import escape
from typing import Any

from rayimg.results.cells import printable

_MOST_NAMES, _MOST_CHANNELS, _MOST_KINDS, _MOST_ERRORS = 12, 6, 6, 5
_WIDTH = 88


class Summary:
    """Holds what `summarize` found. Printing it shows the main facts, and `to_dict` has them all."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self._facts = facts

    def to_dict(self) -> dict[str, Any]:
        """Give the facts as plain values, fit for JSON."""
        return copy.deepcopy(self._facts)

    def __repr__(self) -> str:
        return "\n".join(
            f"{'' if number else title:12}{line}"
            for title, lines in self._sections()
            for number, line in enumerate(lines)
        )

    def _repr_html_(self) -> str:
        cell = 'style="text-align: left; vertical-align: top; white-space: pre-wrap"'
        rows = (
            f"<tr><th {cell}>{title}</th><td {cell}>{'<br>'.join(map(escape, lines))}</td></tr>"
            for title, lines in self._sections()
        )
        return f"<table>{''.join(rows)}</table>"

    def _sections(self) -> Iterator[tuple[str, list[str]]]:
        facts = self._facts
        stored = f" in {_bytes(facts['file_bytes'])} of files" if facts["file_bytes"] else ""
        labels = facts["labels"] | ({"(none)": facts["unlabelled"]} if facts["unlabelled"] else {})
        sections = {
            "Images": [f"{facts['count']:,}{stored}"],
            "Layout": [facts["layout"]] if facts["layout"] else [],
            "Splits": _counts(facts["splits"]),
            "Boxes": _counts(facts["boxes"]),
            "Formats": _counts(facts["formats"]),
            "Labels": _counts(labels) if facts["labels"] else [],
            "Width": _spread(facts["width"]),
            "Height": _spread(facts["height"]),
            "Depth": _spread(facts["depth"]) if facts["depth"] and facts["depth"]["max"] > 1 else [],
            "Channels": _counts(facts["channels"]),
            "Types": _counts(facts["dtypes"]),
            "Pixels": [line for kind in facts["pixels"][:_MOST_KINDS] for line in _pixels(kind)]
            + _more(len(facts["pixels"]) - _MOST_KINDS),
            "Duplicates": [f"{count:,} by {name}" for name, count in facts["duplicates"].items()],
            "Errors": [f"{facts['errors']:,}"]
            + [f"{bad['path']}: {bad['error']}" for bad in facts["error_examples"][:_MOST_ERRORS]]
            + _more(facts["errors"] - _MOST_ERRORS),
        }
        return ((title, list(map(printable, lines))) for title, lines in sections.items() if lines)


def _bytes(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def _more(count: int) -> list[str]:
    return [f"and {count:,} more"] if count > 0 else []


def _counts(counts: dict[Any, int]) -> list[str]:
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    lines: list[str] = []
    for name, count in ranked[:_MOST_NAMES]:
        item = f"{name} ({count:,})"
        if lines and len(lines[-1]) + len(item) < _WIDTH:
            lines[-1] += f", {item}"
        else:
            lines.append(item)
    if rest := ranked[_MOST_NAMES:]:
        lines.append(f"and {len(rest):,} more, down to {rest[-1][0]} ({rest[-1][1]:,})")
    return lines


def _spread(sizes: dict[str, int] | None) -> list[str]:
    if sizes is None:
        return []
    is_fixed = sizes["min"] == sizes["max"]
    return [("{min:,}" if is_fixed else "{min:,} to {max:,}, median {median:,}").format(**sizes)]


def _pixels(kind: dict[str, Any]) -> list[str]:
    channels, images = kind["channels"], kind["images"]
    lines = [
        f"{images:,} image{'s' * (images > 1)} of {kind['dtype']}, {channels} channel{'s' * (channels > 1)}"
    ]
    lines[0] += f" ({kind['photometric']})"
    for name in ("mean", "std", "min", "max"):
        figures = ("-" if value is None else f"{value:.5g}" for value in kind[name][:_MOST_CHANNELS])
        lines.append(
            f"  {name:4}{''.join(f' {text:>9}' for text in figures)}{' …' * (channels > _MOST_CHANNELS)}"
        )
    left_out = {"NaN or infinite": kind["not_finite"], "nodata": kind["nodata"]}
    return lines + [f"  leaving out {count:,} {name} values" for name, count in left_out.items() if count]
