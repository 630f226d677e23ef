"""Keep Ctrl-C out of HDF5."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGALRM", "SIGUSR1", "SIGUSR2")
_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Run Python's signal handlers after the block.

    HDF5 writes through Python code, and h5py may swallow what a handler raises there. The write
    would then be lost while the append went on to commit.
    """
    with ExitStack() as delivery, ExitStack() as restoration:
        if threading.current_thread() is threading.main_thread():  # handlers run nowhere else
            for number in _SIGNALS:
                if callable(handler := signal.getsignal(number)):
                    restoration.callback(signal.signal, number, handler)
                    signal.signal(number, lambda *details, later=handler: delivery.callback(later, *details))
        yield
