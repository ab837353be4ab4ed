"""The targets and stops of a train in a decoded file."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import fields
from .limits import MAX_FIELDS, MAX_PLATFORMS
from .records import Record
from .scenario import Stop, Train
from .track import Cell, code_at, exits_of
from .types import FAR

Warn = Callable[[str], None]
Place = tuple[Cell, int | None]  # A heading of None is any heading.


def bare_target(value: Any) -> list[Place]:
    """A cell, or since Flatland 4.3 a list of cells with headings."""
    value = fields.items(value, "its target", 0, 4 * MAX_PLATFORMS)
    if value and not isinstance(value[0], list | tuple):
        return [_place((value, None), "its target")]
    places = [_place(place, "its target") for place in value]
    return sorted(places, key=lambda place: (place[0], place[1] or 0))


def waypoints(value: Any, what: str) -> list[Place]:
    """One `Waypoint`, or a list of alternatives."""
    alternatives = [value] if isinstance(value, Record) else value
    places = []
    for each in fields.items(alternatives, what, 0, MAX_PLATFORMS):
        if isinstance(each, Record):
            waypoint = fields.record(each, what, "Waypoint")
            each = waypoint.arguments or waypoint.state  # It was a named tuple, and is now a class.
        if isinstance(each, dict):
            each = each.get("position"), each.get("direction")
        places.append(_place(each, what))
    return places


def on_rails(places: list[Place], grid: np.ndarray) -> tuple[tuple[Cell, int], ...]:
    """Those of the places at which a train can stand."""
    return tuple(
        (cell, heading)
        for cell, heading in places
        if heading is not None and 0 <= heading < 4 and code_at(grid, cell)
    )


def with_target(train: Train, goals: list[Place], grid: np.ndarray, warn: Warn) -> Train:
    """The train, bound for those of the goals that a rail enters."""
    if any(heading is None for _, heading in goals):  # Flatland then keeps only the first cell.
        goals = [(goals[0][0], heading) for heading in range(4)]
    valid = {
        (cell, heading)
        for cell, heading in on_rails(goals, grid)
        if exits_of(code_at(grid, cell), heading)
    }
    if not valid:
        warn("no rail enters its target with the heading given, so it can never arrive")
        return train._replace(target=goals[0][0] if goals else train.start, target_headings=())
    # Of several cells, Flatland's tree shows the one that comes first in such a set.
    target = next(iter(valid))[0]
    headings = tuple(each for each in range(4) if (target, each) in valid)
    possible = sum(bool(exits_of(code_at(grid, target), each)) for each in range(4))
    return train._replace(
        target=target,
        target_headings=(0, 1, 2, 3) if len(headings) == possible else headings,
        other_targets=tuple(sorted(place for place in valid if place[0] != target)),
    )


def stops(
    calls: Sequence[Any], arrivals: Any, departures: Any, grid: np.ndarray, warn: Warn
) -> tuple[Stop, ...]:
    """The calls between the first and the last, as far as they have times."""
    if len(calls) <= 2:
        return ()
    arrivals, departures = (
        () if times is None else fields.items(times, "its times", 0, MAX_FIELDS)
        for times in (arrivals, departures)
    )
    if not len(calls) == len(arrivals) == len(departures):  # Flatland's generator can do this.
        warn("its waypoints and times differ in number; as in Flatland, only timed stops count")
    found = []
    for call in range(1, min(len(calls), len(arrivals), len(departures)) - 1):
        what, arrival, departure = f"its stop {call}", arrivals[call], departures[call]
        places = waypoints(calls[call], what)
        platforms = on_rails(places, grid)
        if len(platforms) < len(places):
            warn(f"{what} has a waypoint off the rails or without a heading, which is never served")
        arrival = FAR if arrival is None else fields.clipped(arrival, f"the arrival at {what}")
        departure = (
            0 if departure is None else fields.clipped(departure, f"the time to leave {what}")
        )
        found.append(Stop(platforms, arrival, departure))
    return tuple(found)


def _place(value: Any, what: str) -> Place:
    cell, heading = fields.items(value, what, 2, 2)
    if heading is not None:
        heading = fields.whole(heading, f"the heading of {what}", -FAR, FAR)
    return fields.cell(cell, what), heading
