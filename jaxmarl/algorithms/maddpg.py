"""MADDPG (Lowe et al. 2017), with independent DDPG and MATD3 as its other forms."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp

from ..envs import Observation, Spec
from ..envs.backend import cpu_barrier
from ..envs.options import NonNegative, Positive, Range
from ..experience.replay import Batch
from ..networks import actions
from ..networks.critics import AgentCritic, LocalCritic, TeamCritic
from ..networks.groups import AgentNetworks, Groups, Params, blank_observation, by_group, joined
from ..networks.pooled import PooledAgentCritic, PooledTeamCritic
from .ensemble import Ensemble
from .maths import batch_mean, each_agent, masked_mean, over_teams
from .off_policy import OffPolicy
from .types import Clock, Decision, Learning, Loss, Memory, NetworkState, Update

GUMBEL_NOISE, GAUSSIAN_NOISE = 1.0, 0.2  # for discrete and for continuous actions
ADVERSARY = "adversary"
TARGET_DRAW, ACTOR_DRAW = range(2)  # the two uses of each row's key


class ActorsAndCritics(NamedTuple):
    actors: NetworkState  # keyed by the group's number
    critics: NetworkState  # keyed by the critic's number, each a list of one or two twins


@dataclasses.dataclass(frozen=True)
class MADDPG(OffPolicy[ActorsAndCritics]):
    """Trains decentralised actors along the gradients of centralised critics (Lowe et al. 2017).

    Discrete actions are Gumbel-softmax vectors in training, so that gradients pass through them.
    """

    good_policy: Literal["maddpg", "ddpg"] = "maddpg"
    adv_policy: Literal["maddpg", "ddpg"] = "maddpg"
    team_critic: bool = False
    hard_actions: bool = False
    twin_critics: bool = False
    actor_every: Annotated[int, Range(1, 1000)] = 1
    critic_lr: Positive | None = None
    critic_activation: Literal["relu", "abs"] = "relu"
    noise: NonNegative | None = None
    target_noise: NonNegative | None = None
    logit_penalty: NonNegative = 1e-3
    ensemble: Annotated[int, Range(1, 256)] = 1

    traced = (*OffPolicy.traced, "critic_lr", "noise", "target_noise", "logit_penalty")
    structural = (
        *OffPolicy.structural,
        *("good_policy", "adv_policy", "team_critic", "twin_critics", "critic_activation"),
    )
    vector_actions = True

    def __post_init__(self) -> None:
        super().__post_init__()
        # Not refused, since a world with more agents brings this network without being asked.
        if self.sees_entities:
            object.__setattr__(self, "critic_activation", "relu")

    def check_world(self, spec: Spec, lockstep: bool) -> None:
        super().check_world(spec, lockstep)
        teams = set(spec.teams)
        self.refuse_unless(ADVERSARY in teams, "adv_policy", "in a world without adversaries")
        self.refuse_unless(teams != {ADVERSARY}, "good_policy", "in a world of adversaries alone")
        self.refuse_unless(not spec.continuous, "hard_actions", "with continuous actions")
        central = not all(map(self._is_local, teams))
        self.refuse_unless(central, "team_critic", "when every team uses ddpg")

    @property
    def members(self) -> int:
        return self.ensemble

    @property
    def uses_state(self) -> bool:
        return any(critic.central for critic in self.critics)

    def discount_of(self, continues: jax.Array) -> jax.Array:
        """With a team critic, the rewards of an agent that is dead or yet to join also count."""
        if self.team_critic:
            is_local = jnp.array([self._is_local(group.team) for group in self.spec.groups])
            pooled = over_teams(self.spec, continues, jnp.max)
            continues = jnp.where(each_agent(self.spec, is_local), continues, pooled)
        return super().discount_of(continues)

    def learning(self) -> Learning:
        member: Any = self
        return member if self.ensemble == 1 else Ensemble(member)

    @functools.cached_property
    def actors(self) -> AgentNetworks:
        """The actors' networks, whose `apply(params, obs)` gives logits for each agent."""
        return self.architecture.networks(lambda group: group.vector_size)

    @functools.cached_property
    def critics(self) -> list[LocalCritic]:
        critics: list[LocalCritic] = []
        of_team = PooledTeamCritic if self.sees_entities else TeamCritic
        of_agent = PooledAgentCritic if self.sees_entities else AgentCritic
        for team in self.spec.teams:
            groups = tuple(n for n, group in enumerate(self.spec.groups) if group.team == team)
            if self.team_critic and not self._is_local(team):
                critics.append(of_team(self.architecture, groups, self.critic_activation))
            else:
                kind = LocalCritic if self._is_local(team) else of_agent
                critics += [kind(self.architecture, (n,), self.critic_activation) for n in groups]
        return critics

    def init(self, key: jax.Array) -> ActorsAndCritics:
        groups, keys = self.spec.groups, jax.random.split(key, (1 + len(self.critics), 2))
        obs = blank_observation(self.spec)
        vectors = [jnp.zeros((1, g.count, g.vector_size)) for g in groups]
        critics = {
            str(n): [
                critic.init(keys[n, twin], critic.seen(obs), vectors)
                for twin in range(1 + self.twin_critics)
            ]
            for n, critic in enumerate(self.critics)
        }
        actors = self.actors.init(keys[-1, 0])
        return ActorsAndCritics(
            *(self.network_state(x, with_target=True) for x in (actors, critics))
        )

    def actor_params(self, learner: ActorsAndCritics) -> Params:
        return learner.actors.params

    def act(
        self,
        params: Params,
        memory: Memory,
        obs: Observation,
        key: jax.Array | None,
        explore: Clock | None,
    ) -> Decision:
        logits = self.actors.apply_by_group(params, obs)
        if key is not None:
            draws = self._draw(key[None], len(obs.active))[0]
            chosen = self._sample(logits, obs, draws, self._exploration_noise)
        elif self.spec.continuous:
            chosen = [actions.squash(own) for own in logits]
        else:
            allowed = zip(self._masked(logits, obs), self.spec.groups, strict=True)
            chosen = [actions.best_action(own, group.heads) for own, group in allowed]
        return Decision(joined(chosen), memory)

    def update(
        self, learner: ActorsAndCritics, batch: Batch, key: jax.Array, clock: Clock
    ) -> Update:
        targets = self.td_targets(learner, batch)
        critics, loss = self.minimise(
            learner.critics,
            lambda one: self.critic_loss(one, targets, batch),
            clock,
            self.critic_lr,
        )

        def improve() -> tuple[ActorsAndCritics, Any]:
            actors, own = self.minimise(
                learner.actors, lambda one: self.actor_loss(one, critics.params, batch), clock
            )
            moved = actors.update_target(self.tau), critics.update_target(self.tau)
            return ActorsAndCritics(*moved), own.metrics

        if self.actor_every == 1:
            improved, metrics = improve()
            return Update(improved, {**loss.metrics, **metrics}, loss.errors)
        due, traced = (clock.updates + 1) % self.actor_every == 0, jax.jit(improve)
        blank = jax.tree.map(jnp.zeros_like, traced.eval_shape()[1])
        improved, metrics = jax.lax.cond(
            due, traced, lambda: (learner._replace(critics=critics), blank)
        )
        return Update(
            improved, {**loss.metrics, **metrics}, loss.errors, dict.fromkeys(metrics, due)
        )

    def td_targets(self, learner: ActorsAndCritics, batch: Batch) -> Groups:
        """Computes the TD targets of each critic. With twin critics, the lower value counts.

        Returns:
            A list with one array for each group, of shape `[batch, agents of the group]`. A team
                critic has one array of shape `[batch, 1]` for its whole team.
        """
        logits = self.actors.apply_by_group(learner.actors.target, batch.next_obs)
        draws = self._draw(batch.key, 2)[:, TARGET_DRAW]
        next_actions = self._sample(logits, batch.next_obs, draws, self._smoothing_noise)
        next_values = self.values(learner.critics.target, batch.next_obs, next_actions)
        rewards = self._by_critic(batch.reward, jnp.mean)
        discounts = self._by_critic(batch.discount, jnp.max)
        each = zip(rewards, discounts, next_values, strict=True)
        return [reward + discount * twins.min(0) for reward, discount, twins in each]

    def critic_loss(self, params: Params, targets: Groups, batch: Batch) -> Loss:
        """Computes the critics' squared error, summed over their twins and outputs.

        Args:
            params: The critics' weights.
            targets: The result of `td_targets`.
            batch: The sampled transitions, whose actions are vectors.
        """
        stored = by_group(self.spec, batch.action, "vector_size")
        twins = jnp.concatenate(self.values(params, batch.obs, stored), -1)
        weight = jnp.concatenate(self._by_critic(batch.agent_weight, jnp.max), -1)
        errors = twins - jnp.concatenate(targets, -1)
        total = batch_mean((errors**2).sum(0), weight)
        metrics = {
            "critic_loss": total / twins[:, 0].size,
            "q": masked_mean(twins[0], weight > 0, axis=0).mean(),
        }
        return Loss(total, metrics, masked_mean(jnp.abs(errors[0]), weight > 0, axis=1))

    def actor_loss(self, params: Params, critic_params: Params, batch: Batch) -> Loss:
        """Computes minus the value of the actors' actions, plus a penalty on large logits.

        Args:
            params: The actors' weights.
            critic_params: The critics' weights, after their step in this update.
            batch: The sampled transitions, whose actions are vectors.
        """
        logits = self.actors.apply_by_group(params, batch.obs)
        noise = None if self.spec.continuous else self._exploration_noise
        proposed = self._sample(logits, batch.obs, self._draw(batch.key, 2)[:, ACTOR_DRAW], noise)
        stored = by_group(self.spec, batch.action, "vector_size")
        values = [
            critic.values_of_own_actions(
                critic_params[str(n)][0], critic.seen(batch.obs), stored, proposed
            )
            for n, critic in enumerate(self.critics)
        ]
        value = sum(map(batch_mean, values, self._by_critic(batch.agent_weight, jnp.max)))
        penalty = batch_mean(joined([(own**2).mean(-1) for own in logits]), batch.agent_weight)
        return Loss(self.logit_penalty * penalty - value)

    def values(self, params: Params, obs: Observation, vectors: Groups) -> Groups:
        """Gives [twins, batch, outputs] for each critic."""
        return [
            jnp.stack([critic.values(twin, critic.seen(obs), vectors) for twin in params[str(n)]])
            for n, critic in enumerate(self.critics)
        ]

    def _is_local(self, team: str) -> bool:
        """Tells whether this team's critics see only their own agent."""
        return (self.adv_policy if team == ADVERSARY else self.good_policy) == "ddpg"

    def _by_critic(self, per_agent: jax.Array, combine: Callable[..., jax.Array]) -> Groups:
        return [critic.select(by_group(self.spec, per_agent), combine) for critic in self.critics]

    def _masked(self, logits: Groups, obs: Observation) -> Groups:
        masks = by_group(self.spec, obs.action_mask, "num_actions")
        heads = [group.heads for group in self.spec.groups]
        return list(map(actions.mask_heads, logits, masks, heads))

    @property
    def _exploration_noise(self) -> chex.Numeric:
        default = GAUSSIAN_NOISE if self.spec.continuous else GUMBEL_NOISE
        return default if self.noise is None else self.noise

    @property
    def _smoothing_noise(self) -> chex.Numeric | None:
        """The noise of the target actions."""
        if self.target_noise is None and not self.spec.continuous:
            return self._exploration_noise
        return self.target_noise

    def _draw(self, keys: jax.Array, *shape: int) -> jax.Array:
        """Draws unscaled noise [keys, *shape, agents, entries]."""
        draw = jax.random.normal if self.spec.continuous else jax.random.gumbel
        shape = (*shape, self.spec.num_agents, self.spec.vector_size)
        flat = jax.vmap(lambda key: draw(key, (math.prod(shape),)), out_axes=1)(keys)
        # Fused into the short axes that follow, a CPU would draw them five times as slowly.
        return cpu_barrier(flat).T.reshape(len(keys), *shape)

    def _sample(
        self, logits: Groups, obs: Observation, draws: jax.Array, noise: chex.Numeric | None
    ) -> Groups:
        """Gives noisy action vectors, which are zero for agents that are not active."""
        spec = self.spec
        pairs = list(zip(logits, by_group(spec, draws, "vector_size"), strict=True))
        if noise is None:
            vectors = [actions.squash(own) for own in logits]
        elif spec.continuous:
            vectors = [actions.jitter(actions.squash(own), draw, noise) for own, draw in pairs]
        else:
            noisy = self._masked([own + noise * draw for own, draw in pairs], obs)
            vectors = [
                actions.softmax_heads(own, group.heads, self.hard_actions)
                for own, group in zip(noisy, spec.groups, strict=True)
            ]
        active = by_group(spec, obs.active)
        return [own * acts[..., None] for own, acts in zip(vectors, active, strict=True)]


@dataclasses.dataclass(frozen=True)
class DDPG(MADDPG):
    """Trains independent DDPG, in which each critic sees only its agent (Lillicrap et al. 2016)."""

    good_policy: Literal["ddpg"] = "ddpg"
    adv_policy: Literal["ddpg"] = "ddpg"


@dataclasses.dataclass(frozen=True)
class MATD3(MADDPG):
    """Adds twin critics, delayed actors and noisy targets to MADDPG (Ackermann et al. 2019)."""

    twin_critics: bool = True
    actor_every: Annotated[int, Range(1, 1000)] = 2

    @property
    def _smoothing_noise(self) -> chex.Numeric | None:
        noise = super()._smoothing_noise
        return GAUSSIAN_NOISE if noise is None else noise
