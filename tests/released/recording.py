"""The recording that the stored slice cache and metadata were made from."""

import numpy as np

TIMES = np.arange(0, 600_000, 1000)
X, Y, POLARITY = np.arange(600) * 7 % 16, np.arange(600) * 5 % 12, np.arange(600) % 2


def write_recording(folder):
    folder.mkdir()
    np.savetxt(folder / "events.txt", np.column_stack([TIMES / 1e6, X, Y, POLARITY]), "%.6f %d %d %d")
    return folder
