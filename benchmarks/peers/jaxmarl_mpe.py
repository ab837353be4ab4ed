"""Random play in the simple_spread of FLAIR's JaxMARL. The work is that of `ours.particles`."""

import json
import sys
import time

import jax
import jax.numpy as jnp

import jaxmarl


def main(count: int, steps: int) -> None:
    env = jaxmarl.make("MPE_simple_spread_v3")

    def step(carry, given):
        (state, total), (keys, actions) = carry, given
        obs, state, rewards, _, _ = jax.vmap(env.step)(
            keys, state, dict(zip(env.agents, actions.T, strict=True))
        )
        outputs = jax.lax.optimization_barrier((obs, rewards))  # They must really be written.
        return (state, total + sum(leaf.sum() for leaf in jax.tree.leaves(outputs))), None

    def play(state, keys, actions):
        return jax.lax.scan(step, (state, jnp.float32(0)), (keys, actions))[0]

    keys = jax.random.split(jax.random.key(0), (steps, count))
    given = (
        jax.vmap(env.reset)(keys[0])[1],
        keys,
        jax.random.randint(keys[0, 0], (steps, count, 3), 0, 5),
    )
    started = time.perf_counter()
    compiled = jax.jit(play).lower(*given).compile()
    seconds = time.perf_counter() - started
    jax.block_until_ready(compiled(*given))
    started = time.perf_counter()
    assert jnp.isfinite(jax.block_until_ready(compiled(*given))[1])
    print(json.dumps({"rate": steps * count / (time.perf_counter() - started), "compile": seconds}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
