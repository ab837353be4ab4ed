import contextlib
import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmarl import envs
from jaxmarl.algorithms import DQN, MADDPG
from jaxmarl.envs.backend import compiler_options
from jaxmarl.envs.base import random_actions
from jaxmarl.experience.replay import Replay
from jaxmarl.loop.evaluation import score
from jaxmarl.loop.jax_arena import figure_names
from jaxmarl.loop.loop import Given
from jaxmarl.loop.players import baseline_player
from jaxmarl.training import empty_arrays
from jaxmarl.training.placement import Placement
from jaxmarl.training.program import Program
from jaxmarl.training.programs import program_for

from ..helpers import (
    Counting,
    all_windows,
    assert_close,
    assert_identical,
    differ,
    first_lane,
    hosted,
    run_loop,
    tiny,
)


@functools.cache
def counted(terminates):
    """7 environments, with a replay that has wrapped several times."""
    config = tiny(
        env={"name": Counting, "terminates": terminates}, num_envs=7, replay__capacity=101
    )
    return run_loop(config, 50)


@pytest.mark.parametrize("terminates", [False, True])
def test_last_transition_has_the_true_last_observation(terminates):
    batch = all_windows(counted(terminates).experience, 1, 0.9)
    last = batch.obs.agents[:, 0, 0] == 2
    assert last.sum() > 10
    assert (batch.next_obs.agents[last, 0, 0] == 3).all()
    np.testing.assert_allclose(batch.discount[last], 0 if terminates else 0.9)
    np.testing.assert_allclose(batch.discount[~last], 0.9)


def test_windows_are_consecutive_and_end_with_their_episode():
    batch = all_windows(counted(False).experience, 2, 1.0)
    (start, serial), (end, next_serial) = batch.obs.agents[:, 0].T, batch.next_obs.agents[:, 0].T
    np.testing.assert_array_equal(serial, next_serial)
    np.testing.assert_array_equal(batch.reward[:, 0], (end * (end + 1) - start * (start + 1)) / 2)
    under_way = np.isin(serial, counted(False).collection.episodes.state[:, 1])
    np.testing.assert_array_equal(end, np.minimum(start + 2, np.where(under_way, 2, 3)))


def test_every_episode_starts_anew():
    times, serials = counted(False).experience.obs.agents[:, 0].T
    assert len(set(serials[times == 0])) == (times == 0).sum() > 20


