"""onnxruntime acts as `load_policy` does."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest

import jaxmarl
from jaxmarl.envs import Observation, registry
from jaxmarl.loop.acting import Actor
from jaxmarl.runs.onnx_export import to_onnx
from jaxmarl.runs.policy import Origin, Policy
from jaxmarl.runs.saved_run import Provenance

from ..helpers import hosted, tiny
from ..own_code import Pixels

onnxruntime.disable_telemetry_events()
BATCH = 40


def noise(sees, acts, algo="maddpg", **changes):
    return hosted("Noise", {"sees": sees, "acts": acts}, algo__name=algo, **changes)


CONFIGS = {
    "heads": lambda: tiny(env={"name": "simple_world_comm"}, algo__layer_norm=True),
    "dueling": lambda: tiny(
        env={"name": "simple_reference"},
        algo={"name": "dqn", "dueling": True, "share_parameters": True},
    ),
    "continuous": lambda: tiny(env={"name": "simple_speaker_listener", "continuous_actions": True}),
    "one team votes": lambda: tiny(
        env={"name": "simple_adversary"}, algo__good_policy="ddpg", algo__ensemble=3
    ),
    "no vote": lambda: tiny(algo__ensemble=2),
    "box vote from pixels": lambda: noise(
        "image", "box", algo__ensemble=3, algo__twin_critics=True
    ),
    "stacked pixels": lambda: noise("image", "choices", "dqn", env__frame_stack=2),
    "centred filters": lambda: noise("image", "box", algo__convolutions="contrast"),
    "channels first": lambda: noise("grid", "choices", algo__ensemble=2),
    "own convolutions": lambda: noise("image", "box", algo__network=Pixels, algo__ensemble=2),
    "masks": lambda: noise("masked", "choice", "dqn"),
    "integers": lambda: noise("choice", "choice"),
}


def random_policy(config):
    spec, rng = config.env.learner_spec, np.random.default_rng(0)
    algorithm = config.algo.build(spec)
    shapes = jax.eval_shape(lambda: algorithm.actor_params(algorithm.init(jax.random.key(0))))

    def draw(path, leaf):
        spread = 0.1 if path[-1].key == "bias" else 2 / np.sqrt(leaf.shape[-2])
        return rng.normal(0, spread, leaf.shape).astype(np.float32)

    actor = Actor(config.algo, spec, jax.tree.map_with_path(draw, shapes))
    notes = {"stage_config": config.to_tree(), "source": registry.source_digests(config.env)[0]}
    return Policy(notes, actor, Origin(Provenance(Path("run"), Path("run"), True), 0, 0, 0, {}))


def random_inputs(session):
    rng, inputs = np.random.default_rng(1), {}
    for one in session.get_inputs():
        shape, kind = (BATCH, *one.shape[1:]), one.type[7:-1]
        limits = {"uint8": (0, 256), "bool": (0, 2), "int64": (-1, 2)}
        values = rng.integers(*limits[kind], shape) if kind in limits else rng.normal(size=shape)
        if one.name.endswith("action_mask"):
            values[np.arange(BATCH), np.arange(BATCH) % shape[1]] = 1
        inputs[one.name] = values.astype(kind.replace("float", "float32"))
    return inputs


@pytest.mark.parametrize("name", CONFIGS)
def test_the_same_actions(name):
    policy = random_policy(CONFIGS[name]())
    session = onnxruntime.InferenceSession(to_onnx(policy).SerializeToString())
    inputs, agents = random_inputs(session), policy.spec.names
    found = session.run([f"{agent}/action" for agent in agents], inputs)
    assert any(len(np.unique(own, axis=0)) > 1 for own in found)
    for row in range(BATCH):
        observations = {agent: inputs[agent][row] for agent in agents}
        if policy.spec.masked:
            mask = inputs["agent_0/action_mask"][row]
            observations["agent_0"] = {"observation": observations["agent_0"], "action_mask": mask}
        for own, expected in zip(found, policy(observations).values(), strict=True):
            assert own[row].shape == np.shape(expected)
            np.testing.assert_allclose(own[row], expected, atol=1e-4)


@pytest.mark.parametrize("algo", ["dqn", "maddpg"])
def test_masks_of_several_heads(algo):
    config = tiny(env={"name": "simple_reference"}, algo__name=algo)
    policy = random_policy(config)
    policy.spec = dataclasses.replace(policy.spec, masked=True)
    session = onnxruntime.InferenceSession(to_onnx(policy).SerializeToString())
    inputs, agents = random_inputs(session), policy.spec.names
    seen, mask = (np.stack([inputs[x + end] for x in agents], 1) for end in ("", "/action_mask"))
    found = np.stack(session.run(None, inputs), 1)
    np.testing.assert_array_equal(found, policy.act(Observation(seen, mask, mask.any(-1))))
    assert np.take_along_axis(mask, found[..., None], -1).all()


def test_a_rail_policy_picks_among_the_offered_choices():
    world = {"name": "rail", "observation": "routes", "num_maps": 1}
    policy = random_policy(tiny(env=world, algo__name="dqn"))
    session = onnxruntime.InferenceSession(to_onnx(policy).SerializeToString())
    inputs = random_inputs(session)
    seen, offered = inputs.values()
    choices = np.where(offered, np.arange(offered.shape[1]), -1)
    expected = policy.act(Observation(seen, offered, np.ones(BATCH, bool), choices))
    np.testing.assert_array_equal(session.run(None, inputs)[0], expected)


def test_the_command_writes_a_file_that_acts_without_jax(finished_run, tmp_path, command):
    assert command("export", finished_run, f"--out={tmp_path / 'p.onnx'}")[0] == 0
    program = (
        "import sys, numpy as np, onnxruntime as ort; ort.disable_telemetry_events()\n"
        "seen = np.arange(12, dtype='f')[None]\n"
        "actions = ort.InferenceSession('p.onnx').run(None, {'agent_0': seen, 'agent_1': -seen})\n"
        "print(np.ravel(actions).tolist(), 'jax' in sys.modules)"
    )
    out = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    expected = jaxmarl.load_policy(finished_run)(
        {"agent_0": np.arange(12), "agent_1": -np.arange(12)}
    )
    assert out == f"{list(expected.values())} False\n"
    assert "must name a .onnx or .zip file" in command("export", finished_run, "--out=p.pt")[2]
