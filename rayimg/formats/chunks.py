"""Decoding a chunk of files in one call, from their bytes to their places in a batch."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from rayimg._native.library import Targets
from rayimg.formats.codec import Codec, H
from rayimg.formats.file import File


class ChunkCodec(Codec[H]):
    """A codec that decodes its usual files in the C library, which also crops and resizes them."""

    def gains_from_company(self, header: H) -> bool:
        """Say whether such a file decodes faster among others, however large it is.

        It is then fetched whole beforehand. A file that is not all at hand is left undone.
        """
        return False

    @abstractmethod
    def decode_chunk(self, files: Sequence[File], headers: Sequence[H], targets: Targets) -> np.ndarray:
        """Fill the targets of each file, and say for which files that was done.

        It raises no `BadFile`. The caller decodes the others one by one, which names any fault.
        """