def test_updates_and_returns_are_counted_at_the_promised_rate():
    state = counted(False)
    # 6 iterations cover the 40 steps of warm-up. Then each round of 10 has 7 updates.
    assert state.counters.updates == (50 - 6) // 10 * 7
    assert state.totals["episodes"].entries == 7 * (50 // 3)
    assert state.totals["episodes"].sums["return"] == 7 * (50 // 3) * (1 + 2 + 3)


@pytest.mark.parametrize(
    ("num_envs", "update_every", "steps", "updates"),
    [(64, 64, 1, 1), (4, 100, 25, 1), (16, 0.25, 1, 64), (64, 100, 25, 16), (1024, 1001, 32, 33)],
)
def test_a_round_is_as_short_as_the_rate_allows(num_envs, update_every, steps, updates):
    assert DQN(update_every=update_every).schedule(num_envs)[:2] == (steps, updates)


def test_any_rate_is_met_within_2_percent():
    rng = np.random.default_rng(0)
    for num_envs, every in zip(
        rng.integers(1, 2000, 500), 10 ** rng.uniform(-2, 6, 500), strict=True
    ):
        steps, updates, *_ = DQN(update_every=every).schedule(int(num_envs))
        assert steps * num_envs / updates == pytest.approx(every, rel=0.02)
        assert min(steps, updates) <= 32


def test_the_stored_action_is_the_one_executed():
    env = tiny().env
    batch = all_windows(run_loop(tiny(), 60).experience, 1, 0.9)

    def redo(obs, action):
        position = jnp.concatenate([obs[:, 2:4], obs[0, 2:4] + obs[0, 4:8].reshape(2, 2)])
        state = env.reset(jax.random.key(0))[0]
        state = state.replace(position=position, velocity=state.velocity.at[:2].set(obs[:, :2]))
        return env.step(jax.random.key(0), state, action)[1]

    out = jax.jit(jax.vmap(redo))(batch.obs.agents, batch.action)
    np.testing.assert_allclose(out.obs.agents, batch.next_obs.agents, atol=1e-4)
    np.testing.assert_allclose(out.reward, batch.reward, atol=1e-4)


def test_chunk_length_changes_nothing_and_the_state_is_donated():
    program = Program(tiny())
    program.compile()
    whole, _ = program.chunk(program.init(), 60)
    pieces = first = program.init()
    for length in (1, 12, 47):
        pieces, _ = program.chunk(pieces, length)
    assert_identical(whole, pieces)
    assert first.experience.obs.agents.is_deleted()


def test_the_seed_reaches_weights_episodes_exploration_and_draws():
    first, second = (run_loop(tiny(seed=seed), 5) for seed in (0, 1))
    assert differ(first.learner.actors.params, second.learner.actors.params)
    assert differ(first.learner.critics.params, second.learner.critics.params)
    assert differ(first.collection.episodes.state, second.collection.episodes.state)

    # One step, and then one round's updates, each from one and the same state.
    programs = [Program(tiny(seed=seed)) for seed in (0, 1)]
    for program in programs:
        program.compile()
    state = jax.device_get(programs[0].chunk(programs[0].init(), 13)[0])
    stepped = [jax.device_get(one.chunk(one.placed(state), 1)[0]) for one in programs]
    assert differ(*(state.experience.outcome.action for state in stepped))
    learn, state = tiny().loop()._phases[1], empty_arrays.restored(state, 1)
    learned = [learn(state, tiny().env, tiny(seed=seed).lanes())[1] for seed in (0, 0, 1)]
    assert_identical(learned[0], learned[1])
    assert learned[0]["updates"].sums["q"] != learned[2]["updates"].sums["q"]


@pytest.mark.parametrize(
    "world", [{"name": "simple_tag"}, {"name": "rail", "num_maps": 1}], ids=str
)
def test_no_array_without_elements_enters_the_program(world):
    """Both worlds have some, in their state or their tables."""
    program = Program(tiny(env=world, algo__name="dqn"))
    inputs = program.shapes, program._inputs
    assert "Empty" in str(jax.tree.structure(inputs))
    assert all(leaf.size for leaf in jax.tree.leaves(inputs))


STORING = {
    "plain": lambda: tiny(),
    "one agent": lambda: tiny(env={"name": "simple"}),
    "priorities in two runs": lambda: tiny(replay__prioritised=True, num_seeds=2),
    "frames": lambda: hosted(env__frame_stack=3),
    "rail in two runs": lambda: tiny(
        env={"name": "rail", "preset": "start_goal", "num_maps": 1}, algo__name="dqn", num_seeds=2
    ),
}


@pytest.mark.parametrize("name", STORING)
def test_storing_and_learning_do_not_copy_the_replay(name):
    config = STORING[name]().with_values({"replay.capacity": 2_000_000})
    with contextlib.closing(program_for(config, Placement.of(config))) as program:
        program.compile()
    assert program.working_space < 2_000_000  # not even one byte a row


def traced_chunk(config):
    loop, inputs = config.loop(), (config.env, config.lanes())
    return jax.make_jaxpr(loop.chunk)(jax.eval_shape(loop.init, Given(), *inputs), *inputs, 1)


def test_sizes_reach_the_networks_and_the_batches():
    sizes = {"hidden": [8, 4], "batch_size": 6, "n_step": 3, "ensemble": 2, "twin_critics": True}
    config = tiny(env={"name": Counting, "horizon": 50}, algo=sizes | {"gamma": 0.5})
    state = run_loop(config, 10)
    kernels = [
        {name: layer["kernel"].shape for name, layer in twin["network"]["params"].items()}
        for twin in state.learner.critics.params["0"]
    ]
    assert kernels == [{"hidden_0": (2, 4, 8), "hidden_1": (2, 8, 4), "output": (2, 4, 1)}] * 2
    replay = config.algo.bind(config.env.spec).experience(config.replay)
    ring = jax.tree.map(jnp.asarray, state.experience)
    batch = replay.read(ring, None, replay.sample(ring, None, jax.random.key(0), 0, 0))
    assert (len(batch.weight), batch.discount.min()) == (2 * 6, 0.5**3)


def test_every_rate_changes_what_is_learned():
    rates = {f"algo__{name}": 0.01 for name in MADDPG.traced} | {"algo__lr_decay_steps": 80}
    config = tiny(**rates)
    loop, runs = config.loop(), config.lanes()
    advance = jax.jit(
        lambda runs: loop.chunk(loop.init(Given(), config.env, runs), config.env, runs, 30)
    )
    base = advance(runs)[0].learner
    for name, value in rates.items():
        assert differ(base, advance(tiny(**rates | {name: 2 * value}).lanes())[0].learner), name


@pytest.mark.parametrize("algo", [{"algo__network": "mlp"}, {"algo__nearest": 1}], ids=str)
def test_the_program_does_not_grow_with_the_number_of_like_agents(algo):
    few, many = (str(traced_chunk(tiny(env__N=count, **algo))).count(" = ") for count in (9, 30))
    assert many <= 1.02 * few


# Those without a bundled config, and two whose agents differ.
PARTICLE_WORLDS = ["simple_formation", "simple_line", "collect_treasure"]
PARTICLE_WORLDS += ["simple_speaker_listener", "simple_crypto"]
VARIANTS = [
    {},
    {"algo__share_parameters": True, "algo__good_policy": "ddpg", "env__continuous_actions": True},
    {"algo__team_critic": True, "algo__twin_critics": True, "algo__hard_actions": True},
]


@pytest.mark.slow
@pytest.mark.parametrize("number", range(len(PARTICLE_WORLDS)), ids=PARTICLE_WORLDS)
def test_a_world_trains_and_never_uses_padding(number):
    config = tiny(env={"name": PARTICLE_WORLDS[number]}, **VARIANTS[number % len(VARIANTS)])
    state, spec = run_loop(config, 30), config.env.spec
    assert state.counters.updates > 0
    for group, place in zip(spec.groups, spec.slices, strict=True):
        actions = state.experience.outcome.action[:, place]
        assert actions[..., : group.vector_size].any((0, 1)).all()
        assert not actions[..., group.vector_size :].any()


def test_a_users_store_may_prepare_things_other_than_arrays():
    class Labelled(Replay):
        def prepare(self, state, annotate, key):
            return "any object"

    @dataclasses.dataclass(frozen=True)
    class WithLabels(MADDPG):
        def experience(self, replay):
            return Labelled(**vars(super().experience(replay)))

    config = tiny()
    loop = dataclasses.replace(config.loop(), algorithm=WithLabels(**config.algo.to_mapping()))
    inputs = config.env, config.lanes()
    found, _ = jax.jit(lambda: loop.chunk(loop.init(Given(), *inputs), *inputs, 20))()
    assert_close(first_lane(found).learner, run_loop(config, 20).learner, 1e-4)


def test_a_level_of_optimisation_that_the_user_has_chosen_stays(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=3")
    assert compiler_options() == {}
    monkeypatch.delenv("XLA_FLAGS")
    assert compiler_options() == {"xla_backend_optimization_level": 1}


@pytest.mark.parametrize(
    ("name", "options"), [("simple_spread", {}), ("simple_tag", {}), ("rail", {"num_maps": 2})]
)
def test_the_figures_of_a_jax_world_are_named_without_playing(name, options):
    env = envs.make(name, **options)
    assert figure_names(env) == list(score(env, baseline_player(random_actions), 1, 0))


def test_evaluation_counts_events_with_64_bit_numbers():
    class Eventful(Counting):
        def events(self, state):
            return {"halves": jnp.asarray(0.5, float)}

        def diagnosis(self, state, events):
            return events

    with jax.enable_x64():
        scores = score(Eventful(horizon=4), baseline_player(random_actions), 2, 0)
    assert scores["halves"].tolist() == [2, 2]
