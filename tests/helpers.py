"""A tiny config, toy worlds, and ways to compare runs."""

import dataclasses
import hashlib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxmarl
from jaxmarl import checkpoints, workdir
from jaxmarl.envs import AgentGroup, Environment, Observation, Spec, StepOutput
from jaxmarl.placement import Placement
from jaxmarl.program import Program

ROOT = Path(__file__).parents[1]
TINY = {
    "total_steps": 1200,
    "num_envs": 4,
    "log_every": 200,
    "eval_every": 400,
    "eval_episodes": 8,
    "checkpoint_every": 400,
    "env": {"name": "simple_spread", "N": 2, "max_cycles": 10},
    "algo": {"hidden": [8], "batch_size": 16, "warmup_steps": 40, "update_every": 10, "n_step": 2},
    "replay": {"capacity": 500},
}


def tiny(**changes):
    """A double underscore stands for a dot: tiny(algo__lr=0.1)."""
    overrides = {key.replace("__", "."): value for key, value in changes.items()}
    return jaxmarl.load_config(TINY, overrides)


def run_loop(config, iterations):
    """The state of run 0 after some iterations, as NumPy arrays."""
    program = Program(config)
    program.compile()
    state, finite = program.chunk(program.init(), iterations)
    assert finite.all()
    return jax.tree.map(lambda x: x[0] if x.ndim else x, jax.device_get(state))


def saved_state(folder):
    newest = checkpoints.of_run(folder)[0]
    config = jaxmarl.load_config(newest.notes()["config"])
    notes = newest.notes()
    stage = config.by_stage[notes["history"]["stage"]]
    shapes = Program(stage, Placement.of(config, notes["shards"])).shapes
    rest = newest.load("loop", shapes._replace(learner=None, replay=None))
    parts = {name: newest.load(name, getattr(shapes, name)) for name in ("learner", "replay")}
    return jax.device_get(rest._replace(**parts))


def assert_identical(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


def differ(first, second):
    return not jax.tree.all(jax.tree.map(np.array_equal, first, second))


def untimed_metrics(folder):
    return [line | {"seconds": 0} for line in workdir.read_metrics(folder)]


def fingerprint(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


@dataclasses.dataclass(frozen=True)
class Counting(Environment):
    """Observes the time and a serial number for the episode. The reward is the time."""

    horizon: int = 3
    terminates: bool = False
    poisoned: bool = False  # A NaN reward in about one episode in 300.

    @property
    def spec(self):
        return Spec((AgentGroup(("agent_0",), "good", (2,), (2,)),))

    @property
    def max_steps(self):
        return self.horizon

    def _observe(self, state):
        return Observation(state[None], jnp.ones((1, 2), bool), jnp.ones(1, bool))

    def reset(self, key):
        state = jnp.array([0.0, jax.random.uniform(key)])
        return state, self._observe(state)

    def step(self, key, state, actions):
        state = state.at[0].add(1)
        over = state[0] >= self.horizon
        reward = jnp.where(self.poisoned & (state[1] < 1 / 300), jnp.nan, state[:1])
        ends = (over & self.terminates)[None], over & (not self.terminates)
        return state, StepOutput(self._observe(state), reward, *ends)
