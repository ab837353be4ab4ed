"""What is asked of the place where players play: a JAX world, or simulators on the host."""

import abc
from typing import Any, ClassVar, NamedTuple

import chex
import jax
import numpy as np
from PIL.Image import Image

from ..envs import Observation, World
from .players import PlayerOf

MAX_FRAMES = 500  # A longer episode is thinned evenly.


class Row(NamedTuple):
    """An observation, with the reward and the end that came with it. Each array is [envs, ...]."""

    obs: Observation
    reward: chex.Array
    done: chex.Array
    truncated: chex.Array


class Recording(NamedTuple):
    """Each array is [steps, envs, ...]."""

    rows: Row
    actions: np.ndarray
    frames: np.ndarray | None


class Arena(abc.ABC):
    """Plays one world's episodes, which the seed and their number decide."""

    default_episodes: ClassVar[int]

    def __init__(self, world: World, player_of: PlayerOf, seed: int, workers: int = 0) -> None:
        self.world, self.player_of, self.seed, self.workers = world, player_of, seed, workers

    @abc.abstractmethod
    def most_episodes(self, players: int) -> int:
        """Gives how many episodes `play` should be given at once."""

    @abc.abstractmethod
    def play(self, params: Any, numbers: np.ndarray) -> dict[str, chex.Array]:
        """Gives the figures [players, episodes], for parameters whose arrays are [players, ...]."""

    @abc.abstractmethod
    def record(self, steps: int, num_envs: int, frames: bool) -> Recording:
        """Plays for so many steps with the player of no parameters, and resets where it must."""

    @abc.abstractmethod
    def draw(self, last: int | None) -> tuple[list[Image], int]:
        """Gives pictures of that player's episode up to step `last`, and their last step."""

    def compile(self, params: Any, numbers: np.ndarray) -> jax.stages.Compiled | None:
        """Compiles `play` for these shapes alone, if it is one program."""
        return None

    def close(self) -> None:  # noqa: B027
        """Ends whatever it has started."""


class EvenSample:
    """Steps of an episode whose length is not known ahead. When full, it drops every other one."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self._stride = 1

    def wants(self, time: int) -> bool:
        return time % self._stride == 0

    def add(self, item: Any) -> None:
        if len(self.items) == MAX_FRAMES:
            self.items, self._stride = self.items[::2], 2 * self._stride
        self.items.append(item)
