"""The one place that checks and reads what a simulator's `reset` and `step` return."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..base import Spec
from ..dicts import Translator, mask_of
from ..options import InputError
from .adapters import last_info, last_observation

EVERYONE = "__all__"  # RLlib's key for the end of the whole episode
_LARGEST = float(np.finfo(np.float32).max)
_RESET = ("observations", "infos")
_STEP = ("observations", "rewards", "terminations", "truncations", "infos")


class Reading(NamedTuple):
    """One step. All but `infos` have a leading axis of agents."""

    obs: Any  # an `Observation` of NumPy arrays
    reward: np.ndarray
    goes_on: np.ndarray  # Its value is bootstrapped: it is still live, or only ran out of time.
    infos: Mapping[Any, Any]


class Reader:
    """Follows who is in an episode. Whatever it cannot honour raises an `InputError`."""

    def __init__(self, spec: Spec, agents: Iterable[Any]) -> None:
        self.translator = Translator(spec)
        self._rows = {agent: row for row, agent in enumerate(agents)}
        self.live: list[Any] = []  # who acts next
        self._finished: set[Any] = set()  # who has ended, although the simulator still lists it
        self.saw_mask = False  # in the last reset

    def marked(self, agents: Iterable[Any]) -> np.ndarray:
        """[agents] bool."""
        marks = np.zeros(len(self._rows), bool)
        for agent in agents:
            marks[self._rows[agent]] = True
        return marks

    def reset(self, result: Any, agents: Iterable[Any]) -> Any:
        """`agents` are those that the simulator lists afterwards."""
        observations, infos = _dicts(result, "reset", _RESET)
        self.live, self._finished = self._listed(agents), set()
        if not self.live:
            raise InputError(
                "reset() left env.agents empty. If it is set to possible_agents, make that a copy"
            )
        observations = self.translator.of_agents(observations)
        seen = {agent: _observation_of(agent, observations) for agent in self.live}
        self.saw_mask = any(mask_of(agent, seen, infos) is not None for agent in seen)
        return self.translator.observation(seen, infos)

    def step(self, result: Any, agents: Iterable[Any]) -> Reading:
        """Reads the step in which `live` acted, and leaves in `live` who acts next."""
        observations, rewards, terminations, truncations, infos = _dicts(result, "step", _STEP)
        observations = self.translator.of_agents(observations, expected=False)
        listed = self._listed(agents)
        reward = self._rewards(rewards)
        terminated = self._flagged(terminations, "termination")
        truncated = self._flagged(truncations, "truncation")
        still_listed, acted = set(listed), self.live
        ended = terminated | truncated | (set(acted) - still_listed)
        self._refuse_revival(still_listed - ended, terminations)

        seen, bootstraps = {}, []
        for agent in acted:
            if agent not in ended:
                seen[agent] = _observation_of(agent, observations)
            elif agent in observations or agent in truncated - terminated:
                last = last_observation(_observation_of(agent, observations), infos.get(agent))
                infos = {**infos, agent: last_info(infos.get(agent, {}))}
                if agent not in terminated:
                    seen[agent] = last
                    bootstraps.append(agent)
                elif self.translator.can_read(agent, last):  # Nothing is learned from it.
                    seen[agent] = last
        self.live = [agent for agent in acted if agent not in ended]
        # If all have ended and yet are listed, the library has already begun another episode.
        if self.live or still_listed.isdisjoint(acted):
            known = {*acted, *ended, *self._finished}
            for agent in listed:
                if agent not in known:
                    seen[agent] = _observation_of(agent, observations)
                    self.live.append(agent)
        self._finished = (self._finished | ended) & still_listed
        goes_on = self.marked([*self.live, *bootstraps])
        return Reading(self.translator.observation(seen, infos), reward, goes_on, infos)

    def _listed(self, agents: Iterable[Any]) -> list[Any]:
        listed = list(dict.fromkeys(agents))
        for agent in listed:
            if agent not in self._rows:
                raise InputError(f"env.agents holds {agent!r}, which is not in possible_agents")
        return listed

    def _rewards(self, rewards: Mapping[Any, Any]) -> np.ndarray:
        """Whoever is paid counts, whether or not it acted in this step."""
        reward = np.zeros(len(self._rows), np.float32)
        for agent, given in rewards.items():
            if agent in self._rows:
                value = _scalar(given, f"The reward of {agent}")
                if not abs(value) <= _LARGEST:
                    raise InputError(f"The reward of {agent} is NaN or infinite")
                reward[self._rows[agent]] = value
            elif unpaid := [one for one in self.live if one not in rewards]:
                raise InputError(f"A reward goes to {agent!r}, who is no agent, not to {unpaid[0]}")
        return reward

    def _flagged(self, flags: Mapping[Any, Any], what: str) -> set[Any]:
        if flags.get(EVERYONE):
            return set(self.live)
        return {
            agent
            for agent, flag in flags.items()
            if agent in self._rows and flag is not None and _scalar(flag, f"The {what} of {agent}")
        }

    def _refuse_revival(self, not_ended: set[Any], terminations: Mapping[Any, Any]) -> None:
        if self.live and not_ended.isdisjoint(self.live):
            return  # The episode is over.
        for agent in self._finished & not_ended & terminations.keys():
            raise InputError(
                f"{agent} had ended and stayed in env.agents, and now has not ended. Take it out "
                "of env.agents when it ends, and put it back if it returns"
            )


def _dicts(result: Any, method: str, names: tuple[str, ...]) -> list[Mapping[Any, Any]]:
    """The parts that a method returned, each a dict by agent."""
    if not isinstance(result, tuple | list) or len(result) != len(names):
        found = len(result) if isinstance(result, tuple | list) else f"a {type(result).__name__}"
        raise InputError(
            f"{method}() must return {len(names)} values ({', '.join(names)}), not {found}"
        )
    parts: list[Any] = [*result[:-1], {} if result[-1] is None else result[-1]]
    for name, part in zip(names, parts, strict=True):
        if not isinstance(part, (dict, Mapping)):  # The first is much quicker to check.
            raise InputError(f"The {name} must be a dict by agent, not {reprlib.repr(part)}")
    return parts


def _observation_of(agent: Any, observations: Mapping[Any, Any]) -> Any:
    if agent not in observations:
        raise InputError(f"{agent} got no observation, although it has not terminated")
    return observations[agent]


def _scalar(given: Any, what: str) -> float:
    if isinstance(given, (float, int, np.number, np.bool_)):
        return float(given)
    value = np.asarray(given, dtype=object)
    if value.size != 1 or not isinstance(value.item(), float | int | np.number | np.bool_):
        raise InputError(f"{what} must be one number, not {reprlib.repr(given)}")
    return float(value.item())
