"""One map with its trains, as generators and the reader hand it over. Lives on the host."""

import dataclasses
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .track import Cell, Network
from .types import ANYWHERE, FAR, WAITING


class Stop(NamedTuple):
    platforms: tuple[tuple[Cell, int], ...]  # cells and headings, any of which serves the stop
    latest_arrival: float
    earliest_departure: float


class Train(NamedTuple):
    start: Cell
    heading: int
    target: Cell
    max_speed: Fraction = Fraction(1)
    earliest_departure: int = 0
    latest_arrival: float = FAR
    stops: tuple[Stop, ...] = ()
    target_headings: tuple[int, ...] = (0, 1, 2, 3)  # none if it can never arrive
    start_speed: Fraction | None = None  # None: max_speed
    other_targets: tuple[tuple[Cell, int], ...] = ()  # on other cells; it can arrive there too
    start_status: int = WAITING  # one of the three off the map
    start_breakdown: int = 0  # steps left


class Breakdowns(NamedTuple):
    """Flatland's malfunction parameters. A breakdown lasts one step longer than the draw."""

    rate: float = 0.0
    min_duration: int = 0
    max_duration: int = 0


class Hazard(NamedTuple):
    """Breakdowns that may strike only from a certain step on, in certain places, or so often."""

    breakdowns: Breakdowns
    earliest: int = 0
    where: int = ANYWHERE
    most: int = FAR  # in one episode


@dataclasses.dataclass(frozen=True, eq=False)
class Scenario:
    name: str  # for messages: a file, or a generated map's number
    grid: np.ndarray  # [height, width] uint16 cell codes
    trains: tuple[Train, ...]
    step_limit: int
    breakdowns: Breakdowns = Breakdowns()  # noqa: RUF009
    level_free: frozenset[Cell] = frozenset()
    hazards: tuple[Hazard, ...] = ()  # Of those that hit a train at once, the first counts.
    waypoints: tuple[tuple[tuple[Cell, int], ...], ...] = ()  # by train, if a hazard needs them

    def network(self) -> Network:
        """The track as a graph, with a place for each train that starts on an empty cell."""
        return Network(self.grid, also=[train.start for train in self.trains])


def as_fraction(speed: float) -> Fraction:
    """Flatland's reading of a float from 0 to 1: 1/k if that is within 0.01, else the decimal."""
    if speed <= 1e-8:
        return Fraction(0)
    nearest = Fraction(1, round(1 / speed))
    close = abs(float(nearest) - speed) <= 0.01 + 1e-5 * speed  # as numpy.isclose
    return nearest if close else Fraction(str(speed))


def common_denominator(*fractions: Fraction) -> int:
    return math.lcm(*(fraction.denominator for fraction in fractions))
