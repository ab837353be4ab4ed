"""The code for GPUs and TPUs, run on the CPU, gives what the CPU's own code gives."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmarl
from jaxmarl import envs
from jaxmarl.experience.ring import UNLINKED
from jaxmarl.loop import decisions
from jaxmarl.loop.loop import Given
from jaxmarl.networks.encoders import CONVOLUTIONS, ConvEncoder, Picture
from jaxmarl.training.program import Program

from ..helpers import as_accelerator, first_lane, tiny

pytestmark = pytest.mark.slow


def on_both(function):
    with as_accelerator():
        theirs = jax.device_get(function())
    return jax.device_get(function()), theirs


def assert_agree(ours, theirs, tolerance=1e-4):
    def compare(one, other):
        np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance)

    jax.tree.map(compare, ours, theirs)


def after_chunks(config, *lengths):
    program = Program(config)
    program.compile()
    state = program.init()
    for length in lengths:
        state, _ = program.chunk(state, length)
    return state


@pytest.mark.parametrize(
    ("changes", "updates"),
    [
        pytest.param({"algo__update_every": 4}, 90 - 10, marks=pytest.mark.usage),
        ({"algo": {"name": "dqn", "hidden": 8, "update_every": 6, "warmup_steps": 40}}, 26 * 2),
        (
            {"algo": {"name": "mappo", "hidden": 8, "rollout_steps": 9, "epochs": 1}}
            | {"algo__minibatches": 2, "replay": {}},
            10 * 2,
        ),
    ],
)
def test_bursts_train_as_single_rounds_do(changes, updates):
    ours, theirs = on_both(lambda: after_chunks(tiny(**changes), 1, 31, 8, 9, 41))
    assert theirs.counters == (90, updates)
    assert_agree(ours, theirs)


def sorted_transitions(ring):
    """Gives a number for each, since their order in the replay follows the size of the blocks."""
    (rows,) = np.nonzero(ring.next != UNLINKED)
    seen = ring.obs.agents[:, 0]
    values = np.hstack([seen[rows], seen[ring.next[rows]], *(x[rows] for x in ring.outcome[:3])])
    return np.sort(values @ np.random.default_rng(0).normal(size=values.shape[1]))


def test_the_rail_stores_the_same_decisions_in_larger_blocks(monkeypatch):
    monkeypatch.setattr(decisions, "PLACES_ON_ACCELERATOR", 1)  # so that they also overflow
    env = {"name": "rail", "observation": "routes", "num_trains": (7, 12), "num_maps": 4}
    greedy = {"name": "dqn", "hidden": 8, "epsilon_start": 0, "epsilon_end": 0}
    config = tiny(
        env=env | {"step_limit": 60},
        algo=greedy | {"warmup_steps": 1000},
        replay__capacity=5000,
    )
    ours, theirs = map(first_lane, on_both(lambda: after_chunks(config, 150)))
    assert ours.totals["episodes"].entries >= 8
    assert (ours.experience.next != UNLINKED).sum() > 300
    assert_agree((ours.collection, ours.totals), (theirs.collection, theirs.totals))
    assert_agree(*(sorted_transitions(one.experience) for one in (ours, theirs)))


def test_products_find_the_same_stuck_trains_as_the_loop():
    env = envs.make("rail", preset="Test_2", num_maps=8)

    def play(key):
        def step(carry, key):
            state, out = env.step(key, carry[0], env.baselines()["random"](env, key, *carry))
            return (state, out.obs), state

        return jax.lax.scan(step, env.reset(key), jax.random.split(key, 200))[1]

    states = jax.jit(jax.vmap(play))(jax.random.split(jax.random.key(0), 16))
    ours, theirs = on_both(lambda: jax.jit(jax.vmap(jax.vmap(env.stuck)))(states))
    assert 0.1 < ours.mean() < 0.9
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("name", ["nature", "light", "contrast", "small"])
def test_both_convolutions_have_the_same_weights_values_and_gradients(name):
    picture = Picture(2, 41, 38, 3)
    pixels = np.random.default_rng(0).integers(256, size=(2, np.prod(picture)), dtype=np.uint8)

    def run():
        encoder = ConvEncoder(picture, 1 / 255, CONVOLUTIONS[name][1])
        params = encoder.init(jax.random.key(0), pixels)
        gradient = jax.grad(lambda one: jnp.square(encoder.apply(one, pixels)).mean())(params)
        return params, encoder.apply(params, pixels), gradient

    assert_agree(*on_both(jax.jit(run)), tolerance=1e-5)


@pytest.mark.parametrize("name", ["spread_accelerator", "rail_accelerator"])
def test_the_chunk_exports_without_callbacks_or_64_bits(name):
    config = jaxmarl.load_config(name, {"env.num_maps": 3} if "rail" in name else {})
    loop, inputs = config.loop(), (config.env, config.lanes())
    with as_accelerator():
        arguments = jax.eval_shape(loop.init, Given(), *inputs), *inputs, np.int32(1)
        exported = jax.export.export(jax.jit(loop.chunk), platforms=["cuda", "tpu"])(*arguments)
        traced = str(jax.make_jaxpr(loop.chunk)(*arguments))
    assert set(re.findall(r"custom_call @(\w+)", exported.mlir_module())) <= {"Sharding"}
    assert "f64>" not in exported.mlir_module()
    # JAX lowers Threefry's counter to ui64 by itself. Nothing that we trace has 64 bits.
    assert not re.search(r":[fiuc]64\[", traced)
