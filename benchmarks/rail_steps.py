"""Our side of the rail contests: the maps that flatland-rl made, with the same policy.

Our time includes choosing the actions, resets, and normalising and reading every tree.
"""

import statistics
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmarl import envs
from jaxmarl.envs.rail.env import Rail

LARGEST = {"width": 158, "height": 158, "num_trains": 425, "max_num_cities": 41}
# name -> generator settings, breakdown interval, maps, environments
LEVELS: dict[str, tuple[dict[str, Any], int, int, int]] = {
    "Test_0": ({"preset": "Test_0"}, 540, 20, 128),
    "Test_3": ({"preset": "Test_3"}, 4500, 4, 32),
    "Test_14": (LARGEST, 36000, 1, 4),
}
RANDOM_SHARE = 0.1  # of actions; the rest follow the shortest path
ROUNDS = 3


def play(env: Rail, key: jax.Array, states: Any, steps: int) -> tuple[Any, jax.Array]:
    """Returns a checksum of all outputs, so that the compiler can drop none of them."""

    def one(state: Any, key: jax.Array, dice: jax.Array) -> tuple[Any, Any]:
        best = env.baselines()["shortest_path"](env, key, state, None)  # type: ignore[arg-type]
        actions = jnp.where(dice[1:] < RANDOM_SHARE * 2**16, dice[1:] % 5, best)
        state, out = env.step(key, state, actions)
        fresh, _ = env.reset_to(dice[0] % len(env.pool.rules.step_limit))
        return jax.tree.map(lambda new, old: jnp.where(out.done, new, old), fresh, state), out

    def step(carry: Any, key: jax.Array) -> tuple[Any, None]:
        states, total = carry
        count, trains = states.status.shape
        keys = jax.random.split(key, count + 1)
        dice = jax.random.bits(keys[0], (count, 1 + trains), jnp.uint16).astype(jnp.int32)
        states, out = jax.vmap(one)(states, keys[1:], dice)
        out = out._replace(obs=out.obs._replace(choices=None))  # Flatland has no such layer.
        return (states, total + sum(x.sum(dtype=jnp.float32) for x in jax.tree.leaves(out))), None

    return jax.lax.scan(step, (states, jnp.float32(0)), jax.random.split(key, steps))[0]


def measure(level: str, folder: str) -> dict[str, float]:
    env, num_envs = envs.make("rail", scenarios=folder), LEVELS[level][-1]
    keys = jax.random.split(jax.random.key(0), num_envs)
    states, _ = jax.jit(jax.vmap(Rail.reset, (None, 0)))(env, keys)
    steps, start = max(env.max_steps, 1000), time.perf_counter()
    run = jax.jit(play, static_argnums=3).lower(env, keys[0], states, steps).compile()
    compile_seconds, rates = time.perf_counter() - start, []
    for seed in range(ROUNDS):
        start = time.perf_counter()
        states, checksum = jax.block_until_ready(run(env, jax.random.key(seed), states))
        rates.append(steps * num_envs / (time.perf_counter() - start))
        assert np.isfinite(checksum)
    return {"rate": statistics.median(rates), "compile": compile_seconds}
