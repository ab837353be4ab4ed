"""Atari games from ale-py, with the preprocessing of Mnih et al. 2015."""

import dataclasses
import re
from typing import Annotated, Any, ClassVar

import numpy as np

from ..options import InputError, Range, Share, suggest
from ..user_code import require
from .world import HostWorld


@dataclasses.dataclass(frozen=True)
class Atari(HostWorld):
    max_cycles: Annotated[int, Range(1, 10**9)] = 27_000  # 30 minutes of play
    frame_stack: Annotated[int, Range(1, 64)] = 4
    game: str = "pong"
    sticky_actions: Share = 0.0
    noop_max: Annotated[int, Range(0, 1000)] = 30
    clip_rewards: bool = True
    # The share of actions that are replaced by a random one. Evaluation takes `eval_epsilon`,
    # without which a policy that never serves the ball would wait out the time limit.
    epsilon: Share = 0.0
    eval_epsilon: Share = 0.01

    episode_options: ClassVar[frozenset[str]] = frozenset(
        {"max_cycles", "noop_max", "eval_epsilon"}
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        title = re.sub(r"^ALE/|(NoFrameskip)?-v\d$", "", self.game.strip())
        snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", title).lower()
        object.__setattr__(self, "game", snake_case)

    def unshaped(self) -> "Atari":
        return self.replace(clip_rewards=False, epsilon=self.eval_epsilon)

    def open(self, **render: str) -> Any:
        wrappers = require("gymnasium.wrappers", "atari")
        ale, roms, _ = (require(name, "atari") for name in ("ale_py", "ale_py.roms", "cv2"))
        if self.game not in (games := roms.get_all_rom_ids()):
            raise InputError(f"env.game cannot be {self.game!r}. {suggest(self.game, games)}")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
        if not ale.ALEInterface.isSupportedROM(roms.get_rom_path(self.game)):  # ALE would exit.
            raise InputError(f"env.game cannot be {self.game!r}: it has no one-player mode")
        env = require("ale_py.env", "atari").AtariEnv(
            self.game,
            obs_type="grayscale",
            frameskip=1,
            repeat_action_probability=self.sticky_actions,
            **render,
        )
        can_wait = env.get_action_meanings()[0] == "NOOP"
        env = wrappers.AtariPreprocessing(env, noop_max=self.noop_max * can_wait)
        if self.epsilon:
            env = wrappers.TransformAction(env, _trembling(env, self.epsilon), None)
        return wrappers.TransformReward(env, np.sign) if self.clip_rewards else env


def _trembling(env: Any, epsilon: float) -> Any:
    def change(action: int) -> int:
        rng = env.unwrapped.np_random
        return int(rng.integers(env.action_space.n)) if rng.random() < epsilon else action

    return change
