"""The `algo` section of a config. Light to import, so that a bad config is refused quickly."""

import dataclasses
from typing import Annotated, ClassVar, Literal

from ..envs import Spec
from ..envs.options import NonNegative, OptionError, Options, Positive, Range, Share

MAX_STEPS = 10**15
Steps = Annotated[int, Range(1, MAX_STEPS)]
Width = Annotated[int, Range(1, 65_536)]
MAX_LAYERS = 32
ADVERSARY = "adversary"


@dataclasses.dataclass(frozen=True)
class LearnerOptions(Options):
    """What all algorithms have. Fields in `traced` are rates: they fix no shape."""

    hidden: tuple[Width, ...] = (64, 64)
    layer_norm: bool = False
    share_parameters: bool = False
    batch_size: Annotated[int, Range(1, 2**24)] = 256
    n_step: Annotated[int, Range(1, 1000)] = 1
    update_every: Annotated[float, Range(0.01, 1_000_000)] = 100.0
    warmup_steps: Annotated[int, Range(0, MAX_STEPS)] = 5_000
    gamma: Share = 0.95
    tau: Annotated[float, Range(0, 1, above=True)] = 0.01
    lr: Positive = 1e-3
    lr_decay_steps: Steps | None = None
    lr_final_share: Share = 0.05
    max_grad_norm: Positive | None = 0.5

    name: ClassVar[str]
    traced: ClassVar[tuple[str, ...]] = (
        *("gamma", "tau", "max_grad_norm"),
        *("lr", "lr_decay_steps", "lr_final_share"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= len(self.hidden) <= MAX_LAYERS:
            raise OptionError(f"hidden must list 1 to {MAX_LAYERS} layer widths")
        decays = self.lr_decay_steps is not None
        self.refuse_unless(decays, "lr_final_share", "without lr_decay_steps")

    def check(self, spec: Spec) -> None:
        """Refuses what cannot apply to this world."""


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

    name = "maddpg"
    traced = (*LearnerOptions.traced, "critic_lr", "noise", "target_noise", "logit_penalty")

    def is_local(self, team: str) -> bool:
        """Whether this team's critics see only their own agent."""
        return (self.adv_policy if team == ADVERSARY else self.good_policy) == "ddpg"

    def check(self, spec: Spec) -> None:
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
    target_every: Annotated[int, Range(1, 10_000_000)] | None = None
    epsilon_start: Share = 1.0
    epsilon_end: Share = 0.05
    epsilon_steps: Steps = 200_000

    name = "dqn"
    traced = (*LearnerOptions.traced, "epsilon_start", "epsilon_end", "epsilon_steps")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_unless(self.target_every is None, "tau", "when target_every copies the target")

    def check(self, spec: Spec) -> None:
        if spec.continuous:
            raise OptionError("name cannot be dqn with continuous actions. Use maddpg.")
        if self.mixer is not None and len(spec.teams) > 1:
            raise OptionError(f"mixer needs one cooperating team, not {' and '.join(spec.teams)}")


ALGORITHMS: dict[str, type[LearnerOptions]] = {"maddpg": MADDPGOptions, "dqn": DQNOptions}
