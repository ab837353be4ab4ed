"""Tells from a simulator's rewards that agents whom no `env.teams` sets apart are rivals."""

import numpy as np

from ..base import Spec, kind_of
from ..options import InputError
from .simulator import Step

LEAST_STEPS = 8  # with a reward, all of which must cancel
LEAST_EPISODES = 30
# The variance of the team's return over the sum of its agents' variances. It is 1 for agents that
# have nothing to do with each other, more for a team, and 0 if the sum is constant.
RIVAL_RATIO = 0.25


class RivalWatch:
    """Raises an `InputError` once the rewards speak against one team."""

    def __init__(self, spec: Spec, simulators: int) -> None:
        self.names = spec.names
        kinds = np.array([kind_of(name) for name in spec.names])
        self.kinds = list(dict.fromkeys(kinds.tolist()))
        self.members = kinds[:, None] == np.array(self.kinds)  # [agents, kinds]
        self.returns = np.zeros((simulators, spec.num_agents))
        self.paid_steps, self.all_cancelled = 0, True
        self.episodes = 0
        self.sums = np.zeros((2, spec.num_agents + 1))  # of returns and their squares; last, totals

    def see(self, step: Step) -> None:
        """`step` has a leading axis of simulators."""
        reward, done = np.asarray(step.out.reward, float), np.asarray(step.out.done)
        if len(self.kinds) > 1:
            self._compare_kinds(reward, step.acted)
        if self.all_cancelled:
            self._check_steps(reward)
        self.returns += reward
        if done.any():
            self._check_episodes(self.returns[done])
            self.returns[done] = 0

    def _compare_kinds(self, reward: np.ndarray, acted: np.ndarray) -> None:
        """Agents of different kinds are taken for a team only while they are paid alike."""
        counts = acted.astype(float) @ self.members
        means = (reward * acted) @ self.members / np.maximum(counts, 1)
        highest, lowest = np.where(counts, means, -np.inf), np.where(counts, means, np.inf)
        for row in np.flatnonzero(~np.isclose(highest.max(1), lowest.min(1), 1e-4, 1e-9)):
            first, second = self.kinds[highest[row].argmax()], self.kinds[lowest[row].argmin()]
            self._refuse(f"{first} and {second} are paid differently")

    def _check_steps(self, reward: np.ndarray) -> None:
        size = np.abs(reward).sum(1)
        self.all_cancelled = bool((np.abs(reward.sum(1)) <= 1e-5 * size).all())
        self.paid_steps += int(np.count_nonzero(size))
        if self.all_cancelled and self.paid_steps >= LEAST_STEPS:
            self._refuse("their rewards add up to zero")

    def _check_episodes(self, returns: np.ndarray) -> None:
        values = np.column_stack([returns, returns.sum(1)])
        self.episodes += len(values)
        self.sums += [values.sum(0), (values**2).sum(0)]
        mean, mean_square = self.sums / self.episodes
        variance = mean_square - mean**2
        own = variance[:-1].sum()
        varies = own > 1e-9 * mean_square[:-1].sum()  # by more than rounding
        if self.episodes >= LEAST_EPISODES and varies and variance[-1] < RIVAL_RATIO * own:
            self._refuse("what one gains in an episode, another loses")

    def _refuse(self, evidence: str) -> None:
        first, last = self.names[0], self.names[-1]
        raise InputError(
            f"The agents may be rivals: {evidence}. Name their sides in env.teams, as in "
            f"--config.env.teams.a={first} --config.env.teams.b={last}. If they cooperate, put "
            "them all into one team."
        )


def watch_for_rivals(spec: Spec, teams_are_named: bool, simulators: int) -> RivalWatch | None:
    """None where the sides are known."""
    known = teams_are_named or spec.num_agents == 1 or len(spec.teams) > 1
    return None if known else RivalWatch(spec, simulators)
