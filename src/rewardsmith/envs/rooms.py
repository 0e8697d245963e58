"""Random maps of rooms joined by doorways, for `Grid`."""

from dataclasses import dataclass

import numpy as np

from rewardsmith.core.errors import check_count


@dataclass(frozen=True)
class Rooms:
    """A map without a start or a goal.

    Attributes:
        text: The map, for `Grid`.
        doorways: The cells that join two rooms, numbered as `Grid` observes them.
        wall_rows: The rows that hold walls, the outer ones included.
        wall_columns: The columns that do.
    """

    text: str
    doorways: frozenset[int]
    wall_rows: tuple[int, ...]
    wall_columns: tuple[int, ...]


def random_rooms(rows: int = 2, columns: int = 2, largest: int = 8, seed: int = 0) -> Rooms:
    """Return rows by columns of rooms, each side from 3 to `largest` cells, with one doorway in each inner wall."""
    rng, largest = np.random.default_rng(seed), check_count(largest, "largest", minimum=3)
    counts = check_count(rows, "rows"), check_count(columns, "columns")
    ys, xs = (np.cumsum([0, *1 + rng.integers(3, largest + 1, count)]).tolist() for count in counts)
    cells = np.full((ys[-1] + 1, xs[-1] + 1), ".")
    cells[ys], cells[:, xs] = "#", "#"
    walls = cells == "#"
    for row, column in np.ndindex(counts):
        if column:
            cells[rng.integers(ys[row] + 1, ys[row + 1]), xs[column]] = "."
        if row:
            cells[ys[row], rng.integers(xs[column] + 1, xs[column + 1])] = "."
    doorways = frozenset(np.flatnonzero(walls & (cells == ".")).tolist())
    return Rooms("\n".join(map("".join, cells)), doorways, tuple(ys), tuple(xs))
