"""The trains of a decoded file, in each of the forms that Flatland has written."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from ..options import InputError
from . import fields, places
from .limits import MAX_BREAKDOWN, MAX_FIELDS, MAX_STOPS
from .places import Warn
from .scenario import Train
from .track import Cell, exits_of
from .types import DONE, MOVING

MID_EPISODE = "it was saved in the middle of an episode. Save it straight after reset()."
_AGENT_FIELDS = (
    *("start", "heading", "_", "target", "_", "departure", "arrival", "handle", "_"),
    *("arrived", "_", "_", "speed", "_", "state", "malfunction"),  # Flatland 3 ends here.
    *("calls", "departures", "arrivals", "_", "_"),
)


def read_agent(value: Any, index: int, grid: np.ndarray, warn: Warn) -> Train:
    """Reads an `Agent` of Flatland 3 or 4."""
    agent = _named_fields(value)
    handle = fields.plain(agent["handle"])
    if not fields.is_number(handle) or handle != index:
        warn(f"its handle is {fields.brief(handle)}; as after Flatland's reset(), it is {index}")
    counter = _state(agent["speed"], "SpeedCounter")
    machine = _state(agent["state"], "TrainStateMachine")
    handler = _state(agent["malfunction"], "MalfunctionHandler")
    status = fields.whole(machine.get("_state"), "its state", 0, DONE)
    progress = counter.get("counter", counter.get("distance"))
    if status >= MOVING or agent["arrived"] is not None or progress:
        raise InputError(MID_EPISODE)
    breakdown = handler.get("_malfunction_down_counter") or 0

    speed = fields.speed(counter.get("_speed", counter.get("speed")), "its speed")
    max_speed = _top_speed(counter.get("max_speed", speed))
    train = _train(agent["start"], agent["heading"], grid, warn)
    if calls := _calls(agent):
        goals = places.waypoints(calls[-1], "its target")
    else:
        goals = places.bare_target(agent["target"])
    departure = fields.clipped(agent["departure"], "its earliest departure")
    return places.with_target(train, goals, grid, warn)._replace(
        max_speed=max_speed,
        start_speed=None if speed == max_speed else speed,
        earliest_departure=max(0, math.ceil(departure)),
        latest_arrival=fields.clipped(agent["arrival"], "its latest arrival"),
        stops=places.stops(calls, agent["arrivals"], agent["departures"], grid, warn),
        start_status=status,
        start_breakdown=fields.whole(breakdown, "its breakdown", 0, MAX_BREAKDOWN),
    )


def read_static_agent(value: Any, index: int, grid: np.ndarray, warn: Warn) -> Train:
    """Reads an entry of `agents_static`, from before Flatland 3: it has no timetable."""
    start, heading, target, *rest = fields.items(value, "its fields", 3, MAX_FIELDS)[:6]
    train = _train(start, heading, grid, warn)
    train = places.with_target(train, places.bare_target(target), grid, warn)
    match rest:
        case [_, motion, breakdowns]:
            if isinstance(breakdowns, dict) and breakdowns.get("malfunction_rate"):
                warn("its own malfunction data has no effect, as in Flatland. Set malfunction_rate")
            speed = fields.mapping(motion, "its speed data").get("speed")
            return train._replace(max_speed=_top_speed(speed))
        case [_, {"speed": speed}] if fields.is_number(speed) and fields.plain(speed) != 1:
            dropped = fields.brief(fields.plain(speed))
            warn(f"it runs at speed 1, not {dropped}, as in Flatland for files of this age")
    return train


def read_waypoints(value: Any, train: Train, grid: np.ndarray) -> tuple[tuple[Cell, int], ...]:
    """Reads every place on the line of an `Agent`, whether or not it has times."""
    found = [(train.start, train.heading)]
    if calls := _calls(_named_fields(value)):
        listed = [place for call in calls for place in places.waypoints(call, "its waypoints")]
        found = list(places.on_rails(listed, grid))
    return tuple(found)


def _named_fields(value: Any) -> dict[str, Any]:
    values = fields.items(fields.record(value, "it", "Agent").arguments, "its fields", 16, 21)
    return dict.fromkeys(_AGENT_FIELDS) | dict(zip(_AGENT_FIELDS, values, strict=False))


def _calls(agent: dict[str, Any]) -> Sequence[Any]:
    if agent["calls"] is None:
        return ()
    return fields.items(agent["calls"], "its waypoints", 1, MAX_STOPS + 2)


def _state(value: Any, kind: str) -> dict[str, Any]:
    return fields.mapping(fields.record(value, f"its {kind}", kind).state, f"its {kind}")


def _top_speed(value: Any) -> Fraction:
    speed = fields.speed(value, "its top speed")
    if not speed:
        raise InputError("its top speed must be above 0")
    return speed


def _train(start: Any, heading: Any, grid: np.ndarray, warn: Warn) -> Train:
    """A train at its start, which has no target yet."""
    row, column = start = fields.cell(start, "its start")
    if not (0 <= row < grid.shape[0] and 0 <= column < grid.shape[1]):
        raise InputError(f"its start, row {row} and column {column}, is off the map")
    heading = fields.whole(heading, "its heading", 0, 3)
    if not exits_of(int(grid[start]), heading):
        warn(f"no rail leaves its start, {start}, with heading {heading}, so it can never depart")
    return Train(start, heading, target=start)
