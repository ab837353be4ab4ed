"""Cities of parallel tracks, joined to their neighbours, as in Flatland's sparse generator."""

import collections
import heapq
import itertools
import math
from typing import NamedTuple

import numpy as np

from .settings import CityRecipe
from .track import (
    DIAMOND,
    EAST,
    NORTH,
    SOUTH,
    STANDARD_CODES,
    WEST,
    Cell,
    manhattan,
    neighbour,
    opposite,
    piece,
    sides_of,
)

Rails = collections.defaultdict[Cell, int]


class City(NamedTuple):
    centre: Cell
    radius: int
    facing: int  # its tracks run this way and the opposite one
    num_tracks: int
    through: range  # the tracks that run on to a gate at both ends

    @property
    def ends(self) -> list[int]:
        return sorted((self.facing, opposite(self.facing)))

    @property
    def stations(self) -> list[Cell]:
        return [self.cell(track, self.facing, 0) for track in range(self.num_tracks)]

    def cell(self, track: int, end: int, steps: int) -> Cell:
        """The cell of a track that lies `steps` from the station towards one end."""
        along, across = steps if end in (EAST, SOUTH) else -steps, track - self.through.start
        row, column = self.centre
        return (row + across, column + along) if end % 2 else (row + along, column + across)

    def gates(self, end: int) -> list[Cell]:
        return [self.cell(track, end, self.radius) for track in self.through]


def build_cities(
    recipe: CityRecipe, rng: np.random.Generator
) -> tuple[np.ndarray, list[City], frozenset[Cell]]:
    """The grid, its cities and its level-free crossings."""
    centres = [] if recipe.grid_mode else _scattered(recipe, rng)
    if len(centres) < 2:
        centres = _in_rows(recipe)
    cities = [_plan_city(centre, centres, recipe, rng) for centre in centres]
    rails: Rails = collections.defaultdict(int)
    _link(cities, rails, recipe)
    for cell, code in rails.items():
        if code not in STANDARD_CODES:
            rails[cell] = _junction(sides_of(code), None, rng)
    for city in cities:
        _lay_city(city, rails, rng)

    grid = np.zeros((recipe.height, recipe.width), np.uint16)
    for cell, code in rails.items():
        grid[cell] = code
    diamonds = np.argwhere(grid == DIAMOND)
    count = int(recipe.p_level_free * len(diamonds) + rng.random())
    level_free = rng.permutation(diamonds)[:count].tolist()
    return grid, cities, frozenset((row, column) for row, column in level_free)


def _scattered(recipe: CityRecipe, rng: np.random.Generator) -> list[Cell]:
    """Centres drawn one by one, until there are enough or no room is left."""
    margin = recipe.radius + 1
    free = np.zeros((recipe.height, recipe.width), bool)
    free[margin:-margin, margin:-margin] = True
    centres: list[Cell] = []
    while len(centres) < recipe.max_num_cities and free.any():
        row, column = divmod(int(rng.choice(np.flatnonzero(free))), recipe.width)
        free[tuple(slice(max(0, x - 2 * margin), x + 2 * margin + 1) for x in (row, column))] = (
            False
        )
        centres.append((row, column))
    return centres


def _in_rows(recipe: CityRecipe) -> list[Cell]:
    wanted, margin = recipe.max_num_cities, recipe.radius + 2
    down = min(math.ceil(math.sqrt(wanted * recipe.height / recipe.width)), recipe.room[0])
    across = min(math.ceil(wanted / down), recipe.room[1])
    rows = np.linspace(margin, recipe.height - margin, down, dtype=int).tolist()
    columns = np.linspace(margin, recipe.width - margin, across, dtype=int).tolist()
    return [(row, column) for column in columns for row in rows][:wanted]


def _bearing(here: Cell, there: Cell) -> int:
    down, right = there[0] - here[0], there[1] - here[1]
    if abs(down) >= abs(right):
        return SOUTH if down > 0 else NORTH
    return EAST if right > 0 else WEST


def _plan_city(
    centre: Cell, centres: list[Cell], recipe: CityRecipe, rng: np.random.Generator
) -> City:
    nearest = sorted(centres, key=lambda other: manhattan(centre, other))[1]
    facing = int(rng.integers(4)) if recipe.grid_mode else _bearing(centre, nearest)
    tracks = 2 * int(rng.integers(recipe.max_rail_pairs_in_city) + 1)
    gates = int(rng.integers(min(recipe.max_rails_between_cities, tracks)) + 1)
    first = (tracks - gates) // 2
    return City(centre, recipe.radius, facing, tracks, range(first, first + gates))


