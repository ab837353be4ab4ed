"""The small networks of 2019: dead ends joined in pairs, with extra links between the lines."""

import heapq
import itertools

import numpy as np

from ..options import OptionError
from .scenario import Train
from .settings import StartGoalRecipe
from .track import STANDARD_CODES, Cell, manhattan, neighbour, opposite, piece, sides_of

_DRAWS = 10_000  # for one pair of ends
_SEARCHES = 10  # for one line
_ATTEMPTS = 20  # for one map
_WASTE = 300_000  # steps of search that led nowhere, for one map


def build_start_goal(
    recipe: StartGoalRecipe, rng: np.random.Generator
) -> tuple[np.ndarray, list[Train]]:
    """The grid, and a train for each of the first `num_trains` pairs."""
    patience = _WASTE
    for _ in range(_ATTEMPTS):
        builder = _Builder(recipe, rng, patience)
        while len(builder.trains) < recipe.nr_start_goal and builder.add_line():
            pass
        if len(builder.trains) == recipe.nr_start_goal:
            builder.patience = _WASTE
            for _ in range(recipe.nr_extra):
                builder.add_link()
            return builder.grid, builder.trains[: recipe.num_trains]
        patience = builder.patience
        if patience <= 0:
            break
    raise OptionError(
        f"nr_start_goal is {recipe.nr_start_goal}, but only {len(builder.trains)} pairs at "
        f"min_dist {recipe.min_dist} could be joined on width {recipe.width} and height "
        f"{recipe.height}. Ask for fewer or nearer pairs, or for a larger map."
    )


class _Builder:
    def __init__(self, recipe: StartGoalRecipe, rng: np.random.Generator, patience: int) -> None:
        self.recipe, self.rng, self.patience = recipe, rng, patience
        self.grid = np.zeros((recipe.height, recipe.width), np.uint16)
        self.near_end = np.zeros(self.grid.shape, bool)
        self.trains: list[Train] = []

    def add_line(self) -> bool:
        """Joins two new dead ends, if it can."""
        free = np.argwhere((self.grid == 0) & ~self.near_end)
        if len(free) < 2:
            return False
        pairs = free[self.rng.integers(len(free), size=(_DRAWS, 2))]
        apart = np.abs(pairs[:, 0] - pairs[:, 1]).sum(-1) >= self.recipe.min_dist
        for start, goal in pairs[apart][:_SEARCHES].tolist():
            start, goal = tuple(start), tuple(goal)
            if self._join(start, goal):
                for row, column in (start, goal):
                    self.near_end[max(0, row - 1) : row + 2, column] = True
                    self.near_end[row, max(0, column - 1) : column + 2] = True
                (way_out,) = sides_of(int(self.grid[start]))
                self.trains.append(Train(start, opposite(way_out), goal))
                return True
        return False

    def add_link(self) -> None:
        """Tries once to join two rail cells."""
        cells = np.argwhere((self.grid > 0) & (np.bitwise_count(self.grid) > 1))
        if len(cells) >= 2:
            start, goal = self.rng.choice(cells, 2, replace=False).tolist()
            self._join(tuple(start), tuple(goal))

    def _join(self, start: Cell, goal: Cell) -> bool:
        changed: dict[Cell, int] = {}
        for cell, rail in self._search(start, goal):
            changed[cell] = changed.get(cell, int(self.grid[cell])) | rail
        # Each rail is legal alone, but a path may cross itself.
        if not changed or not STANDARD_CODES.issuperset(changed.values()):
            return False
        for cell, code in changed.items():
            self.grid[cell] = code
        return True

    def _rail_at_end(self, cell: Cell, side: int) -> int:
        """The rail that ends a path which touches `cell` at `side`, or 0 if none is legal."""
        code = int(self.grid[cell])
        if not code:
            return piece(side, side)
        rails = (piece(side, other) for other in sides_of(code) if other != side)
        return next((rail for rail in rails if code | rail in STANDARD_CODES), 0)

    def _search(self, start: Cell, goal: Cell) -> list[tuple[Cell, int]]:
        """A* over cells and headings: the rails of a shortest legal path, or none."""
        height, width = self.grid.shape
        order = itertools.count()
        trail: dict[tuple[Cell, int], tuple[Cell, int, int]] = {}
        heap = [(0, 0, next(order), start, -1)]
        # A goal that is walled in must not cost a search of the whole map.
        while heap and len(trail) < min(self.patience, 1000 + 30 * manhattan(start, goal)):
            _, behind, _, cell, heading = heapq.heappop(heap)
            if cell == goal:
                path = [(goal, self._rail_at_end(goal, opposite(heading)))]
                while cell != start:
                    cell, heading, rail = trail[cell, heading]
                    path.append((cell, rail))
                return path
            for side in range(4):
                near = neighbour(cell, side)
                inside = 0 <= near[0] < height and 0 <= near[1] < width
                if not inside or near == start or (near, side) in trail:
                    continue
                if cell == start:
                    rail = self._rail_at_end(start, side)
                else:
                    rail = piece(opposite(heading), side) * (side != opposite(heading))
                if not rail or int(self.grid[cell]) | rail not in STANDARD_CODES:
                    continue
                if near != goal or self._rail_at_end(goal, opposite(side)):
                    trail[near, side] = cell, heading, rail
                    # `behind` is minus the steps so far: among equals, the furthest goes on.
                    cost = 1 - behind + manhattan(near, goal)
                    heapq.heappush(heap, (cost, behind - 1, next(order), near, side))
        self.patience -= len(trail)
        return []
