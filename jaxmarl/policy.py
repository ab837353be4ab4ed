"""A trained policy, loaded from a run folder."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from . import checkpoints, fit
from .checkpoints import Checkpoint
from .config import make_env
from .envs import InputError, Observation, Spec, World
from .envs.dicts import Translator, mask_of
from .envs.options import convert
from .history import History
from .players import Actor
from .saved_run import require_code_outside, saved_algorithm, spec_from_notes
from .stored_arrays import blank
from .trees import reconciled


class Policy:
    """Acts without exploration, as evaluation does."""

    def __init__(self, config: dict[str, Any], spec: Spec, params: Any, origin: "Origin") -> None:
        self.config, self.spec, self.params, self.origin = config, spec, params, origin
        self.actor = Actor(jax.device_put(params), saved_algorithm(config, spec))
        self._compiled_act, self._translator = jax.jit(self.act), Translator(spec)

    def act(self, obs: Observation) -> jax.Array:
        """Actions for one environment's observation, or for any batch of them. Jittable."""
        if obs.choices is None:
            return self._act_flat(obs)
        alone = Observation(obs.agents, obs.offered, obs.active)  # Each agent is a batch entry.
        axis = obs.active.ndim
        return obs.action_of(
            self._act_flat(jax.tree.map(lambda x: jnp.expand_dims(x, axis), alone))[..., 0]
        )

    def _act_flat(self, obs: Observation) -> jax.Array:
        leading = obs.active.shape[:-1]
        batch = jax.tree.map(lambda leaf: jnp.reshape(leaf, (-1, *leaf.shape[len(leading) :])), obs)
        actions = self.actor(batch)
        return actions.reshape(*leading, *actions.shape[1:])

    def flatland_actions(self, rail_env: Any) -> dict[int, Any]:
        """The action dict for the next step of a live flatland-rl 4.3.0 `RailEnv`."""
        return self._dispatcher(rail_env)

    @functools.cached_property
    def _dispatcher(self) -> Any:
        from .envs.rail.live import Dispatcher

        options = dict(self.config["env"])
        if options.pop("name") != "rail":
            raise InputError(f"The policy of {self.origin.folder} was not trained on the rail")
        return Dispatcher(options, self.act)

    def __call__(self, observations: Mapping[Any, Any], infos: Any = None) -> dict[Any, Any]:
        """PettingZoo's dicts: an action for each agent that has an observation.

        `infos` are needed where they hold the action masks.
        """
        if self.config["env"]["name"] == "rail":
            raise InputError("A rail policy is used through act() or flatland_actions()")
        if not isinstance(observations, Mapping):
            raise InputError(
                f"A policy is called with a dict by agent name, such as {self.spec.names[0]}. "
                "For the arrays of a JAX world, use act()."
            )
        if self.spec.masked and any(
            mask_of(one, observations, infos) is None for one in observations
        ):
            raise InputError("This policy needs action masks. Call policy(observations, infos).")
        actions = np.array(self._compiled_act(self._translator.observation(observations, infos)))
        return self._translator.own_actions(actions, observations)

    def make_env(self, **options: Any) -> Any:
        """The world that it was trained in, with some options changed."""
        require_code_outside(self.config, self.origin.folder, [f"env.{key}" for key in options])
        env = make_env(reconciled("env", self.config["env"], options))
        self.require_fit(env)
        return env

    def require_fit(self, env: World) -> None:
        if env.learner_spec != self.spec:
            raise InputError(
                f"The policy of {self.origin.folder} does not fit this world. It was trained on "
                f"{fit.describe(self.spec)}, but the world has {fit.describe(env.learner_spec)}."
            )


@dataclasses.dataclass(frozen=True)
class Origin:
    folder: Path
    run: int
    step: int


def load_policy(
    path: str | os.PathLike[str], checkpoint: str | int = "best", run: int | None = None
) -> Policy:
    """Imports and runs nothing from the folder.

    `checkpoint` is "best", "latest" or a step. `run` picks one of several seeds or sweep points,
    by default the best.
    """
    found = checkpoints.under(Path(path).expanduser())
    folder = found[0].path.parents[1]
    step = None if checkpoint in ("best", "latest") else _step(checkpoint)
    exact = [one for one in found if one.step == step]

    def read(saved: Checkpoint) -> Policy:
        notes = saved.notes()
        history = History.from_notes(notes["history"])
        number = history.best_run if run is None else run
        if number not in range(len(history.runs)):
            raise InputError(f"{folder} has runs 0 to {len(history.runs) - 1}, not {run}")
        standing = history.runs[number]
        if step is not None and not exact and step != standing.best_step:
            steps = ", ".join(str(one.step) for one in reversed(found))
            raise InputError(f"{folder} has no checkpoint at step {step}. It has {steps}.")
        use_best = checkpoint != "latest" and not exact and standing.best_step is not None
        if not use_best and standing.diverged_at is not None:
            raise InputError(f"Run {number} of {folder} turned NaN by step {standing.diverged_at}")

        spec = spec_from_notes(notes["spec"])
        algorithm = saved_algorithm(notes["stage_config"], spec)
        one = jax.eval_shape(lambda: algorithm.policy(algorithm.init(jax.random.key(0))))
        params = saved.load("best" if use_best else "policy", blank(one, len(history.runs)))
        origin = Origin(folder, number, (use_best and standing.best_step) or saved.step)
        return Policy(
            notes["stage_config"], spec, jax.tree.map(lambda x: x[number], params), origin
        )

    return checkpoints.first_intact(exact or found, read)


def _step(checkpoint: str | int) -> int:
    try:
        return convert(checkpoint, int, "checkpoint")
    except InputError:
        raise InputError(f"checkpoint must be best, latest or a step, not {checkpoint!r}") from None
