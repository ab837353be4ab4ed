"""One simulator, speaking in the padded arrays of the JAX worlds."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..base import Observation, StepOutput
from ..dicts import Translator
from ..options import InputError, SimulatorError
from .adapters import FrameStack, as_parallel, last_observation
from .spaces import spec_of, stacked

if TYPE_CHECKING:
    from .world import HostWorld


class Summary(NamedTuple):
    """All that the trainer knows of a simulator's state."""

    present: Any  # [agents] bool: who has taken part in this episode
    metrics: Any  # [reported], once the episode has ended


class Step(NamedTuple):
    out: StepOutput  # An agent that a time limit has just ended is still active in its `obs`.
    summary: Summary
    following: Observation  # what the next actions answer
    restarts: Any  # [] bool: `following` is not `out.obs`


class Simulator:
    def __init__(self, world: "HostWorld", render: bool = False) -> None:
        self.world = world
        self.env = as_parallel(world.open(**{"render_mode": "rgb_array"} if render else {}))
        try:
            single = spec_of(self.env)
            self.spec = stacked(single, world.frame_stack)
        except InputError:
            self.close()
            raise
        self._translator, self._stack = Translator(single), FrameStack(world.frame_stack)
        self._rows = {agent: row for row, agent in enumerate(self.env.possible_agents)}
        self._no_metrics = np.zeros(len(world.reported), np.float32)

    def reset(self, seed: int) -> Observation:
        observations, infos = self.env.reset(seed=int(seed))
        self._live, self._time = list(self.env.agents), 0
        self.masks_in_info = any("action_mask" in infos.get(agent, ()) for agent in self._live)
        obs = self._observe({agent: observations[agent] for agent in self._live}, infos)
        self._present = np.array(obs.active)
        return obs._replace(agents=self._stack.begin(obs.agents))

    def step(self, actions: np.ndarray, seed: int | None = None) -> Step:
        """With a `seed`, an episode that ends is followed by a new one."""
        own = self._translator.own_actions(actions, self._live)
        observations, rewards, terminations, truncations, infos = self.env.step(own)
        self._time += 1
        reward, goes_on = np.zeros(len(self._rows), np.float32), np.zeros(len(self._rows), bool)
        seen, ended = {}, set()
        for agent in self._live:
            row = self._rows[agent]
            reward[row] = np.asarray(rewards.get(agent, 0)).item()
            goes_on[row] = not terminations.get(agent)
            if terminations.get(agent) or truncations.get(agent) or agent not in observations:
                ended.add(agent)
            if agent in observations:
                info = infos.get(agent) if agent in ended else None
                seen[agent] = last_observation(observations[agent], info)
            else:
                goes_on[row] = False
        if not np.isfinite(reward).all():
            self._refuse("reward", ~np.isfinite(reward))
        listed = set(self.env.agents)
        ended |= {agent for agent in self._live if agent not in listed}
        # If all have ended and yet are listed, the library has already begun another episode.
        if len(ended) < len(self._live) or not ended & listed:
            seen |= {one: observations[one] for one in self.env.agents if one not in self._live}
        self._live = [agent for agent in seen if agent not in ended]
        if self._time >= self.world.max_cycles:
            self._live = []

        obs, live = self._observe(seen, infos), np.zeros_like(goes_on)
        live[[self._rows[agent] for agent in self._live]] = True
        goes_on |= live
        self._present = self._present | live
        obs = obs._replace(agents=self._stack.add(obs.agents), active=goes_on)
        out = StepOutput._make((obs, reward, ~goes_on, np.bool_(goes_on.any() and not self._live)))
        summary = Summary(self._present, self._no_metrics if self._live else self._metrics(infos))
        if not self._live and seed is not None:
            return Step(out, summary, self.reset(seed), np.True_)
        return Step(out, summary, obs._replace(active=live), (live != goes_on).any())

    def render(self) -> np.ndarray:
        """[height, width, 3] uint8."""
        frame = np.asarray(self.env.render())
        if frame.ndim != 3:
            raise InputError("This simulator draws no frames: it needs render_mode='rgb_array'")
        return np.array(frame * 255 if frame.dtype.kind == "f" else frame, np.uint8)[..., :3]

    def close(self) -> None:
        self.env.close()

    def _observe(self, observations: dict[Any, Any], infos: Any) -> Any:
        obs: Any = self._translator.observation(observations, infos)
        if obs.agents.dtype.kind == "f" and not np.isfinite(obs.agents).all():
            self._refuse(
                "observation", ~np.isfinite(obs.agents.reshape(len(obs.agents), -1)).all(1)
            )
        return obs

    def _metrics(self, infos: dict[Any, Any]) -> np.ndarray:
        means = [np.mean([info[key] for info in infos.values()]) for key in self.world.reported]
        return np.array(means, np.float32)

    def _refuse(self, what: str, agents: np.ndarray) -> None:
        raise SimulatorError(
            f"The simulator gave {self.spec.names[agents.argmax()]} a NaN or infinite {what}, "
            f"at step {self._time} of an episode."
        )
