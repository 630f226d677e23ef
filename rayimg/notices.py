"""Warnings that count files. Each worker gives its own count, and the user is told the sum."""

from collections.abc import Iterable
from typing import NamedTuple


class Notice(NamedTuple):
    """`one` and `many` are its text for one file and for several, with {example} and {count} to fill in."""

    one: str
    many: str = ""
    example: str = ""
    files: int = 1

    @classmethod
    def plain(cls, text: str) -> "Notice":
        return cls("{example}", "{example}", text)

    def __str__(self) -> str:
        text = self.one if self.files == 1 else self.many
        return text.format(example=self.example, count=f"{self.files:,}")


def summed(notices: Iterable[Notice]) -> list[Notice]:
    """One notice of each kind, with the first example."""
    kinds: dict[tuple[str, str], Notice] = {}
    for notice in notices:
        kind = notice.one, notice.example if notice.one == notice.many else ""
        first = kinds.setdefault(kind, notice._replace(files=0))
        kinds[kind] = first._replace(files=first.files + notice.files)
    return list(kinds.values())
