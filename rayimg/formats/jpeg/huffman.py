"""Walking the Huffman codes of a sequential JPEG, to tell spare bytes from those that damage left unread.

This is slow, and is only for the files in which libjpeg has found unread bytes that look like noise.
"""

from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from rayimg.formats.jpeg.segments import Scan, segments

_TABLES = 0xC4
_SIXTEEN_ZEROS = 0xF0

Table = list[tuple[int, int]]  # by the next 16 bits: the length of their code, and its symbol


def block_tables(data: bytes, scan: Scan) -> list[tuple[Table, Table]]:
    """The DC and AC tables of each block of a unit. One that the file lacks is empty."""
    tables: dict[int, Table] = {}
    for marker, start, stop in segments(data[: scan.start]):
        position = start + 4
        while marker == _TABLES and position + 17 <= stop:
            name, counts = data[position], data[position + 1 : position + 17]
            lengths = [length for length, codes in enumerate(counts, 1) for _ in range(codes)]
            table = tables[name] = []
            for code in zip(lengths, data[position + 17 : stop], strict=False):
                table += [code] * min(1 << 16 - code[0], (1 << 16) - len(table))
            position += 17 + len(lengths)
    return [(tables.get(names >> 4, []), tables.get(16 | names & 15, [])) for names in scan.blocks]


class Walked(NamedTuple):
    length: int  # of the bytes that hold the units
    more_units: bool  # the rest is whole units too, as when the codes fall back into step after damage


def walk(coded: bytes, tables: list[tuple[Table, Table]], units: int) -> Walked | None:
    """Pass over `units` units; None if they are not as an encoder writes them."""
    data = coded.replace(b"\xff\0", b"\xff")

    def may_end_at(bit: int) -> bool:  # an encoder fills the last byte with ones
        return bit % 8 == 0 or (data[bit // 8] | 0xFF00 >> bit % 8) & 0xFF == 0xFF

    ends = _unit_ends(data, tables, units)
    end = next(islice(ends, units - 1, None), None)
    if end is None or not may_end_at(end):
        return None
    length, last = -(-end // 8), len(data.rstrip(b"\0"))
    more_units = any(bit > 8 * (last - 1) and may_end_at(bit) for bit in ends)
    return Walked(length + data.count(0xFF, 0, length), more_units)


def _unit_ends(data: bytes, tables: list[tuple[Table, Table]], checked: int) -> Iterator[int]:
    """The bit where each unit ends, until the data ends or one of the first `checked` overflows a block."""
    wide = np.frombuffer(data + bytes(2), np.uint8).astype(np.uint32)
    windows, bit = (wide[:-2] << 16 | wide[1:-1] << 8 | wide[2:]).data, 0
    try:
        for unit in count():
            for dc, ac in tables:
                bit += sum(dc[windows[bit >> 3] >> 8 - (bit & 7) & 0xFFFF])
                coefficient = 1
                while coefficient < 64:
                    length, symbol = ac[windows[bit >> 3] >> 8 - (bit & 7) & 0xFFFF]
                    bit += length + (symbol & 15)
                    if not symbol & 15 and symbol != _SIXTEEN_ZEROS:  # the rest of the block is zeros
                        break
                    coefficient += 1 + (symbol >> 4)
                if coefficient > 64 and unit < checked:
                    return
            if bit > 8 * len(data):
                return
            yield bit
    except IndexError:  # past the data, or no such code
        return
