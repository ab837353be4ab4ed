"""Collectors step the training environments, and hand the transitions to whatever keeps them."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np

from ..algorithms.types import Decision
from ..envs import Environment, Observation, StepOutput, World
from ..experience.base import Transition
from ..keys import world_keys
from .acting import Actor, select
from .episodes import Episodes, begin_training, reset_finished, step
from .totals import Totals, episode_summary

if TYPE_CHECKING:  # It needs Gymnasium.
    from ..envs.host.simulator import Step

Stored = TypeVar("Stored")
Add = Callable[[Stored, Transition], Stored]


class Collection(NamedTuple):
    """A collector's state. The last two are for agents that decide at different times."""

    episodes: Episodes
    stuck: jax.Array | None = None  # [envs, agents]
    pending: Transition | None = None  # [envs, agents, ...]: each one's last decision


class Simulated(NamedTuple):
    """What simulators on the host were given, and the `Step` that came of it."""

    decision: Decision | None  # None at the start
    step: "Step"


@dataclasses.dataclass(frozen=True)
class Setup:
    """What a collector is made from."""

    num_envs: int
    gamma: chex.Numeric
    simulated: Simulated | None


class Collector(Protocol):
    @property
    def streams(self) -> int:
        """How many sequences of transitions it gives, side by side."""

    def begin(self, actor: Actor, key: jax.Array) -> Collection:
        """Starts new episodes."""

    def example(self, actor: Actor, key: jax.Array, collection: Collection) -> Transition:
        """Gives a transition of the right shapes and types."""

    def collect(
        self, actor: Actor, key: jax.Array, collection: Collection, add: Add[Stored], stored: Stored
    ) -> tuple[Collection, Stored, dict[str, Totals]]:
        """Steps every environment once, and folds `add` over the completed transitions."""


def step_totals(reward: jax.Array, observed: jax.Array) -> Totals:
    """Gives the mean reward, or NaN if anything observed is, so that no spoilt step is saved."""
    # Checked for each environment, since a check of the whole batch costs a GPU one more kernel.
    finite = jnp.isfinite(observed).all(range(1, observed.ndim))
    return Totals.of({"reward": jnp.where(finite, reward.mean(1), jnp.nan).mean()})


@dataclasses.dataclass(frozen=True)
class _LockstepCollector:
    """Gives one transition for each step of each environment, all agents together."""

    env: World
    setup: Setup

    @property
    def streams(self) -> int:
        return self.setup.num_envs

    def decide(self, actor: Actor, key: jax.Array, collection: Collection) -> Decision:
        """Chooses the actions of the step that `collect` makes with the same key."""
        episodes = collection.episodes
        return actor(episodes.memory, episodes.obs, jax.random.split(key, 3)[0])

    def example(self, actor: Actor, key: jax.Array, collection: Collection) -> Transition:
        episodes, never = collection.episodes, jnp.zeros(self.streams, bool)
        out = StepOutput(episodes.obs, episodes.returns, episodes.obs.active, never)
        return _transition(
            episodes, jax.eval_shape(self.decide, actor, key, collection), out, never
        )


class StepCollector(_LockstepCollector):
    """Steps a JAX world."""

    env: Environment

    def begin(self, actor: Actor, key: jax.Array) -> Collection:
        return Collection(begin_training(self.env, actor, key, self.streams))

    def collect(
        self, actor: Actor, key: jax.Array, collection: Collection, add: Add[Stored], stored: Stored
    ) -> tuple[Collection, Stored, dict[str, Totals]]:
        _, step_key, reset_key = jax.random.split(key, 3)
        before, decision = collection.episodes, self.decide(actor, key, collection)
        keys = world_keys(step_key, self.streams)
        after, out = step(self.env, keys, before, decision.action, decision.memory)
        stored = add(stored, _transition(before, decision, out, jnp.zeros_like(out.done)))
        after, finished = reset_finished(self.env, actor, reset_key, after, out.done)
        totals = {"episodes": finished, "steps": step_totals(out.reward, out.obs.agents)}
        return Collection(after), stored, totals


class SimulatorCollector(_LockstepCollector):
    """Takes the steps that simulators make on the host, between two calls of the compiled loop.

    The state of its episodes tells which observations are detached.
    """

    def begin(self, actor: Actor, key: jax.Array) -> Collection:
        obs: Observation = self._simulated.step.following
        returns, detached = jnp.zeros(obs.active.shape), jnp.zeros(self.streams, bool)
        return Collection(Episodes(detached, obs, returns, actor.first_memory(obs, key)))

    def collect(
        self, actor: Actor, key: jax.Array, collection: Collection, add: Add[Stored], stored: Stored
    ) -> tuple[Collection, Stored, dict[str, Totals]]:
        before, (decision, made) = collection.episodes, self._simulated
        if decision is None:  # Only shapes are wanted.
            decision = self.decide(actor, key, collection)
        out, returns = made.out, before.returns + made.out.reward
        stored = add(stored, _transition(before, decision, out, jnp.asarray(before.state)))
        summary = jax.vmap(episode_summary, (None, 0, 0))(self.env, made.summary, returns)
        totals = {
            "episodes": Totals.of(summary, out.done),
            "steps": step_totals(out.reward, out.obs.agents),
        }
        going_on = Episodes(made.restarts, made.following, returns, decision.memory)
        fresh = self.begin(actor, jax.random.split(key, 3)[2]).episodes
        return Collection(select(out.done, fresh, going_on)), stored, totals

    @property
    def _simulated(self) -> Simulated:
        assert self.setup.simulated is not None
        return self.setup.simulated


def _transition(
    before: Episodes, decision: Decision, out: StepOutput, detached: jax.Array
) -> Transition:
    return Transition(
        stream=np.arange(len(detached), dtype=np.int32),
        obs=before.obs,
        memory=before.memory,
        action=decision.action,
        extras=decision.extras,
        reward=out.reward,
        continues=~out.terminated,
        next_obs=out.obs,
        last=out.done,
        detached=detached,
    )
