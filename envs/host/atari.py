"""Atari games from ale-py, with the preprocessing of Mnih et al. 2015."""

import dataclasses
import re
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from ..options import InputError, OptionError, Range, Share, suggest
from ..user_code import require
from .world import HostWorld

# What an id may set beside its game and sticky actions, with the values that we can play by.
# A frame skip of 1 is meant for a preprocessing that skips four frames, as ours does.
RULES: dict[str, tuple[Any, ...]] = {
    "frameskip": (1, 4),
    "full_action_space": (False,),
    "max_num_frames_per_episode": (108_000,),
}
ALE_STICKY_ACTIONS = 0.25  # for an id that does not say


@dataclasses.dataclass(frozen=True)
class Atari(HostWorld):
    max_cycles: Annotated[int, Range(1, 10**9)] = 27_000  # 30 minutes of play
    frame_stack: Annotated[int, Range(1, 64)] = 4
    game: str = "pong"
    sticky_actions: Share | None = None  # None becomes the id's own, or 0 for a plain name.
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
        name = self.game.strip()
        game, sticky_actions = _read_id(name) if _is_id(name) else (_rom_name(name), 0.0)
        object.__setattr__(self, "game", game)
        if self.sticky_actions is None:
            object.__setattr__(self, "sticky_actions", sticky_actions)

    @classmethod
    def merged(cls, saved: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        """An id brings its own sticky actions, unless the changes set them too."""
        if _is_id(str(changes.get("game", ""))):
            saved = {key: x for key, x in saved.items() if key != "sticky_actions"}
        return super().merged(saved, changes)

    def replace(self, **changes: Any) -> Self:
        return self.from_mapping(self.merged(self.to_mapping(), changes))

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


def _is_id(name: str) -> bool:
    return bool(re.search(r"/|-v\d+$", name.strip()))


def _rom_name(name: str) -> str:
    """ALE's spelling of a plain name such as UpNDown. An unknown one is left for `open`."""
    if re.fullmatch(r"[a-z0-9_]+", name):
        return name
    roms = require("ale_py.roms", "atari").get_all_rom_ids()
    by_letters = {rom.replace("_", ""): rom for rom in roms}
    return by_letters.get(re.sub(r"[-_ ]", "", name).lower(), name)


def _read_id(name: str) -> tuple[str, float]:
    """The game and the sticky actions that a Gymnasium id stands for."""
    gymnasium = require("gymnasium", "atari")
    require("ale_py", "atari")  # which registers its games
    ids = [key for key, spec in gymnasium.registry.items() if "AtariEnv" in str(spec.entry_point)]
    key = name.removeprefix("ale_py:")
    if f"{key}-v5" in ids:
        key = f"{key}-v5"
    if key not in ids:
        raise OptionError(f"game cannot be {name!r}, which is no Atari id. {suggest(key, ids)}")
    arguments = gymnasium.spec(key).kwargs
    if cause := _foreign_rule(arguments):
        specs = [gymnasium.spec(other) for other in ids]
        raise OptionError(f"game cannot be {name!r}: {cause}. Use {_nearest(arguments, specs)}.")
    return arguments["game"], _sticky_actions(arguments)


def _sticky_actions(arguments: dict[str, Any]) -> float:
    return float(arguments.get("repeat_action_probability", ALE_STICKY_ACTIONS))


def _foreign_rule(arguments: dict[str, Any]) -> str | None:
    """Why we cannot play by an id's arguments, or None if we can."""
    if isinstance(arguments.get("frameskip"), tuple):
        return "it skips a random number of frames, and this world always skips 4"
    for key, value in arguments.items():
        if key not in ("game", "repeat_action_probability") and value not in RULES.get(key, ()):
            return f"it sets {key}={value!r}, which this world cannot"
    return None


def _nearest(arguments: dict[str, Any], specs: list[Any]) -> str:
    """An id of the same game that works, with the same sticky actions if there is one."""
    game = arguments.get("game")
    working = [x for x in specs if x.kwargs.get("game") == game and not _foreign_rule(x.kwargs)]
    alike = [x for x in working if _sticky_actions(x.kwargs) == _sticky_actions(arguments)]
    return (alike or working)[0].id if working else "an id such as ALE/Pong-v5"


def _trembling(env: Any, epsilon: float) -> Any:
    def change(action: int) -> int:
        rng = env.unwrapped.np_random
        return int(rng.integers(env.action_space.n)) if rng.random() < epsilon else action

    return change
