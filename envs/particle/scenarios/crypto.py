"""Covert communication: Alice tells Bob a secret under a shared key, while Eve listens."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from .. import Agents, Landmarks, Scenario, State, View
from ..bodies import BLUE, GREEN, RED

EVE, BOB, ALICE = range(3)


@dataclasses.dataclass(frozen=True)
class Crypto(Scenario):
    words = 4

    def agents(self) -> list[Agents]:
        roles = [("eve", "adversary", RED), ("bob", "good", BLUE), ("alice", "good", BLUE)]
        return [
            Agents(name, solid=False, movable=False, speaks=True, team=team, color=color)
            for name, team, color in roles
        ]

    def landmarks(self) -> list[Landmarks]:
        return [Landmarks("landmark", 2)]

    def start(self, key: jax.Array, state: State) -> State:
        goal, secret_key = jax.random.randint(key, (2,), 0, 2)
        return state.replace(task={"goal": goal, "key": secret_key})

    def observe(self, me: View) -> list[jax.Array]:
        goal, key = (jax.nn.one_hot(me.state.task[name], self.words) for name in ("goal", "key"))
        heard = me.state.message[ALICE]
        return {"eve": [heard], "bob": [key, heard], "alice": [goal, key]}[me.kind]

    def reward(self, state: State) -> jax.Array:
        error = ((state.message - jax.nn.one_hot(state.task["goal"], self.words)) ** 2).sum(1)
        error *= state.message.any(1)  # Silence costs nothing.
        return jnp.stack([-error[EVE], error[EVE] - error[BOB], error[EVE] - error[BOB]])

    def outcome(self, state: State) -> dict[str, jax.Array]:
        right = (state.message.argmax(1) == state.task["goal"]) & state.message.any(1)
        return {"bob_success": right[BOB], "eve_success": right[EVE]}

    def colors(self, state: State) -> np.ndarray:
        colors = super().colors(state)
        colors[self.num_agents + state.task["goal"]] = GREEN
        return colors
