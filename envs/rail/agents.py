"""The trains of a decoded file, in each of the forms that Flatland has written."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..options import InputError
from . import fields
from .decoding import Record
from .limits import MAX_PLATFORMS, MAX_STOPS, MAX_TRAINS
from .scenario import Stop, Train
from .track import Cell, exits_of
from .types import FAR, WAITING

Warn = Callable[[str], None]
Place = tuple[Cell, int | None]  # A heading of None is any heading.

MID_EPISODE = "it was saved in the middle of an episode. Save it straight after reset()."
_AGENT_FIELDS = (
    *("start", "heading", "_", "target", "_", "departure", "arrival", "handle", "position"),
    *("arrived", "_", "_", "speed", "_", "state", "malfunction"),  # Flatland 3 ends here.
    *("calls", "departures", "arrivals", "_", "_"),
)
_SPEED_KEYS = {"speed", "max_speed", "distance", "is_cell_entry", "_speed", "counter"}
_MACHINE_KEYS = {"_initial_state", "_state", "st_signals", "next_state", "previous_state"}
_HANDLER_KEYS = {"_malfunction_down_counter", "num_malfunctions"}
_OLD_SPEED_KEYS = {"speed", "position_fraction", "transition_action_on_cellexit"}
_OLD_MALFUNCTION_KEYS = {"malfunction", "malfunction_rate", "next_malfunction", "nr_malfunctions"}


def read_agent(value: Any, index: int, grid: np.ndarray, warn: Warn) -> Train:
    """An `Agent` of Flatland 3 or 4."""
    values = fields.items(fields.record(value, "it", "Agent").arguments, "its fields", 16, 21)
    agent = dict.fromkeys(_AGENT_FIELDS) | dict(zip(_AGENT_FIELDS, values, strict=False))
    if fields.whole(agent["handle"], "its handle", 0, MAX_TRAINS) != index:
        raise InputError(f"its handle must be {index}, its place in the list")
    counter = _state(agent["speed"], "SpeedCounter", _SPEED_KEYS)
    machine = _state(agent["state"], "TrainStateMachine", _MACHINE_KEYS)
    handler = _state(agent["malfunction"], "MalfunctionHandler", _HANDLER_KEYS)
    if (
        agent["position"] is not None
        or agent["arrived"] is not None
        or machine.get("_state") != WAITING
        or any(map(counter.get, ("distance", "counter")))
        or handler.get("_malfunction_down_counter")
    ):
        raise InputError(MID_EPISODE)

    speed = fields.speed(counter.get("_speed", counter.get("speed")), "its speed")
    max_speed = fields.speed(counter.get("max_speed", speed), "its top speed")
    if not 0 < max_speed >= speed:
        raise InputError(f"its top speed, {max_speed}, must be above 0 and at least its speed")
    stops: tuple[Stop, ...] = ()
    if agent["calls"] is None:
        goals = _bare_target(agent["target"], grid)
    else:
        calls = fields.items(agent["calls"], "its waypoints", 2, MAX_STOPS + 2)
        stops = _stops(calls, agent["arrivals"], agent["departures"], grid, warn)
        goals = _waypoints(calls[-1], "its target", grid)
    return _train(agent["start"], agent["heading"], goals, grid, warn)._replace(
        max_speed=max_speed,
        start_speed=None if speed == max_speed else speed,
        earliest_departure=fields.time(agent["departure"], "its earliest departure"),
        latest_arrival=fields.time(agent["arrival"], "its latest arrival"),
        stops=stops,
    )


def read_static_agent(value: Any, index: int, grid: np.ndarray, warn: Warn) -> Train:
    """An entry of `agents_static`, from before Flatland 3: it has no timetable."""
    start, heading, target, *rest = fields.items(value, "its fields", 3, 6)
    train = _train(start, heading, _bare_target(target, grid), grid, warn)
    if len(rest) < 2:
        return train
    motion = fields.mapping(rest[1], "its speed data", _OLD_SPEED_KEYS)
    speed = fields.speed(motion.get("speed"), "its speed")
    if not speed:
        raise InputError("its speed must be above 0")
    if motion.get("position_fraction"):
        raise InputError(MID_EPISODE)
    if len(rest) == 2:
        if speed != 1:
            warn(f"it runs at speed 1, not {speed}, as in Flatland for files of this age")
        return train
    known = {*_OLD_MALFUNCTION_KEYS, "moving_before_malfunction"}
    if any(fields.mapping(rest[2], "its malfunction data", known).values()):
        warn("its own malfunction data has no effect, as in Flatland. Set malfunction_rate.")
    return train._replace(max_speed=speed)


def _state(value: Any, kind: str, known: set[str]) -> dict[str, Any]:
    return fields.mapping(fields.record(value, f"its {kind}", kind).state, f"its {kind}", known)


def _train(start: Any, heading: Any, goals: list[Place], grid: np.ndarray, warn: Warn) -> Train:
    start = fields.rail_cell(start, "its start", grid)
    heading = fields.whole(heading, "its heading", 0, 3)
    if not exits_of(int(grid[start]), heading):
        warn(f"no rail leaves its start, {start}, with heading {heading}, so it can never depart")
    target = goals[0][0]
    if any(cell != target for cell, _ in goals):
        raise InputError("its target spans several cells, which is not supported")
    wanted = {each for _, each in goals}
    possible = [each for each in range(4) if exits_of(int(grid[target]), each)]
    headings = tuple(each for each in possible if each in wanted or None in wanted)
    if not headings:
        raise InputError(f"no rail enters its target, {target}, with the heading given")
    train = Train(start, heading, target)
    return train if len(headings) == len(possible) else train._replace(target_headings=headings)


def _place(value: Any, what: str, grid: np.ndarray) -> Place:
    cell, heading = fields.items(value, what, 2, 2)
    if heading is not None:
        heading = fields.whole(heading, f"the heading of {what}", 0, 3)
    return fields.rail_cell(cell, what, grid), heading


def _bare_target(value: Any, grid: np.ndarray) -> list[Place]:
    """A cell, or since Flatland 4.3 a list of cells with headings."""
    value = fields.items(value, "its target", 1, MAX_PLATFORMS)
    places = value if isinstance(value[0], list | tuple) else [(value, None)]
    return [_place(place, "its target", grid) for place in places]


def _waypoints(value: Any, what: str, grid: np.ndarray) -> list[Place]:
    """One `Waypoint`, or a list of alternatives."""
    places = []
    for each in (
        [value] if isinstance(value, Record) else fields.items(value, what, 1, MAX_PLATFORMS)
    ):
        waypoint = fields.record(each, what, "Waypoint")
        content = waypoint.arguments or waypoint.state  # It was a named tuple, and is now a class.
        if isinstance(content, dict):
            content = fields.mapping(content, what, {"position", "direction"})
            content = content.get("position"), content.get("direction")
        places.append(_place(content, what, grid))
    return places


def _stops(
    calls: Any, arrivals: Any, departures: Any, grid: np.ndarray, warn: Warn
) -> tuple[Stop, ...]:
    stops = []
    arrivals, departures = (
        fields.items(times, "the times of its waypoints", 1, MAX_STOPS + 2)
        for times in (arrivals, departures)
    )
    if not len(calls) == len(arrivals) == len(departures):  # Flatland's generator can do this.
        warn("its waypoints and times differ in number; as in Flatland, only timed stops count")
    timed = zip(range(1, len(calls) - 1), arrivals[1:-1], departures[1:-1], strict=False)
    for call, arrival, departure in timed:
        what = f"its stop {call}"
        places = _waypoints(calls[call], what, grid)
        platforms = tuple((cell, heading) for cell, heading in places if heading is not None)
        if len(platforms) < len(places):
            warn(f"{what} has a waypoint without a heading, which Flatland never counts as served")
        arrival = FAR if arrival is None else fields.time(arrival, f"the arrival at {what}")
        departure = 0 if departure is None else fields.time(departure, f"the departure from {what}")
        stops.append(Stop(platforms, arrival, departure))
    return tuple(stops)
