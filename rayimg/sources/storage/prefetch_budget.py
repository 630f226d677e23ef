"""The memory that files fetched ahead of their turn may take."""

import threading


class Room:
    """Counts replies and their bytes. One may grow past a file's head only while all fit in `most`."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self.held = 0  # by replies that have ended
        self.ended = 0
        self.usual_size = 0  # of the latest replies
        self._promised = self._sound = 0

    def promise(self, size: int) -> bool:
        """Whether a reply may grow by `size`."""
        with self._lock:
            if fits := self.held + self._promised + size <= self._most:
                self._promised += size
        return fits

    def end(self, promised: int, size: int) -> None:
        """A request has ended and holds `size` bytes, none if it failed."""
        with self._lock:
            self._promised -= promised
            self.held += size
            self.ended += 1
            if size:
                self._sound += 1
                self.usual_size += (max(size, promised) - self.usual_size) // min(self._sound, 32)

    def release(self, size: int) -> None:
        with self._lock:
            self.held -= size
