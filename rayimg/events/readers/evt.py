"""The words of Prophesee's EVT 2.0 and 3.0 encodings, a block at a time.

Most words only set a value, such as the time or the row, that holds for the events after them. They are
decoded here because the libraries that read both encodings are GPL, or have GPL code linked in.
"""

import numpy as np

from rayimg.events.streams import make_events

_LATEST_STRAGGLER = 1_000_000  # microseconds


class Clock:
    """Times that carry on where a counter of microseconds wraps around."""

    def __init__(self, bits: int) -> None:
        self._period = 1 << bits
        self._last: int | None = None

    def unwrap(self, stored: np.ndarray) -> np.ndarray:
        stored = stored.astype(np.int64)
        if not len(stored):
            return stored
        last = int(stored[0]) if self._last is None else self._last
        steps = np.diff(stored, prepend=last % self._period)
        steps[steps < -self._period // 2] += self._period
        steps[steps > self._period - _LATEST_STRAGGLER] -= self._period  # from just before a wrap
        times = last + np.cumsum(steps)
        self._last = int(times[-1])
        return times


class _Register:
    """A value that holds from the word that sets it to the next such word, from block to block."""

    UNSET = -1 << 40

    def __init__(self, value: int = UNSET) -> None:
        self.value = value

    def read(self, is_setter: np.ndarray, values: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Its value at the words `places`, where those marked `is_setter` set it to `values`."""
        held = np.concatenate([[self.value], values], dtype=np.int64)
        self.value = int(held[-1])
        return held[np.cumsum(is_setter, dtype=np.int32)[places]]


class Evt2:
    """A word for each event, with the low 6 bits of its time, and words for the high 28."""

    WORD = np.dtype("<u4")
    _ON, _TIME_HIGH = 1, 8

    def __init__(self) -> None:
        self.unplaced = 0  # events that came before the first word to give their time
        self._clock, self._high = Clock(34), _Register()

    def decode(self, words: np.ndarray) -> np.ndarray:
        kinds = words >> 28
        is_high, places = kinds == self._TIME_HIGH, np.flatnonzero(kinds <= self._ON)
        highs = self._clock.unwrap((words[is_high] & 0xFFFFFFF).astype(np.int64) << 6)
        times = self._high.read(is_high, highs, places)
        unplaced = np.count_nonzero(times == _Register.UNSET)
        self.unplaced += int(unplaced)
        times, words = times[unplaced:], words[places[unplaced:]]
        return make_events(times + (words >> 22 & 0x3F), words >> 11 & 0x7FF, words & 0x7FF, words >> 28)


class Evt3:
    """Words for the time, the row and the column, and masks for runs of 12 or 8 columns."""

    WORD = np.dtype("<u2")
    _Y, _X, _BASE_X, _MASK_12, _MASK_8, _TIME_LOW, _TIME_HIGH = 0, 2, 3, 4, 5, 6, 8

    def __init__(self) -> None:
        self.unplaced = 0  # events that came before the first words to give their time, row or column
        self._clock, self._high, self._low = Clock(24), _Register(), _Register(0)
        self._y, self._base, self._base_on = _Register(), _Register(), _Register(0)

    def decode(self, words: np.ndarray) -> np.ndarray:
        kinds, values = words >> 12, words & 0xFFF
        places = np.flatnonzero((kinds == self._X) | (kinds == self._MASK_12) | (kinds == self._MASK_8))
        times = self._times(kinds, values, places)
        y = self._y.read(kinds == self._Y, values[kinds == self._Y] & 0x7FF, places)
        x, on, masks = self._columns(kinds, values, places)

        counts = np.bitwise_count(masks)
        is_unplaced = np.minimum(times, np.minimum(x, y)) < _Register.UNSET // 2
        self.unplaced += int(counts[is_unplaced].sum())
        masks[is_unplaced] = 0
        bits = np.flatnonzero(np.unpackbits(masks.astype("<u2").view(np.uint8), bitorder="little").view(bool))
        word = bits >> 4
        return make_events(times[word], x[word] + (bits & 15), y[word], on[word])

    def _times(self, kinds: np.ndarray, values: np.ndarray, places: np.ndarray) -> np.ndarray:
        is_high, sets_low = kinds == self._TIME_HIGH, kinds == self._TIME_LOW
        highs = self._clock.unwrap(values[is_high].astype(np.int64) << 12)
        sets_low[is_high] = np.diff(highs, prepend=self._high.value) != 0  # cameras repeat the same value
        lows = np.where(is_high[sets_low], 0, values[sets_low])
        return self._high.read(is_high, highs, places) + self._low.read(sets_low, lows, places)

    def _columns(self, kinds: np.ndarray, values: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each word's first column, its polarity, and the mask of columns from there that have an event."""
        is_base = kinds == self._BASE_X
        widths = 12 * (kinds == self._MASK_12) + 8 * (kinds == self._MASK_8)
        passed = np.cumsum(widths) - widths  # each mask moves the base on by its width
        bases = self._base.read(is_base, (values[is_base] & 0x7FF) - passed[is_base], places) + passed[places]
        self._base.value += int(widths.sum())
        base_on = self._base_on.read(is_base, values[is_base] >> 11, places)
        widths, values = widths[places], values[places]
        return (
            np.where(widths, bases, values & 0x7FF),
            np.where(widths, base_on, values >> 11),
            np.where(widths, values & (1 << widths) - 1, 1),
        )
