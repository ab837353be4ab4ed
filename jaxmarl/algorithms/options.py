"""The `algo` section of a config. Light to import, so that a bad config is refused quickly."""

import dataclasses
import math
from typing import Annotated, ClassVar, Literal, NamedTuple

from ..envs import AgentGroup, Spec
from ..envs.options import NonNegative, OptionError, Options, Positive, Range, Share

MAX_STEPS = 10**15
Steps = Annotated[int, Range(1, MAX_STEPS)]
Width = Annotated[int, Range(1, 65_536)]
MAX_LAYERS = 32
ADVERSARY = "adversary"


class Picture(NamedTuple):
    """An observation, read as [before, height, width, after]. Both ends hold channels."""

    before: int
    height: int
    width: int
    after: int

    @classmethod
    def of(cls, group: AgentGroup, spec: Spec) -> "Picture | None":
        """None unless it is an image. Channels come first only if that axis is clearly theirs."""
        shape = group.obs_shape[spec.frames > 1 :]
        if len(shape) == 2 and group.obs_scale != 1:  # grey pixels
            return cls(spec.frames, *shape, 1)
        if len(shape) not in (3, 4):
            return None
        *stacks, first, middle, last = shape
        before = spec.frames * math.prod(stacks)
        return (
            cls(before * first, middle, last, 1)
            if first < last and first != middle
            else cls(before, first, middle, last)
        )

    @property
    def side(self) -> int:
        return min(self.height, self.width)


class Convolution(NamedTuple):
    filters: int
    size: int  # a multiple of the stride
    stride: int


CONVOLUTIONS = {  # by name: the shortest side that they need, and the layers
    "nature": (36, (Convolution(32, 8, 4), Convolution(64, 4, 2), Convolution(64, 3, 1))),
    "small": (3, (Convolution(16, 3, 1),)),
    "flat": (0, ()),
}


@dataclasses.dataclass(frozen=True)
class LearnerOptions(Options):
    """What all algorithms have. Fields in `traced` are rates: they fix no shape."""

    hidden: tuple[Width, ...] = (64, 64)
    convolutions: Literal["auto", "nature", "small", "flat"] = "auto"
    layer_norm: bool = False
    share_parameters: bool = False
    batch_size: Annotated[int, Range(1, 2**24)] = 256
    n_step: Annotated[int, Range(1, 1000)] = 1
    update_every: Annotated[float, Range(0.01, 1_000_000)] = 100.0
    warmup_steps: Annotated[int, Range(0, MAX_STEPS)] = 5_000
    gamma: Share = 0.95
    reward_scale: Positive = 1.0
    tau: Annotated[float, Range(0, 1, above=True)] = 0.01
    lr: Positive = 1e-3
    lr_decay_steps: Steps | None = None
    lr_final_share: Share = 0.05
    max_grad_norm: Positive | None = 0.5

    name: ClassVar[str]
    traced: ClassVar[tuple[str, ...]] = (
        *("gamma", "reward_scale", "tau", "max_grad_norm"),
        *("lr", "lr_decay_steps", "lr_final_share"),
    )
    # What two learners must agree on, for the weights of one to fit the other.
    structural: ClassVar[tuple[str, ...]] = (
        *("name", "hidden", "convolutions", "layer_norm", "share_parameters"),
        *("good_policy", "adv_policy", "team_critic", "twin_critics", "dueling", "mixer"),
        "mixer_weights",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= len(self.hidden) <= MAX_LAYERS:
            raise OptionError(f"hidden must list 1 to {MAX_LAYERS} layer widths")
        decays = self.lr_decay_steps is not None
        self.refuse_unless(decays, "lr_final_share", "without lr_decay_steps")

    def check(self, spec: Spec) -> None:
        """Refuses what cannot apply to this world."""
        sides = [one.side for group in spec.groups if (one := Picture.of(group, spec))]
        self.refuse_unless(bool(sides), "convolutions", "without image observations")
        least = CONVOLUTIONS.get(self.convolutions, (0,))[0]
        if min(sides, default=0) < least:
            raise OptionError(f"convolutions {self.convolutions} need images of {least}x{least}")

    def convolutions_for(self, picture: Picture | None) -> tuple[Convolution, ...]:
        if picture is None:
            return ()
        if self.convolutions != "auto":
            return CONVOLUTIONS[self.convolutions][1]
        return next(layers for least, layers in CONVOLUTIONS.values() if picture.side >= least)

    @property
    def heads(self) -> int:
        return 1


@dataclasses.dataclass(frozen=True)
class MADDPGOptions(LearnerOptions):
    good_policy: Literal["maddpg", "ddpg"] = "maddpg"
    adv_policy: Literal["maddpg", "ddpg"] = "maddpg"
    team_critic: bool = False
    hard_actions: bool = False
    twin_critics: bool = False
    actor_every: Annotated[int, Range(1, 1000)] = 1
    critic_lr: Positive | None = None
    noise: NonNegative | None = None
    target_noise: NonNegative | None = None
    logit_penalty: NonNegative = 1e-3
    ensemble: Annotated[int, Range(1, 256)] = 1

    name = "maddpg"
    traced = (*LearnerOptions.traced, "critic_lr", "noise", "target_noise", "logit_penalty")

    @property
    def heads(self) -> int:
        return self.ensemble

    def is_local(self, team: str) -> bool:
        """Whether this team's critics see only their own agent."""
        return (self.adv_policy if team == ADVERSARY else self.good_policy) == "ddpg"

    def check(self, spec: Spec) -> None:
        super().check(spec)
        teams = set(spec.teams)
        self.refuse_unless(ADVERSARY in teams, "adv_policy", "in a world without adversaries")
        self.refuse_unless(teams != {ADVERSARY}, "good_policy", "in a world of adversaries alone")
        self.refuse_unless(not spec.continuous, "hard_actions", "with continuous actions")
        central = not all(map(self.is_local, teams))
        self.refuse_unless(central, "team_critic", "when every team uses ddpg")


@dataclasses.dataclass(frozen=True)
class DQNOptions(LearnerOptions):
    double: bool = True
    dueling: bool = False
    loss: Literal["squared", "huber"] = "squared"
    mixer: Literal["vdn", "qmix"] | None = None
    mixer_weights: Literal["normalised", "absolute"] = "normalised"
    target_every: Annotated[int, Range(1, 10_000_000)] | None = None
    epsilon_start: Share = 1.0
    epsilon_end: Share = 0.05
    epsilon_steps: Steps = 200_000

    name = "dqn"
    traced = (*LearnerOptions.traced, "epsilon_start", "epsilon_end", "epsilon_steps")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_unless(self.target_every is None, "tau", "when target_every copies the target")
        self.refuse_unless(self.mixer == "qmix", "mixer_weights", "unless the mixer is qmix")

    def check(self, spec: Spec) -> None:
        super().check(spec)
        if spec.continuous:
            raise OptionError("name cannot be dqn with continuous actions. Use maddpg.")
        if self.mixer is not None and len(spec.teams) > 1:
            raise OptionError(f"mixer needs one cooperating team, not {' and '.join(spec.teams)}")


ALGORITHMS: dict[str, type[LearnerOptions]] = {"maddpg": MADDPGOptions, "dqn": DQNOptions}