def _link(cities: list[City], rails: Rails, recipe: CityRecipe) -> None:
    """Joins each gate to the nearest gate of the nearest city on its side."""
    open_land = np.zeros((recipe.height + 1, recipe.width + 1), bool)  # Index -1 is the border too.
    open_land[:-1, :-1] = True
    for city in cities:
        open_land[tuple(slice(x - city.radius, x + city.radius + 1) for x in city.centre)] = False
    is_open = open_land.tolist()
    for city in cities:
        nearest: dict[int, City] = {}
        for other in sorted(cities, key=lambda other: manhattan(city.centre, other.centre))[1:]:
            nearest.setdefault(_bearing(city.centre, other.centre), other)
        for end in city.ends:
            sides = ((end + turn) % 4 for turn in (0, -1, 1, 2))
            other = next(nearest[side] for side in sides if side in nearest)
            goals = [gate for side in other.ends for gate in other.gates(side)]
            for gate in city.gates(end):
                goal = min(goals, key=lambda goal: manhattan(gate, goal))
                path = _find_path(gate, goal, is_open, rails)
                for before, cell, after in zip(path, path[1:], path[2:], strict=False):
                    rails[cell] |= piece(_bearing(cell, before), _bearing(cell, after))


class _Cost(int):
    """A heap entry that is compared by its cost alone.

    How ties fall decides how paths wind and cross, and this way they fall as in Flatland's maps.
    """

    cell: Cell
    steps: int


def _find_path(start: Cell, goal: Cell, is_open: list[list[bool]], rails: Rails) -> list[Cell]:
    """An A* search that shuns existing rails a little. Open land surrounds every city."""
    came_from = {start: start}
    heap: list[_Cost] = []
    cell, steps = start, 0
    while cell != goal:
        for side in (WEST, EAST, NORTH, SOUTH):
            near = neighbour(cell, side)
            if near not in came_from and (is_open[near[0]][near[1]] or near == goal):
                came_from[near] = cell
                entry = _Cost(steps + 1 + manhattan(near, goal) + (near in rails))
                entry.cell, entry.steps = near, steps + 1
                heapq.heappush(heap, entry)
        entry = heapq.heappop(heap)
        cell, steps = entry.cell, entry.steps
    path = [goal]
    while path[-1] != start:
        path.append(came_from[path[-1]])
    return path[::-1]


def _lay_city(city: City, rails: Rails, rng: np.random.Generator) -> None:
    """The tracks fan out from the middle, each outer one curving into its longer neighbour."""
    straight = piece(*city.ends)
    tracks = range(city.num_tracks)
    places = [track - city.num_tracks // 2 for track in tracks]
    reach = [city.radius - 1 - abs(place) - (place > 0) for place in places]

    def lay(track: int, end: int, steps: range) -> None:
        for step in steps:
            rails[city.cell(track, end, step)] |= straight

    for track, end in itertools.product(tracks, city.ends):
        lay(track, end, range(reach[track] + 1))
    for end in city.ends:
        stems: dict[Cell, list[int]] = {}
        for track in tracks:
            tip = city.cell(track, end, reach[track])
            sides = [side for side in range(4) if side not in city.ends]
            sides = [side for side in sides if neighbour(tip, side) in rails]
            if len(sides) == 1:
                rails[tip] = piece(opposite(end), sides[0])
                stems.setdefault(neighbour(tip, sides[0]), []).append(opposite(sides[0]))
            if track in city.through:
                lay(track, end, range(reach[track], city.radius + 1))
        for cell, sides in stems.items():
            rails[cell] = _junction(sorted({*sides, *sides_of(rails[cell])}), end, rng)


def _junction(sides: list[int], toe: int | None, rng: np.random.Generator) -> int:
    """A double slip for four sides, or a switch for three, which forks from `toe` if given."""
    if len(sides) == 4:
        side = (EAST, WEST)[rng.integers(2)]
        return DIAMOND | piece(NORTH, side) | piece(SOUTH, opposite(side))
    (stem,) = (side for side in sides if opposite(side) not in sides)
    main = [side for side in sides if side != stem]
    return piece(*main) | piece(stem, main[rng.integers(2)] if toe is None else toe)
