"""Flatland's cell codes, and a grid of them as a graph. Runs on the host."""

import functools
import itertools
from collections.abc import Iterable

import numpy as np

from .types import FAR

Cell = tuple[int, int]  # row, column
NORTH, EAST, SOUTH, WEST = range(4)
OFFSETS = ((-1, 0), (0, 1), (1, 0), (0, -1))
OFF_RAILS = 1  # the configuration that an exit into nothing leads to


def opposite(side: int) -> int:
    return (side + 2) % 4


def neighbour(cell: Cell, side: int) -> Cell:
    return cell[0] + OFFSETS[side][0], cell[1] + OFFSETS[side][1]


def manhattan(one: Cell, other: Cell) -> int:
    return abs(one[0] - other[0]) + abs(one[1] - other[1])


def piece(side: int, other: int) -> int:
    """The code of a rail between two sides of a cell. From a side to itself it is a dead end."""
    return 1 << (15 - 4 * opposite(side) - other) | 1 << (15 - 4 * opposite(other) - side)


def exits_of(code: int, heading: int) -> list[int]:
    return [side for side in range(4) if code >> (15 - 4 * heading - side) & 1]


def code_at(grid: np.ndarray, cell: Cell) -> int:
    """The code of a cell, or 0 off the map."""
    inside = 0 <= cell[0] < grid.shape[0] and 0 <= cell[1] < grid.shape[1]
    return int(grid[cell]) if inside else 0


def can_turn_back_at_switch(code: int) -> bool:
    """Whether a U-turn is one of several exits. No action takes it, yet distances would."""
    return any(
        len(exits) > 1 and opposite(heading) in exits for heading, exits in enumerate(_exits(code))
    )


@functools.cache
def _exits(code: int) -> list[list[int]]:
    return [exits_of(code, heading) for heading in range(4)]


def sides_of(code: int) -> list[int]:
    """The sides of a cell that its rails touch."""
    return [side for side in range(4) if exits_of(code, opposite(side))]


def rotations(*shapes: str) -> frozenset[int]:
    """The codes of shapes written as pairs of sides, in all four orientations."""
    return frozenset(
        sum(piece(*(("NESW".index(side) + turn) % 4 for side in rail)) for rail in shape.split())
        for shape, turn in itertools.product(shapes, range(4))
    )


DIAMOND = piece(NORTH, SOUTH) | piece(EAST, WEST)
STANDARD_CODES = rotations(
    "",  # empty
    "SS",  # dead end
    "SN",  # straight
    "SE",  # curve
    "SN SW",  # left switch
    "SN SE",  # right switch
    "SW SE",  # symmetric switch
    "SN EW",  # diamond
    "SN EW SW",  # single slip
    "SN EW SE NW",  # double slip
)


class Network:
    """The configurations of a grid's rail cells, and those in `also`, numbered as `types` says."""

    def __init__(self, grid: np.ndarray, also: Iterable[Cell] = ()) -> None:
        numbered = grid != 0
        for cell in also:
            numbered[cell] = True
        rows, columns = np.nonzero(numbered)
        self.cells: list[Cell] = [(-1, -1), *zip(rows.tolist(), columns.tolist(), strict=True)]
        self.codes: list[int] = [0, *grid[rows, columns].tolist()]
        self.numbers = {cell: number for number, cell in enumerate(self.cells) if number}
        # For each configuration: {side left by: next configuration}.
        self.exits = [
            {side: self.configuration(neighbour(cell, side), side) or OFF_RAILS for side in sides}
            for cell, code in zip(self.cells, self.codes, strict=True)
            for sides in _exits(code)
        ]
        self._sources: list[list[int]] = [[] for _ in self.exits]
        for here, exits in enumerate(self.exits):
            for there in exits.values():
                self._sources[there].append(here)
        self._distances: dict[tuple[int, ...], np.ndarray] = {}

    def configuration(self, cell: Cell, heading: int) -> int:
        """0 off the rails."""
        return 4 * self.numbers[cell] + heading if cell in self.numbers else 0

    def headings(self, cell: Cell) -> tuple[int, ...]:
        """The headings with which a train can leave the cell."""
        return tuple(each for each in range(4) if self.exits[self.configuration(cell, each)])

    def moves(self, here: int) -> list[int]:
        """Where the actions left, forward and right lead; 0 where they are invalid."""
        exits = self.exits[here]
        if len(exits) == 1:
            chosen = [*exits.values()] * 3
        else:
            straight = exits.get(here % 4, 0)
            chosen = [exits.get((here + turn) % 4, straight) for turn in (-1, 0, 1)]
        return [there if self.exits[there] else 0 for there in chosen]

    def distances(self, cell: Cell, headings: Iterable[int] = range(4)) -> np.ndarray:
        """[configurations] the moves needed to enter the cell with one of the headings, or FAR."""
        return self.distances_to((cell, heading) for heading in headings)

    def distances_to(self, places: Iterable[tuple[Cell, int]]) -> np.ndarray:
        """[configurations] the moves needed to reach the nearest of the places, or FAR."""
        goals = (self.configuration(*place) for place in places)
        key = tuple(goal for goal in goals if self.exits[goal])
        if key not in self._distances:
            distance = [FAR] * len(self.exits)
            queue = list(key)
            for goal in queue:
                distance[goal] = 0
            for here in queue:  # Grows as it is read: a breadth-first search.
                for source in self._sources[here]:
                    if distance[source] == FAR:
                        distance[source] = distance[here] + 1
                        queue.append(source)
            self._distances[key] = np.array(distance, np.int32)
        return self._distances[key]
