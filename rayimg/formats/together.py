"""Decoding many small files in one call."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic

from rayimg.formats.codec import H
from rayimg.formats.file import File


class DecodesTogether(ABC, Generic[H]):
    """For a codec whose small files decode faster than the GIL passes from one thread to another."""

    @abstractmethod
    def decode_together(self, files: Sequence[tuple[File, H, int]], out: memoryview) -> list[bool]:
        """Write each file's pixels at its offset in `out`, and say which were written.

        It raises no `BadFile`. The caller decodes the others one by one, which names any fault.
        """
