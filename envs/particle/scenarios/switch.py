"""One agent holds a switch down while the other captures two hills."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxmarl.envs.particle import Agents, Landmarks, Scenario, State, View

HILL_SPOTS = 0.8 * np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])
SWITCH_SPOTS = 0.8 * np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
STEPS_TO_CAPTURE = 3


@dataclasses.dataclass(frozen=True)
class Switch(Scenario):
    def agents(self) -> list[Agents]:
        return [Agents("agent", 2, size=0.1, max_speed=5)]

    def landmarks(self) -> list[Landmarks]:
        return [Landmarks("hill", 2, size=0.08), Landmarks("switch", size=0.03)]

    def start(self, key: jax.Array, state: State) -> State:
        no = jnp.zeros(2, bool)
        task = {"held_for": jnp.zeros(2, jnp.int32), "captured": no, "just_captured": no}
        return self._lay_out(key, state.replace(task=task))

    def after_physics(self, key: jax.Array, state: State) -> State:
        task = state.task
        held = self.touching(state, "hill", "agent").any(1) & self._switch_is_on(state)
        counted = jnp.where(held, task["held_for"] + 1, 0)
        just_captured = ~task["captured"] & (counted >= STEPS_TO_CAPTURE)
        played = {
            "held_for": jnp.where(task["captured"], task["held_for"], counted),
            "captured": task["captured"] | just_captured,
            "just_captured": just_captured,
        }
        # As in the original, a new layout keeps the counters and pays the last capture once more.
        return jax.lax.cond(
            task["captured"].all(),
            lambda: self._lay_out(key, state),
            lambda: state.replace(task=played),
        )

    def observe(self, me: View) -> list[jax.Array]:
        offsets = [me.offsets(me.landmarks), me.offsets(me.others)]
        return [me.velocity, me.position, *offsets, jnp.zeros(2)]

    def reward(self, state: State) -> jax.Array:
        prize = jnp.where(state.task["captured"].all(), 100, 50 * state.task["just_captured"].sum())
        own = jnp.where(prize > 0, prize, -0.1) - self.touching(state, "agent", "agent").sum(1)
        return jnp.full(2, own.sum())

    def events(self, state: State) -> dict[str, jax.Array]:
        return {"hills_captured": (state.task["just_captured"] & state.task["captured"]).sum()}

    def colors(self, state: State) -> np.ndarray:
        colors = super().colors(state)
        colors[self.where("hill")][state.task["captured"]] = (0.20, 0.66, 0.38)
        colors[-1] = (0.95, 0.65, 0.15) if self._switch_is_on(state) else (0.87, 0.30, 0.27)
        return colors

    def _switch_is_on(self, state: State) -> jax.Array:
        return self.touching(state, "switch", "agent").any()

    def _lay_out(self, key: jax.Array, state: State) -> State:
        hill_key, switch_key = jax.random.split(key)
        hills = jax.random.choice(hill_key, HILL_SPOTS, (2,), replace=False)
        switch = jax.random.choice(switch_key, SWITCH_SPOTS, (1,))
        return state.replace(
            position=jnp.concatenate([state.position[:2], hills, switch]),
            task=state.task | {"captured": jnp.zeros(2, bool)},
        )
