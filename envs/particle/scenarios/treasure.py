"""Collectors pick up treasures and carry each to the moving deposit of its colour."""

import dataclasses
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from ...options import Range
from .. import Agents, Landmarks, PartiallyObservable, Scenario, State, View
from ..bodies import AMBER, BLUE, GREEN, GREY, RED, Count
from ..physics import length

TYPE_COLORS = np.array([BLUE, AMBER, GREEN, RED, (0.58, 0.40, 0.74), (0.55, 0.34, 0.29), GREY])
NOTHING = -1
TAKEN_AT = -999.0  # Where mpe2 parks a treasure for the one step that it is gone.
EXTENT = 0.95


@dataclasses.dataclass(frozen=True)
class CollectTreasure(PartiallyObservable, Scenario):
    rules: Literal["mpe2"] = "mpe2"
    num_collectors: Count = 6
    num_deposits: Annotated[int, Range(1, 6)] = 2
    num_treasures: Count = 6

    def agents(self) -> list[Agents]:
        collectors = Agents("collector", self.num_collectors, solid=False, accel=1.5, max_speed=1)
        heavy = dataclasses.replace(collectors, size=0.075, mass=2.25)
        return [collectors, dataclasses.replace(heavy, name="deposit", count=self.num_deposits)]

    def landmarks(self) -> list[Landmarks]:
        return [Landmarks("treasure", self.num_treasures, size=0.025, extent=EXTENT)]

    def start(self, key: jax.Array, state: State) -> State:
        task = {
            "type": jax.random.randint(key, (self.num_treasures,), 0, self.num_deposits),
            "alive": jnp.ones(self.num_treasures, bool),
            "holding": jnp.full(self.num_collectors, NOTHING, jnp.int32),
            "delivered": jnp.zeros((), jnp.int32),  # in the last step
        }
        return state.replace(task=task)

    def after_physics(self, key: jax.Array, state: State) -> State:
        def offer(
            holding: jax.Array, treasure: tuple[jax.Array, jax.Array]
        ) -> tuple[jax.Array, jax.Array]:
            touched_by, its_type = treasure
            able = touched_by & (holding == NOTHING)
            first = able & (able.cumsum() == 1)
            return jnp.where(first, its_type, holding), able.any()

        was_alive, types = state.task["alive"], state.task["type"]
        touched = self.touching(state, "treasure", "collector") & was_alive[:, None]
        holding, taken = jax.lax.scan(offer, state.task["holding"], (touched, types))
        delivers = (self.touching(state, "collector", "deposit") & self._carries(holding)).any(1)

        place_key, type_key = jax.random.split(key)
        fresh = EXTENT * jax.random.uniform(place_key, (len(types), 2), minval=-1, maxval=1)
        fresh_types = jax.random.randint(type_key, types.shape, 0, self.num_deposits)
        place = jnp.where(was_alive[:, None], state.position[self.num_agents :], fresh)
        place = jnp.where(taken[:, None], TAKEN_AT, place)
        task = {
            "type": jnp.where(was_alive, types, fresh_types),
            "alive": ~taken,
            "holding": jnp.where(delivers, NOTHING, holding),
            "delivered": delivers.sum(),
        }
        return state.replace(position=state.position.at[self.num_agents :].set(place), task=task)

    def observe(self, me: View) -> list[jax.Array]:
        task, types = me.state.task, self.num_deposits
        carries = self._carries(task["holding"])
        # A deposit shows its type in the first half, a collector its load in the second.
        codes = jnp.vstack([jnp.pad(carries, ((0, 0), (types, 0))), np.eye(types, 2 * types)])
        treasure_types = jnp.pad(self._carries(task["type"]), ((self.num_agents, 0), (0, 0)))

        # mpe2 sorts both lists by distance even when it shows them whole.
        others = self.nearest(me, me.others, self.num_agent_neighbors or self.num_agents - 1)
        alive = me.landmarks._replace(filled=task["alive"])
        treasures = self.nearest(me, alive, self.num_landmark_neighbors or self.num_treasures)
        return [
            me.position,
            me.velocity,
            *([carries[me.index]] if me.kind == "collector" else []),
            jnp.hstack([me.offsets(others), others.take(me.state.velocity), others.take(codes)]),
            jnp.hstack([me.offsets(treasures), treasures.take(treasure_types)]),
        ]

    def reward(self, state: State) -> jax.Array:
        alive, carries = state.task["alive"], self._carries(state.task["holding"])
        to_deposit = self.distances(state, "collector", "deposit")
        to_treasure = jnp.where(alive, self.distances(state, "collector", "treasure"), jnp.inf)
        searching = jnp.where(alive.any(), to_treasure.min(1), 0)
        errand = jnp.where(carries.any(1), (to_deposit * carries).sum(1), searching)
        bumps = self.touching(state, "collector", "collector").sum(1) - 1

        centre = state.position[self.where("collector")].mean(0)
        to_centre = length(state.position[self.where("deposit")] - centre)
        to_carrier = jnp.where(carries, to_deposit, jnp.inf).min(0)
        fetching = jnp.where(carries.any(0), to_carrier, to_centre)
        shared = 5 * ((~alive).sum() + state.task["delivered"])
        return shared - jnp.concatenate([5 * bumps + 0.1 * errand, 0.1 * fetching])

    def events(self, state: State) -> dict[str, jax.Array]:
        return {"collected": (~state.task["alive"]).sum(), "delivered": state.task["delivered"]}

    def colors(self, state: State) -> np.ndarray:
        types: list[Any] = [state.task["holding"], np.arange(self.num_deposits), state.task["type"]]
        return TYPE_COLORS[np.concatenate(types)]

    def _carries(self, holding: jax.Array) -> jax.Array:
        """[n] types -> [n, types] bool."""
        return holding[:, None] == np.arange(self.num_deposits)
