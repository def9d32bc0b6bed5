"""Packs whole examples into rows of a fixed length."""

import bisect
from collections.abc import Sequence

import numpy as np


def pack(lengths: Sequence[int], size: int) -> list[list[int]]:
    """Best fit, in a random order that is the same for every seed."""
    rows: list[list[int]] = []
    gaps: list[tuple[int, int]] = []  # The room left in a row, and its number.
    shortest = min(lengths)
    for index in np.random.default_rng(0).permutation(len(lengths)).tolist():
        fitting = bisect.bisect(gaps, (lengths[index], -1))
        room, row = gaps.pop(fitting) if fitting < len(gaps) else (size, len(rows))
        if row == len(rows):
            rows.append([])
        rows[row].append(index)
        if room - lengths[index] >= shortest:
            bisect.insort(gaps, (room - lengths[index], row))
    return rows
