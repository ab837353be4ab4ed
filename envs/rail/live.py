"""Lets a policy drive a live flatland-rl `RailEnv`, by reading its attributes."""

import dataclasses
import importlib.metadata
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import jax
import numpy as np

from ..base import Observation
from ..options import InputError
from .env import Rail
from .pool import build_pool
from .routes import build_routes
from .scenario import Scenario, Train, as_fraction
from .types import DONE, FAR, Branches, Pool, State

_OBSERVING = ("observation", "tree_depth", "observation_radius")
_VERSION = "4.3.0"  # Other releases differ in their attributes and in their rules.
_INSTALL = f'pip install -e ".[flatland]" && pip install --no-deps flatland-rl=={_VERSION}'


class Dispatcher:
    """Gives the action dict for the next step. It builds tables once for each new map."""

    def __init__(self, options: dict[str, Any], act: Callable[[Observation], jax.Array]) -> None:
        _check_version()
        self._options = {name: options[name] for name in _OBSERVING}
        self._act = jax.jit(lambda world, state: act(world.observe(state)))
        self._map: tuple[Any, ...] = ()

    def __call__(self, live: Any) -> dict[int, Any]:
        if getattr(live, "rail", None) is None or not getattr(live, "agents", None):
            raise InputError("flatland_actions needs a flatland-rl RailEnv that has been reset")
        grid = np.asarray(live.rail.grid, np.uint16)
        trains = tuple(map(_train, live.agents))
        crossings = frozenset(
            _cell(cell)
            for cell in live.resource_map.level_free_positions
            if isinstance(cell, tuple)
        )
        limit = math.ceil(min(live._max_episode_steps or FAR, FAR))
        changes = _fraction(live.acceleration_delta), -_fraction(-live.braking_delta)
        if (this := (grid.shape, grid.tobytes(), trains, crossings, limit, changes)) != self._map:
            self._load(Scenario("the RailEnv", grid, trains, limit, level_free=crossings), changes)
            self._map = this
        actions = np.asarray(self._act(self._world, self._state(live)))
        return {
            agent.handle: int(action) for agent, action in zip(live.agents, actions, strict=True)
        }

    def _load(self, scenario: Scenario, speed_changes: tuple[Fraction, Fraction]) -> None:
        routed = self._options["observation"] == "routes"
        pool = _in_round_sizes(build_pool([scenario], 1, *speed_changes), keep_tree=not routed)
        self._world = Rail(**self._options).with_tables(
            pool, build_routes(pool) if routed else None
        )
        self._network, self._cell_length = scenario.network(), int(pool.rules.cell_length[0])

    def _state(self, live: Any) -> State:
        rows = []
        for agent in live.agents:
            last = (
                agent.target_configuration if agent.state == DONE else agent.current_configuration
            )
            cell, heading = last or agent.initial_configuration
            counter = agent.speed_counter
            rows.append(
                (
                    self._network.configuration(_cell(cell), int(heading)),
                    int(agent.state),
                    round(counter.speed * self._cell_length),
                    round(counter.distance * self._cell_length),
                    agent.malfunction_handler.malfunction_down_counter,
                )
            )
        clock: Any = np.array([0, live._elapsed_steps], np.int32)
        per_train: Any = np.array(rows, np.int32).T
        return State(*clock, *per_train, np.zeros(len(rows), np.float32), None)  # type: ignore[call-arg]


def _check_version() -> None:
    try:
        found = importlib.metadata.version("flatland-rl")
    except importlib.metadata.PackageNotFoundError:
        found = "none"
    if found != _VERSION:
        raise InputError(
            f"flatland_actions needs flatland-rl {_VERSION}, but {found} is installed. "
            f"Run: {_INSTALL}"
        )


def _cell(position: Any) -> tuple[int, int]:
    return int(position[0]), int(position[1])


def _fraction(speed: Any) -> Fraction:
    return speed if isinstance(speed, Fraction) else as_fraction(float(speed))


def _train(agent: Any) -> Train:
    """Without its intermediate stops, which change rewards but nothing that is observed."""
    start, heading = agent.initial_configuration
    goals = [
        (_cell(cell), int(each))
        for cell, given in agent.targets
        for each in (range(4) if given is None else [given])
    ]
    target = goals[0][0] if goals else _cell(start)  # Flatland's tree shows the first.
    headings = {each for cell, each in goals if cell == target}
    return Train(
        _cell(start),
        int(heading),
        target,
        _fraction(agent.speed_counter.max_speed),
        max(0, math.ceil(min(agent.earliest_departure or 0, FAR))),
        FAR if agent.latest_arrival is None else float(min(agent.latest_arrival, FAR)),
        target_headings=tuple(sorted(headings)),
        other_targets=tuple(sorted(goal for goal in goals if goal[0] != target)),
    )


def _in_round_sizes(pool: Pool, keep_tree: bool) -> Pool:
    """Padded to powers of two, so that most new maps need no new compilation."""

    def round_up(size: int) -> int:
        return 1 << max(size - 1, 7).bit_length()

    def padded(table: jax.Array, *axes: int) -> np.ndarray:
        spare = [(0, (round_up(n) - n) * (axis in axes)) for axis, n in enumerate(table.shape)]
        return np.pad(table, spare)

    track, branches = pool.track, pool.branches
    tables = {
        name: padded(getattr(track, name), 1) for name in ("position", "code", "move", "resource")
    }
    longest = round_up(pool.longest_branch) * keep_tree
    tree = padded(branches.roots, 1), padded(branches.table, 1, 2), padded(branches.places, 1, 2)
    changes: dict[str, Any] = {
        "track": track._replace(distance=padded(track.distance, 1, 2), **tables),  # type: ignore[arg-type]
        "branches": Branches._make(tree) if keep_tree else None,
        "max_steps": 0,
        "longest_branch": longest,
        "line_length": round_up(pool.line_length + longest) * keep_tree,
    }
    return jax.device_put(dataclasses.replace(pool, **changes))
