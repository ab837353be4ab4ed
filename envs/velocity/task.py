"""Targets and rewards for any body that reports its velocity, in one or two dimensions.

It is written once for NumPy and JAX: `xp` is whichever the arrays come from.
"""

import dataclasses
import functools
import math
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from ..options import NonNegative, Options, Range

MAX_CHANGES = 3
SPEED_CHANGE, HEADING_CHANGE = 0.5, math.pi / 8  # at most, either way
GRACE_STEPS = 60  # after the start and each change, in which Round2 does not charge for actions
DRAWS = (3, MAX_CHANGES)  # the shape of the uniform numbers that `targets` takes


class Targets(NamedTuple):
    """One episode's."""

    since: Any  # [changes + 1] the step from which each holds
    velocity: Any  # [changes + 1, dimensions]

    def at(self, time: Any) -> tuple[Any, Any]:
        """The target, and for how many steps it has held."""
        current = (time >= self.since).sum() - 1
        return self.velocity[current], time - self.since[current]


@dataclasses.dataclass(frozen=True)
class VelocityTask(Options):
    """The option names are those of PARL's entry."""

    reward_type: Literal["RunFastest", "FixedTargetSpeed", "Round2"] = "Round2"
    stage: Annotated[int, Range(0, MAX_CHANGES)] = 0  # the number of changes of target
    target_v: float = 1.25  # the first target
    change_every: Annotated[int, Range(1, 100_000)] = 300  # the mean of a Poisson distribution
    act_penalty_lowerbound: NonNegative = 0.0
    act_penalty_coeff: NonNegative = 5.0
    vel_penalty_coeff: NonNegative = 1.0
    discrete_data: bool = False
    discrete_bin: Annotated[int, Range(1, 1000)] = 10
    shaped: bool = True  # If false, the reward is the competition's score.

    episode_options: ClassVar[frozenset[str]] = frozenset(
        {"max_cycles", "stage", "target_v", "change_every", "discrete_data", "discrete_bin"}
    )

    shaping_options: ClassVar[frozenset[str]] = frozenset(
        {"reward_type", "act_penalty_lowerbound", "act_penalty_coeff", "vel_penalty_coeff"}
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        under = f"with reward_type {self.reward_type}"
        self.refuse_unless(self.reward_type == "Round2", "stage", under)
        for option in ("act_penalty_lowerbound", "act_penalty_coeff", "vel_penalty_coeff"):
            self.refuse_unless(self.reward_type != "RunFastest", option, under)
        for option in ("discrete_data", "change_every"):
            self.refuse_unless(self.stage > 0, option, "in stage 0")
        self.refuse_unless(self.discrete_data, "discrete_bin", "without discrete_data")

    @property
    def objective(self) -> str:
        """The score would prefer a runner who keeps to the target."""
        return "speed" if self.reward_type == "RunFastest" else "return"

    def unshaped(self) -> Self:
        """The competition's score and its distribution of targets."""
        return self.replace(shaped=False, discrete_data=False, discrete_bin=type(self).discrete_bin)

    def targets(self, draws: Any, dimensions: int) -> Targets:
        xp = draws.__array_namespace__()
        for_gaps, for_speeds, for_headings = draws[:, : self.stage]
        gaps = xp.searchsorted(xp.asarray(_poisson_cdf(self.change_every)), for_gaps)
        binned = self._binned_changes(for_speeds) if self.discrete_data else 2 * for_speeds - 1

        def running(start: float, changes: Any) -> Any:
            return start + xp.cumsum(xp.concatenate([xp.zeros(1, changes.dtype), changes]))

        speed = running(self.target_v, SPEED_CHANGE * binned)
        heading = running(0, HEADING_CHANGE * (2 * for_headings - 1) * (dimensions > 1))
        velocity = speed[:, None] * xp.stack([xp.cos(heading), xp.sin(heading)], -1)
        return Targets(running(0, xp.maximum(gaps, 1)), velocity[:, :dimensions])

    def _binned_changes(self, draws: Any) -> Any:
        """Changes within -1 to 1 whose sum falls into each bin of its range equally often.

        The sum is drawn first, and then each change from those that keep it within reach.
        """
        xp = draws.__array_namespace__()
        left, changes = self._binned_sum(draws[0]), []
        for later, draw in zip(range(self.stage - 1, 0, -1), draws[1:], strict=True):
            low, high = xp.maximum(left - later, -1), xp.minimum(left + later, 1)
            changes.append(low + draw * (high - low))
            left = left - changes[-1]
        return xp.stack([*changes, left])

    def _binned_sum(self, draw: Any) -> Any:
        """Picks a bin evenly. Within it, sums are as likely as they are without bins."""
        xp, (sums, shares) = draw.__array_namespace__(), _sum_cdf(self.stage, self.discrete_bin)
        return xp.interp(draw, xp.asarray(shares), xp.asarray(sums))

    def features(self, targets: Targets, time: Any, velocity: Any) -> Any:
        """What is added to the body's observation: the target, and how far off the body is."""
        target = targets.at(time)[0]
        return target.__array_namespace__().concatenate([target, target - velocity])

    def pay(self, targets: Targets, time: Any, velocity: Any, action: Any) -> tuple[Any, Any]:
        """The reward of the step from `time`, and its speed error. `action` is 0 when at rest."""
        xp, (target, held) = velocity.__array_namespace__(), targets.at(time)
        off, effort = ((velocity - target) ** 2).sum(), (action**2).sum()
        score, error = 10 - 0.001 * effort, xp.sqrt(off)
        if not self.shaped:
            return score - off, error
        if self.reward_type == "RunFastest":
            return velocity[0], error
        charge = self.act_penalty_coeff * xp.maximum(self.act_penalty_lowerbound, xp.sqrt(effort))
        if self.reward_type == "FixedTargetSpeed":
            return 36 - self.vel_penalty_coeff * off - charge, error
        return score - self.vel_penalty_coeff * off - charge * (held >= GRACE_STEPS), error


@functools.cache
def _sum_cdf(changes: int, bins: int, points: int = 16) -> tuple[np.ndarray, np.ndarray]:
    """Of the sum of uniform changes (Irwin-Hall), with every bin given the same mass."""
    edges = np.linspace(0, changes, bins * points + 1)
    terms = (math.comb(changes, k) * (-1) ** k * (edges - k).clip(0) ** changes for k in range(4))
    mass = np.diff(sum(terms)).reshape(bins, points)
    shares = (mass / mass.sum(1, keepdims=True)).cumsum() / bins
    return (2 * edges - changes).astype(np.float32), np.append(0, shares).astype(np.float32)


@functools.cache
def _poisson_cdf(mean: int) -> np.ndarray:
    counts = np.arange(int(mean + 10 * math.sqrt(mean) + 10))
    log_factorials = np.log(np.maximum(counts, 1)).cumsum()
    return np.exp(counts * math.log(mean) - mean - log_factorials).cumsum().astype(np.float32)
