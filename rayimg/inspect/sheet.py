"""Draw a contact sheet, as a PNG picture and as an HTML page."""

from __future__ import annotations

import base64
import io
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from html import escape
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rayimg.errors import Error, redact
from rayimg.results.folder import is_same_file, write_file

Colour = tuple[int, int, int]
Legend = list[tuple[str, Colour]]

SIDE = 160  # of a thumbnail
_NOTE_LINES = 3  # for each note, in a PNG
_GAP, _LINE, _FONT_SIZE = 12, 16, 12
_INK, _FAINT, _BEHIND, _RED, _PALE_RED = "#1f2328", "#656d76", "#f0f2f4", "#a40e26", "#ffebe9"
_STYLE = f"""
.rayimg-sheet {{ display: flex; flex-wrap: wrap; gap: {_GAP}px; font: {_FONT_SIZE}px/{_LINE}px sans-serif }}
.rayimg-sheet figure {{ width: {SIDE}px; margin: 0 }}
.rayimg-sheet figure > div {{ height: {SIDE}px; margin-bottom: 4px; background: #8882; overflow: auto;
  display: grid; place-items: center }}
.rayimg-sheet figure > .bad {{ background: {_PALE_RED}; color: {_RED}; padding: 8px; box-sizing: border-box;
  overflow-wrap: anywhere }}
.rayimg-sheet figure img {{ margin: 0 }}
.rayimg-sheet figcaption > * {{ display: block; overflow: hidden; white-space: nowrap;
  text-overflow: ellipsis }}
.rayimg-sheet figcaption > span {{ opacity: 0.7 }}
.rayimg-sheet figcaption > p {{ margin: 0; max-height: {6 * _LINE}px; overflow: auto; white-space: normal;
  overflow-wrap: anywhere }}
"""
_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Contact sheet</title>
</head>
<body>
{}
</body>
</html>
"""


@dataclass(frozen=True)
class Figure:
    path: str
    captions: tuple[str, ...]  # the label, the file's name, the shape and type
    picture: np.ndarray | None
    error: str  # shown in place of a picture
    notes: tuple[str, ...] = ()  # the columns that the user asked for
    legend: Legend = field(default_factory=list)

    @property
    def width(self) -> int:
        """A figure is wider than a thumbnail if it has one for each channel."""
        return SIDE if self.picture is None else max(SIDE, self.picture.shape[1])


class ContactSheet:
    """Holds thumbnails with their labels. It displays itself in a notebook; elsewhere, `save` it."""

    def __init__(self, figures: Sequence[Figure]) -> None:
        self._figures = figures

    def __len__(self) -> int:
        return len(self._figures)

    def __repr__(self) -> str:
        return f'<Contact sheet of {len(self):,} images: .save("sheet.png") or .save("sheet.html") to see it>'

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a PNG picture or a self-contained HTML page, as the name ends."""
        check_sheet_name(path)
        if os.path.exists(path) and any(is_same_file(figure.path, path) for figure in self._figures):
            raise Error(f"{os.fspath(path)} is one of the sheet's own pictures. Save it under another name.")
        is_png = Path(path).suffix.lower() == ".png"
        write_file(path, self._repr_png_() if is_png else _PAGE.format(self._repr_html_()).encode())

    def _repr_html_(self) -> str:
        html = "\n".join(map(_html, self._figures)) or "No rows."
        return f'<style>{_STYLE}</style>\n<div class="rayimg-sheet">\n{html}\n</div>'

    def _repr_png_(self) -> bytes:
        count = len(self._figures)
        width = max((figure.width for figure in self._figures), default=SIDE)
        columns = max(min(count, 6 * SIDE // width), math.ceil(math.sqrt(count * SIDE / width)), 1)
        lines = max(
            (3 + len(_note_lines(figure)) + bool(figure.legend) for figure in self._figures), default=3
        )
        across, down = width + _GAP, SIDE + 4 + lines * _LINE + _GAP
        sheet = Image.new(
            "RGB", (_GAP + columns * across, _GAP + max(1, -(-count // columns)) * down), "white"
        )
        for index, figure in enumerate(self._figures):
            _draw(sheet, figure, _GAP + index % columns * across, _GAP + index // columns * down)
        if not count:
            ImageDraw.Draw(sheet).text((_GAP, _GAP), "No rows.", _INK, font())
        return _encoded(sheet, "PNG")


def check_sheet_name(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in (".png", ".html", ".htm"):
        raise Error(
            f"{redact(os.fspath(path))}: a contact sheet saves as PNG or HTML. End the name in .png or .html."
        )


def _encoded(picture: Image.Image, format: str, **settings: int) -> bytes:
    stream = io.BytesIO()
    picture.save(stream, format, **settings)
    return stream.getvalue()


def _html(figure: Figure) -> str:
    label, *details = map(escape, figure.captions)
    if figure.picture is None:
        content = f'<div class="bad">{escape(figure.error)}</div>'
    else:
        data = base64.b64encode(_encoded(Image.fromarray(figure.picture), "JPEG", quality=90, subsampling=0))
        content = f'<div><img alt="{details[0]}" src="data:image/jpeg;base64,{data.decode()}"></div>'
    caption = f"<b>{label}</b>" + "".join(f"<span>{detail}</span>" for detail in details)
    caption += "".join(f"<p>{escape(note)}</p>" for note in figure.notes)
    if figure.legend:
        entries = (
            f'<span style="color: rgb{rgb}">■</span>&nbsp;{escape(name)}' for name, rgb in figure.legend
        )
        caption += f"<p>{' '.join(entries)}</p>"
    style = f' style="width: {figure.width}px"' * (figure.width > SIDE)
    return (
        f'<figure title="{escape(figure.path)}"{style}>{content}<figcaption>{caption}</figcaption></figure>'
    )


def _draw(sheet: Image.Image, figure: Figure, left: int, top: int) -> None:
    pen = ImageDraw.Draw(sheet)
    pen.rectangle(
        (left, top, left + SIDE - 1, top + SIDE - 1), _PALE_RED if figure.picture is None else _BEHIND
    )
    if figure.picture is None:
        lines = _wrapped(drawable(figure.error), SIDE - 16, SIDE // _LINE - 1)
        for number, line in enumerate(lines):
            pen.text((left + 8, top + (SIDE - len(lines) * _LINE) // 2 + number * _LINE), line, _RED, font())
    else:
        height, width, _ = figure.picture.shape
        sheet.paste(
            Image.fromarray(figure.picture), (left + (figure.width - width) // 2, top + (SIDE - height) // 2)
        )
    top += SIDE + 4
    captions = [(text, _FAINT if number else _INK) for number, text in enumerate(figure.captions) if text]
    for text, colour in (*captions, *((line, _INK) for line in _note_lines(figure))):
        pen.text((left, top), _shortened(drawable(text), figure.width), colour, font())
        top += _LINE
    _draw_legend(pen, figure.legend, left, top)


def _note_lines(figure: Figure) -> list[str]:
    return [line for note in figure.notes for line in _wrapped(drawable(note), SIDE, _NOTE_LINES)]


def _draw_legend(pen: ImageDraw.ImageDraw, legend: Legend, left: int, top: int) -> None:
    """Draw as much of the legend as fits on one line."""
    right = left + SIDE - _LINE
    for name, colour in legend:
        text = _shortened(drawable(name), SIDE - 2 * _LINE)
        end = left + 11 + round(font().getlength(text))
        if end > right:
            pen.text((left, top), "…", _FAINT, font())
            return
        pen.rectangle((left, top + 3, left + 8, top + 11), colour)
        pen.text((left + 11, top), text, _INK, font())
        left = end + 5


@cache
def font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", _FONT_SIZE)
    except OSError:  # Pillow's own has little beyond ASCII
        return ImageFont.load_default(_FONT_SIZE)


def drawable(text: str) -> str:
    """Escape the letters that the font lacks, since rows of empty boxes all look alike."""
    return "".join(map(_letter, text[:400]))


@cache
def _letter(letter: str) -> str:
    glyph: Callable[[str], bytes] = lambda text: bytes(font().getmask(text))  # noqa: E731
    if letter.isascii() or glyph(letter) != glyph("\U0010ffff"):
        return letter
    return "x" if letter == "×" else ascii(letter)[1:-1]


def _shortened(text: str, width: int) -> str:
    """Cut in the middle, since names often differ only at the end."""
    shown, kept = text, min(len(text) // 2, 32)
    while kept and font().getlength(shown[:200]) > width:
        shown, kept = f"{text[:kept]}…{text[-kept:]}", kept - 1
    return shown


def _wrapped(text: str, width: int, most: int) -> list[str]:
    lines = [""]
    for word in text.split():
        if lines[-1] and font().getlength(f"{lines[-1]} {word}") > width and len(lines) < most:
            lines.append("")
        lines[-1] = f"{lines[-1]} {word}".lstrip()
    return [_shortened(line, width) for line in lines]
