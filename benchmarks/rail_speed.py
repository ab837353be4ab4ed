"""Steps per second of the rail world beside flatland-rl 4.3.0, with the depth-2 tree.

    PYTHONPATH=. taskset -c 0 python benchmarks/rail_speed.py [LEVEL ...]

Needs tests/rail/requirements*.txt. Both sides play the same files, made by Flatland's generator,
with the same policy and the level's breakdowns. For flatland-rl only `step` is timed, without a
predictor and without flattening its trees. Our time includes choosing the actions, resets, and
normalising and reading every tree. Each measurement has a process of its own, for its memory.
"""

import argparse
import dataclasses
import multiprocessing
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmarl import envs
from jaxmarl.envs.rail.env import Rail
from jaxmarl.envs.rail.settings import RailOptions

LARGEST = {"width": 158, "height": 158, "num_trains": 425, "max_num_cities": 41}
# name -> generator settings, breakdown interval, maps, environments
LEVELS: dict[str, tuple[dict[str, Any], int, int, int]] = {
    "Test_0": ({"preset": "Test_0"}, 540, 20, 128),
    "Test_3": ({"preset": "Test_3"}, 4500, 4, 32),
    "Test_14": (LARGEST, 36000, 1, 4),
}
RANDOM_SHARE = 0.1  # of actions; the rest follow the shortest path
FLATLAND_SECONDS = 12
ROUNDS = 5


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def write_maps(level: str, folder: Path) -> None:
    from tests.rail import reference

    settings, interval, count, _ = LEVELS[level]
    options = RailOptions(**settings, malfunction_rate=1 / interval)
    (recipe,) = options.recipes()
    recipe = dataclasses.replace(recipe, breakdowns=options.breakdowns(recipe.breakdowns))
    for seed in range(1, count + 1):
        reference.save(reference.generate(recipe, seed), folder / f"{seed}.pkl")


def time_flatland(folder: Path) -> dict[str, float]:
    from tests.rail import reference

    rng, steps, seconds = np.random.default_rng(0), 0, 0.0
    for path in sorted(folder.iterdir()):
        tree = reference.TreeObsForRailEnv(2)
        env, _ = reference.RailEnvPersister.load_new(path, obs_builder=tree)
        while not env.dones["__all__"] and seconds < FLATLAND_SECONDS:
            best = reference.shortest_path_actions(env)
            actions = np.where(
                rng.random(len(best)) < RANDOM_SHARE, rng.integers(5, size=len(best)), best
            )
            chosen = dict(enumerate(actions.tolist()))
            start = time.perf_counter()
            env.step(chosen)
            steps, seconds = steps + 1, seconds + time.perf_counter() - start
    return {"steps/s": steps / seconds, "peak MB": peak_megabytes()}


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


def time_ours(folder: Path, num_envs: int) -> dict[str, float]:
    env = envs.make("rail", scenarios=folder)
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
    return {
        "steps/s": statistics.median(rates),
        "slowest": min(rates),
        "fastest": max(rates),
        "compile s": compile_seconds,
        "tables MB": megabytes(env.pool),
        "peak MB": peak_megabytes(),
    }


def time_pool() -> dict[str, float]:
    jax.block_until_ready(jax.device_put(0))
    start, before = time.perf_counter(), peak_megabytes()
    pool = jax.block_until_ready(envs.make("rail", num_maps=500).pool)
    seconds = time.perf_counter() - start
    return {
        "seconds": seconds,
        "tables MB": megabytes(pool),
        "peak MB": peak_megabytes(),
        "of which MB before": before,
    }


def megabytes(tree: Any) -> float:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree)) / 1e6


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as process:
        return process.apply(function, arguments)


def report(title: str, figures: dict[str, float]) -> None:
    print(f"{title:32}", "  ".join(f"{name} {value:,.1f}" for name, value in figures.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("levels", nargs="*", default=list(LEVELS), help=", ".join(LEVELS))
    levels = parser.parse_args().levels
    if unknown := set(levels) - set(LEVELS):
        parser.error(f"unknown level {min(unknown)}")
    report("A pool of 500 Test_0 maps", apart(time_pool))
    for level in levels:
        with tempfile.TemporaryDirectory() as name:
            apart(write_maps, level, Path(name))
            theirs = apart(time_flatland, Path(name))
            report(f"{level}, flatland-rl", theirs)
            for num_envs in (1, LEVELS[level][-1]):
                ours = apart(time_ours, Path(name), num_envs)
                ratio = {"ratio": ours["steps/s"] / theirs["steps/s"]}
                report(f"{level}, ours, {num_envs} at once", ratio | ours)


if __name__ == "__main__":
    main()
