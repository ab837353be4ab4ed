"""`jaxmarl.make_train`: a whole training as one pure function, for the caller to jit and vmap."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..algorithms.checks import check_by_tracing
from ..algorithms.registry import rates_of
from ..algorithms.types import Rates
from ..config.schema import Config
from ..config.study import Study, load_config
from ..envs import Environment, InputError
from ..envs.options import suggest
from ..loop.acting import Actor
from ..loop.drivers import driver_for
from ..loop.evaluation import Evaluator, TrainingEvaluator, episodes_for, trained_player
from ..loop.jax_arena import play
from ..loop.lanes import Lanes
from ..loop.loop import Given, TrainState
from ..loop.totals import Totals, zeroed
from ..networks.groups import Params

MAX_EVALUATIONS = 1_000_000


class Output(NamedTuple):
    params: Params  # the actors' last weights
    metrics: dict[str, jax.Array]  # each [evaluations]: `step`, `train/...` and `eval/...`


def make_train(config: Any) -> Callable[..., Output]:
    """Makes a whole training run into a pure function, which you can `jit` and `vmap`.

    The function writes no files, prints nothing and changes no global settings.

    Args:
        config: Anything that `load_config` accepts. It must name a JAX world, and may not use
            `num_seeds`, `sweep`, `shards`, `stages`, `stop_return`, `warm_start` or `record`.

    Returns:
        The function `train(key, rates=None)`. The key `jax.random.key(n)` gives the same run as
            `seed=n`. `rates` gives new values, which may be traced, to options that can be swept,
            as in `{"lr": 1e-3}`. The function's result holds the actors' final weights in
            `params`, and a dict of arrays of shape `[evaluations]` in `metrics`.
    """
    if isinstance(loaded := load_config(config), Study):
        raise InputError("make_train takes no sweep. Call it for each config, and vmap over rates.")
    settings: Config = loaded.fitted()
    _refuse_what_needs_the_host(settings)
    env: Any = settings.env
    loop, algorithm, held_out = settings.loop(), settings.algo, env.held_out(1)
    ends = _evaluated_iterations(settings)

    def train(key: jax.Array, rates: Rates | None = None) -> Output:
        own = _checked_rates(settings, rates or {})
        lanes = settings.lanes()
        given = {name: value[None] for name, value in own.items()}
        lanes = Lanes(lanes.number, _seed_of(key)[None], {**lanes.rates, **given})

        def actor_params(state: TrainState) -> Params:
            learner = jax.tree.map(lambda x: x[0], state.learner)
            return algorithm.build(env.learner_spec, own).actor_params(learner)

        def train_and_evaluate(state: TrainState, iterations: jax.Array) -> tuple[TrainState, Any]:
            state, _ = loop.chunk(state, env, lanes, iterations)
            actor = Actor(algorithm, env.learner_spec, actor_params(state), own)
            trained = [totals.traced_means() for totals in state.totals.values()]
            metrics = {f"train/{name}": x for means in trained for name, x in means.items()}
            scores = _evaluate(held_out, actor, settings).traced_means()
            metrics |= {f"eval/{name}": x for name, x in scores.items()}
            return state._replace(totals=zeroed(state.totals)), metrics

        lengths = jnp.asarray(np.diff(ends, prepend=0), jnp.int32)
        state, metrics = jax.lax.scan(train_and_evaluate, loop.init(Given(), env, lanes), lengths)
        steps = ends * settings.num_envs
        steps = steps.astype(np.int32 if steps[-1] < 2**31 else np.float32)
        return Output(actor_params(state), {"step": jnp.asarray(steps), **metrics})

    return train


def _refuse_what_needs_the_host(config: Config) -> None:
    vmap, runner = "Map the function over keys and rates with jax.vmap.", "Use jaxmarl.train."
    refused = {
        "a simulator outside JAX": (driver_for(config.env).on_host, runner),
        "num_seeds": (config.num_seeds > 1, vmap),
        "sweep": (config.sweep, vmap),
        "shards": ((config.shards or 1) > 1, runner),
        "stages": (config.stages, runner),
        "stop_return": (config.stop_return is not None, runner),
        "warm_start": (config.warm_start.model or config.warm_start.replay, runner),
        "record": (config.record.tensorboard or config.record.mlflow, runner),
    }
    for what, (asked, remedy) in refused.items():
        if asked:
            raise InputError(f"make_train does not take {what}. {remedy}")


def _evaluated_iterations(config: Config) -> np.ndarray:
    """Gives the iterations after which the runner would evaluate."""
    every = max(config.eval_every, config.num_envs)
    if config.total_steps // every > MAX_EVALUATIONS:
        raise InputError(f"eval_every must give at most {MAX_EVALUATIONS:,} evaluations")
    steps = np.append(np.arange(every, config.total_steps, every), config.total_steps)
    return np.unique(-(-steps // config.num_envs))


def _seed_of(key: jax.Array) -> jax.Array:
    try:
        words = jax.random.key_data(key)
    except TypeError:
        words = None
    if words is None or words.ndim != 1:
        raise InputError(
            "train takes one key, as from jax.random.key(0). For several, use jax.vmap."
        )
    return words[0] ^ words[-1]


def _checked_rates(config: Config, rates: Rates) -> dict[str, jax.Array]:
    known = rates_of(type(config.algo))
    for name, value in rates.items():
        if name not in known:
            raise InputError(f"{name} is not a rate. {suggest(name, known)}")
        if jnp.shape(value) != ():
            raise InputError(f"The rate {name} must be one number. For several, use jax.vmap.")
        if not isinstance(value, jax.core.Tracer):
            config.algo.replace(**{name: np.asarray(value)})  # which checks its range
    if config.algo.own_code and rates:
        check_by_tracing(config.algo, config.env.learner_spec, config.num_envs, rates)
    return {name: jnp.asarray(value, jnp.float32) for name, value in rates.items()}


def _evaluate(env: Environment, actor: Actor, config: Config) -> Totals:
    """Sums up the episodes that the runner's evaluation plays."""
    episodes = episodes_for(env, config.eval_episodes)
    player = trained_player(env, actor)
    numbers = Evaluator(env, episodes, TrainingEvaluator.SEED, lambda _: player).numbers
    figures = jax.lax.map(lambda block: play(env, player, TrainingEvaluator.SEED, block), numbers)
    return Totals.of(figures, numbers < episodes)
