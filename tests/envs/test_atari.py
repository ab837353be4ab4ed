"""The real emulator, and the convolutions."""

import ale_py
import gymnasium
import jax
import numpy as np
import pytest
import yaml
from PIL import Image

import jaxmarl
from jaxmarl import envs
from jaxmarl.envs import InputError
from jaxmarl.envs.host.simulator import Simulator
from jaxmarl.training.memory import size_of
from jaxmarl.training.placement import Placement
from jaxmarl.training.programs import program_for

from ..helpers import all_windows, first_lane, saved_state

BRIEF = {"total_steps": 60, "env.max_cycles": 25, "replay.capacity": 100, "algo.hidden": 8}
BRIEF |= {"algo.warmup_steps": 50, "algo.batch_size": 2}


@pytest.mark.slow
def test_a_steps_working_space_is_small_enough_for_glibc_to_keep():
    config = jaxmarl.load_config("atari")
    program = program_for(config, Placement.of(config))
    program.compile()
    assert program.working_space < 2**25


def test_the_replay_of_borders_settings_takes_under_2_gb():
    config = jaxmarl.load_config("atari")
    shapes = program_for(config, Placement.of(config)).shapes
    assert 262_144 * 84 * 84 < size_of(shapes.experience) < 1.9e9
    sizes = [leaf.size for leaf in jax.tree.leaves(shapes.learner.params)]
    assert sum(sizes) == 8224 + 32_832 + 36_928 + 3137 * 512 + 513 * 6


def test_rewards_are_clipped_in_training_alone():
    world = envs.make("atari", game="ALE/SpaceInvaders-v5")
    clipped, raw = (
        jaxmarl.rollout(one, steps=250).reward["agent_0"] for one in (world, world.held_out(1))
    )
    assert (clipped.max(), raw.max() >= 5) == (1, True)


def rules(world):
    return world.game, world.sticky_actions


def test_every_registered_id_gives_its_rules_or_names_an_id_that_does():
    specs = [x for x in gymnasium.registry.values() if x.entry_point == "ale_py.env:AtariEnv"]
    assert len(specs) > 300
    for spec in specs:
        name, expected = spec.id, (spec.kwargs["game"], spec.kwargs["repeat_action_probability"])
        if spec.kwargs["frameskip"] not in (1, 4):
            with pytest.raises(InputError, match="random number of frames") as refusal:
                envs.make("atari", game=name)
            name = str(refusal.value).split()[-1].removesuffix(".")
        world = envs.make("atari", game=name)
        assert rules(world) == expected
        assert world.game in ale_py.roms.get_all_rom_ids()
        assert envs.make("atari", **world.to_mapping()) == world
        if spec.namespace == "ALE":
            assert rules(envs.make("atari", game=spec.name)) == (world.game, 0)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"game": "ALE/UpNDown-v5"}, ("up_n_down", 0.25)),
        ({"game": "ale_py:ALE/Pong"}, ("pong", 0.25)),
        ({"game": "ALE/Pong-v5", "sticky_actions": 0}, ("pong", 0)),
        ({"game": "PongNoFrameskip-v4", "sticky_actions": 0.5}, ("pong", 0.5)),
        ({"game": "pong"}, ("pong", 0)),
    ],
)
def test_the_emulator_and_the_saved_config_get_the_sticky_actions(options, expected):
    config = jaxmarl.load_config("atari", {f"env.{key}": x for key, x in options.items()})
    saved = yaml.safe_load(config.to_yaml())
    assert (saved["env"]["game"], saved["env"]["sticky_actions"]) == expected
    assert jaxmarl.load_config(saved).env == config.env
    with config.env.open() as game:
        assert game.unwrapped.ale.getFloat("repeat_action_probability") == expected[1]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"game": "ALE/Boxing-v5"}, ("boxing", 0.25)),
        ({"game": "BoxingNoFrameskip-v4"}, ("boxing", 0)),
        ({"game": "ALE/Boxing-v5", "sticky_actions": 0.5}, ("boxing", 0.5)),
        ({"game": "boxing"}, ("boxing", 0.1)),
        ({"noop_max": 0}, ("pong", 0.1)),
    ],
)
def test_an_id_brings_its_sticky_actions_to_a_resolved_config(changes, expected):
    config = jaxmarl.load_config("atari", {"env.sticky_actions": 0.1})
    changed = jaxmarl.load_config(config, {f"env.{key}": x for key, x in changes.items()})
    assert rules(changed.env) == rules(config.env.replace(**changes)) == expected


@pytest.mark.parametrize(
    ("game", "message"),
    [
        ("ALE/Pang-v5", "env.game cannot be .* no Atari id. Did you mean ALE/Pong-v5"),
        ("CartPole-v1", "no Atari id"),
        ("Pong-v4", "random number of frames.* Use PongNoFrameskip-v4"),
        ("HardPong-v0", "difficulty=1.* Use PongNoFrameskip-v0"),
    ],
)
def test_ids_that_cannot_be_played_are_refused(game, message, monkeypatch):
    arguments = {"game": "pong", "difficulty": 1}
    own = gymnasium.envs.registration.EnvSpec("HardPong-v0", ale_py.AtariEnv, kwargs=arguments)
    monkeypatch.setitem(gymnasium.registry, own.id, own)
    with pytest.raises(InputError, match=message):
        jaxmarl.load_config("atari", {"env.game": game})


def test_observations_are_those_of_gymnasiums_standard_wrappers():
    game = gymnasium.make("ale_py:ALE/Pong-v5", frameskip=1, repeat_action_probability=0)
    theirs = gymnasium.wrappers.FrameStackObservation(
        gymnasium.wrappers.AtariPreprocessing(game), 4
    )
    ours = Simulator(envs.make("atari"))
    np.testing.assert_array_equal(ours.reset(3).agents[0], theirs.reset(seed=3)[0])
    for action in np.arange(30) % 6:
        np.testing.assert_array_equal(
            ours.step(action[None]).out.obs.agents[0], theirs.step(action)[0]
        )


@pytest.mark.slow
def test_pong_trains_resumes_evaluates_and_renders(tmp_path, command, monkeypatch):
    seen, step = {}, Simulator.step

    def watched(simulator, actions, seed=None):
        result = step(simulator, actions, seed)
        if seed is not None:  # in training
            seen[len(seen)] = result.out.obs.agents
        return result

    monkeypatch.setattr(Simulator, "step", watched)
    for total in (60, 80):
        jaxmarl.train(
            jaxmarl.load_config("atari", BRIEF | {"total_steps": total}), tmp_path / "run"
        )
    state = first_lane(saved_state(tmp_path / "run"))
    assert state.counters.updates == 30
    stacks = all_windows(state.experience, 1, 0.99, frames=4).next_obs.agents
    np.testing.assert_array_equal(stacks, list(seen.values()))
    assert len({stack.tobytes() for stack in stacks}) > 40

    assert '"return": 0.0' in command("eval", tmp_path / "run", "--episodes=2", "--json")[1]
    assert command("render", tmp_path / "run", f"--out={tmp_path / 'pong.gif'}")[0] == 0
    assert Image.open(tmp_path / "pong.gif").size == (160, 210)
