"""Seeded scenarios: a network, lines for its trains, and Flatland's kind of timetable."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..options import OptionError
from .cities import City, build_cities
from .limits import MAX_RAIL_CELLS
from .scenario import Scenario, Stop, Train, as_fraction
from .settings import CityRecipe, Recipe, StartGoalRecipe
from .start_goal import build_start_goal
from .track import Cell, Network
from .types import FAR

_LINE_ATTEMPTS = 100


def generate(recipes: Sequence[Recipe], count: int, seed: int) -> Iterator[Scenario]:
    """The recipes take turns. A map depends only on its recipe, the seed and its number."""
    for number in range(count):
        rng = np.random.default_rng([number, seed])
        yield _scenario(f"generated map {number}", recipes[number % len(recipes)], rng)


def _scenario(name: str, recipe: Recipe, rng: np.random.Generator) -> Scenario:
    if isinstance(recipe, CityRecipe):
        grid, cities, level_free = build_cities(recipe, rng)
        network = _network(grid)
        trains, num_cities = _lines(recipe, cities, network, rng), len(cities)
    else:
        assert isinstance(recipe, StartGoalRecipe)
        grid, trains = build_start_goal(recipe, rng)
        network, num_cities, level_free = _network(grid), 2, frozenset()
    shares = recipe.speed_shares and np.divide(recipe.speed_shares, sum(recipe.speed_shares))
    speeds = rng.choice(recipe.speeds, len(trains), p=shares).tolist()
    trains = [t._replace(max_speed=as_fraction(s)) for t, s in zip(trains, speeds, strict=True)]
    cap = 3 * int(8 * (recipe.width + recipe.height + len(trains) / num_cities))
    timed, step_limit = _timetable(trains, network, cap, rng)
    return Scenario(name, grid, timed, step_limit, recipe.breakdowns, level_free)


def _network(grid: np.ndarray) -> Network:
    if np.count_nonzero(grid) > MAX_RAIL_CELLS:
        raise OptionError(f"width and height give a map of over {MAX_RAIL_CELLS:,} rail cells")
    return Network(grid)


def _lines(
    recipe: CityRecipe, cities: list[City], network: Network, rng: np.random.Generator
) -> list[Train]:
    """Trains come in pairs that call at the same cities in opposite order."""
    trains: list[Train] = []
    while len(trains) < recipe.num_trains:
        for _ in range(_LINE_ATTEMPTS):
            route = [cities[index] for index in rng.permutation(len(cities))[: recipe.line_length]]
            out, back = _line(route, network, rng), _line(route[::-1], network, rng)
            if out and back:
                trains += [out, back]
                break
        else:
            raise OptionError(f"line_length: no line joins {recipe.line_length} of a map's cities")
    return trains[: recipe.num_trains]


def _line(route: list[City], network: Network, rng: np.random.Generator) -> Train | None:
    """A train through the cities, or None if the track does not allow it."""
    # Trains leave from even tracks and end on odd ones.
    calls = [city.stations[2 * rng.integers(10) % city.num_tracks] for city in route[:-1]]
    calls.append(route[-1].stations[(2 * rng.integers(10) + 1) % route[-1].num_tracks])
    onward = [
        [h for h in network.headings(cell) if _moves(network, (cell, h), after) < FAR]
        for cell, after in itertools.pairwise(calls)
    ]
    if not all(onward):
        return None
    start = origin = calls[0], int(rng.choice(onward[0]))
    stops = []
    for cell, headings in zip(calls[1:-1], onward[1:], strict=True):
        nearest = sorted((_moves(network, origin, cell, heading), heading) for heading in headings)
        platforms = tuple((cell, heading) for moves, heading in nearest if moves < FAR)
        if not platforms:
            return None
        stops.append(Stop(platforms, FAR, 0))
        origin = platforms[0]
    return Train(*start, calls[-1], stops=tuple(stops))


def _moves(network: Network, origin: tuple[Cell, int], goal: Cell, *headings: int) -> int:
    """To the goal with one of the headings, or with any if none is given."""
    return int(network.distances(goal, headings or range(4))[network.configuration(*origin)])


def _legs(train: Train, network: Network) -> list[int]:
    """The cells, both ends included, of the shortest path from each call to the next."""
    calls = [(train.start, train.heading), *(stop.platforms[0] for stop in train.stops)]
    moves = [_moves(network, origin, *goal) for origin, goal in itertools.pairwise(calls)]
    return [each + 1 for each in (*moves, _moves(network, calls[-1], train.target))]


def _timetable(
    trains: list[Train], network: Network, cap: int, rng: np.random.Generator
) -> tuple[tuple[Train, ...], int]:
    """The trains with their times, and the step limit, by Flatland's formulas."""
    legs = [_legs(train, network) for train in trains]
    journeys = [
        float(sum(each) / train.max_speed) for each, train in zip(legs, trains, strict=True)
    ]
    margin = 0.2 * sum(journeys) / len(journeys)
    step_limit = min(int(math.ceil(1.5 * max(journeys)) + margin), cap)
    last_arrival = step_limit - int(0.05 * step_limit)
    timed = []
    for train, lengths, journey in zip(trains, legs, journeys, strict=True):
        allowed = math.ceil(1.3 * journey + margin)
        departure = int(rng.integers(max(last_arrival - allowed, 1)))
        arrival = departure + allowed
        stops = tuple(
            Stop(stop.platforms, arrival - sum(lengths[call:]), departure + sum(lengths[:call]))
            for call, stop in enumerate(train.stops, 1)
        )
        timed.append(
            train._replace(earliest_departure=departure, latest_arrival=arrival, stops=stops)
        )
    return tuple(timed), step_limit
