"""Decoding a chunk of files in one call, from their bytes to their places in a batch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic

from rayimg._native.library import address
from rayimg._native.targets import Targets, target
from rayimg.formats.codec import H
from rayimg.formats.file import File


class DecodesTogether(ABC, Generic[H]):
    """For a codec that decodes its usual files in the C library, which also crops and resizes them."""

    def is_worth_loading(self, header: H) -> bool:
        """Say whether to fetch the rest of such a file beforehand.

        One that is not all at hand is left undone.
        """
        return False

    @abstractmethod
    def decode_chunk(self, files: Sequence[File], headers: Sequence[H], targets: Targets) -> list[bool]:
        """Fill the targets of each file, and say for which files that was done.

        It raises no `BadFile`. The caller decodes the others one by one, which names any fault.
        """

    def decode_together(self, files: Sequence[tuple[File, H, int]], out: memoryview) -> list[bool]:
        if not (files := list(files)):
            return []
        headers, start = [header for _, header, _ in files], address(out)
        shapes = [header.shape for header in headers]
        described = [target((0, 0, h, w), (h, w, c), (w * c, c, 1)) for h, w, c in shapes]
        targets = Targets(described, [start + offset for _, _, offset in files])
        return self.decode_chunk([file for file, _, _ in files], headers, targets)
