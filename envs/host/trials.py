"""Short trials of a simulator before training, for faults that its spaces do not show."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from ..base import Observation, Spec
from ..options import InputError
from .rivals import LEAST_EPISODES, RivalWatch
from .simulator import Simulator

TRIAL_SECONDS = 2  # The watch goes on in training, so a slow simulator is not waited for.
HISTORY_EPISODES = 4
_STATISTICS = (
    "Evaluation and a loaded policy would start without them. Scale observations by fixed numbers "
    "instead, as gymnasium.wrappers.RescaleObservation does, and rewards with algo.reward_scale."
)


def look_for_rivals(simulator: Simulator, watch: RivalWatch) -> None:
    """Shows the watch some random play."""
    rng, deadline = np.random.default_rng(0), time.monotonic() + TRIAL_SECONDS
    obs = simulator.reset(0)
    while watch.episodes < LEAST_EPISODES and time.monotonic() < deadline:
        step = simulator.step(_random_actions(rng, simulator.spec, obs), int(rng.integers(2**31)))
        watch.see(jax.tree.map(lambda leaf: np.asarray(leaf)[None], step))
        obs = step.following


def refuse_known_statistics(env: Any) -> None:
    """Refuses Gymnasium's normalising wrappers and their copies, unless they are frozen."""
    for layer in _layers(env):
        keeps = {"obs_rms", "return_rms"} & vars(layer).keys()
        if keeps and getattr(layer, "update_running_mean", True):
            raise InputError(f"{type(layer).__name__} keeps running statistics. {_STATISTICS}")


def refuse_other_statistics(new_simulator: Callable[[], Simulator]) -> None:
    """Refuses any wrapper whose observations depend on what earlier episodes showed."""

    def start_after(history: int) -> tuple[Any, Any]:
        """What one seed's reset shows outside the wrappers, and inside them."""
        with contextlib.closing(new_simulator()) as simulator:
            rng = np.random.default_rng(history)
            for _ in range(HISTORY_EPISODES):
                obs = simulator.reset(int(rng.integers(2**31)))
                simulator.step(_random_actions(rng, simulator.spec, obs))
            return simulator.reset(0).agents, _first_observations(simulator.opened.unwrapped)

    (outer, inner), (other_outer, other_inner) = start_after(1), start_after(2)
    if np.array_equal(outer, other_outer) or not _same(inner, other_inner):
        return
    if np.array_equal(outer, start_after(1)[0]):  # Otherwise the wrapper only adds noise.
        raise InputError(
            "A wrapper's observations depend on earlier episodes, as running statistics do. "
            + _STATISTICS
        )


def is_wrapped(env: Any) -> bool:
    return getattr(env, "unwrapped", env) is not env


def _first_observations(env: Any) -> Any:
    result = env.reset(seed=0)
    is_turn_based = hasattr(env, "agent_iter")  # as PettingZoo's own environments are inside
    return [env.observe(agent) for agent in env.agents] if is_turn_based else result[0]


def _layers(env: Any) -> Iterator[Any]:
    """The environment and all that it wraps."""
    pending, seen = [env], set()
    while pending:
        if id(layer := pending.pop()) not in seen and hasattr(layer, "__dict__"):
            seen.add(id(layer))
            yield layer
            copies = vars(layer).get("envs")
            pending += [vars(layer).get("env"), *(copies if isinstance(copies, list) else ())]


def _same(first: Any, second: Any) -> bool:
    leaves, others = jax.tree.leaves(first), jax.tree.leaves(second)
    return len(leaves) == len(others) and all(map(np.array_equal, leaves, others))


def _random_actions(rng: np.random.Generator, spec: Spec, obs: Observation) -> np.ndarray:
    draws = rng.random(obs.action_mask.shape, np.float32)
    return draws if spec.continuous else np.where(obs.action_mask, draws, -1).argmax(-1)
