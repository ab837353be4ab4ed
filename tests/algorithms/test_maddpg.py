import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmarl
from jaxmarl.algorithms import MADDPG, MATD3, Clock, Loss
from jaxmarl.algorithms.maths import clip_per_tensor, decayed
from jaxmarl.configs import spread
from jaxmarl.envs import AgentGroup, Observation, Spec
from jaxmarl.experience.replay import Batch
from jaxmarl.networks import actions

from ..helpers import assert_identical, differ

SPEC = Spec(
    (
        AgentGroup(("adversary_0",), "adversary", (3,), (5,)),
        AgentGroup(("agent_0", "agent_1"), "good", (4,), (5, 2)),
    )
)
BATCH = 6
KEY = jax.random.key(0)


def clock(step=0, updates=0):
    return Clock(jnp.float32(step), jnp.uint32(updates))


def make(spec=SPEC, kind=MADDPG, **options):
    algorithm = kind(hidden=(16,), **options).bind(spec)
    return algorithm, jax.jit(algorithm.init)(jax.random.key(0))


def random_batch():
    rng = np.random.default_rng(0)

    def draw(*shape):
        return rng.random((BATCH, 3, *shape), np.float32)

    mask = np.broadcast_to(SPEC.action_mask, (BATCH, 3, 10))
    obs, next_obs = (Observation(draw(4), mask, np.ones((BATCH, 3), bool)) for _ in range(2))
    return Batch(
        obs,
        draw(7),
        draw(),
        draw(),
        next_obs,
        np.ones(BATCH, np.float32),
        jax.random.split(KEY, BATCH),
    )


def random_groups(seed, size):
    rng = np.random.default_rng(seed)
    return [rng.random((BATCH, g.count, getattr(g, size)), np.float32) for g in SPEC.groups]


LONE = Spec((AgentGroup(("a",), "good", (1,), (1,)),), continuous=True)


def linear_critic(slope, bias):
    """Its value is `slope` x the action + `bias`."""
    hidden = {"kernel": np.eye(2, 16, -1, np.float32), "bias": np.zeros(16, np.float32)}
    output = {"kernel": slope * np.eye(16, 1, dtype=np.float32), "bias": np.float32([bias])}
    return {"encoders": {}, "network": {"params": {"hidden_0": hidden, "output": output}}}


def constant_actor(learner, logit):
    params = jax.tree.map(np.zeros_like, learner.actors.params)
    params["0"]["params"]["output"]["bias"][:] = logit
    return params


def test_targets_and_losses_by_hand():
    """Targets come from the target networks alone, and from the lower of their twins."""
    algorithm, learner = make(LONE, twin_critics=True, logit_penalty=0.5)
    logit = np.arctanh(0.5)  # The action is 0.75.
    online = {"0": [linear_critic(4, 0), linear_critic(0, 1)]}
    learner = learner._replace(
        actors=learner.actors._replace(target=constant_actor(learner, logit)),
        critics=learner.critics._replace(
            params=online, target={"0": [linear_critic(8, 1), linear_critic(4, 3)]}
        ),
    )
    obs = Observation(
        np.ones((2, 1, 1), np.float32), np.ones((2, 1, 1), bool), np.ones((2, 1), bool)
    )
    action, reward, discount = np.float32([[[1]], [[0.5]]]), [[1], [-1]], [[0.5], [0]]
    weight, keys = np.float32([1, 0.5]), jax.random.split(KEY)
    batch = Batch(obs, action, np.float32(reward), np.float32(discount), obs, weight, keys)

    targets = algorithm.td_targets(learner, batch)
    np.testing.assert_allclose(targets[0], [[1 + 0.5 * min(7, 6)], [-1]], rtol=1e-6)
    loss = algorithm.critic_loss(online, targets, batch)
    assert loss.value == pytest.approx(((0 + 3**2) + 0.5 * (3**2 + 2**2)) / 2, rel=1e-5)
    np.testing.assert_allclose(loss.errors, [0, 3], atol=1e-5)
    found = algorithm.actor_loss(constant_actor(learner, logit), online, batch).value
    assert found == pytest.approx((0.5 * logit**2 - 4 * 0.75) * weight.mean(), rel=1e-5)


@pytest.mark.parametrize("team_critic", [False, True])
@pytest.mark.parametrize(("activation", "expected"), [("relu", [1, 2]), ("abs", [1.5, 2])])
def test_a_critics_activation_by_hand(activation, expected, team_critic):
    algorithm, _ = make(LONE, critic_activation=activation, team_critic=team_critic)
    actions = np.float32([[[-0.25]], [[0.5]]])
    values = algorithm.critics[0].values(linear_critic(2, 1), [np.zeros((2, 1, 1))], [actions])
    np.testing.assert_allclose(values[:, 0], expected)


def test_the_critics_activation_halves_their_first_weights_and_leaves_the_actors():
    usual, absolute = (make(LONE, critic_activation=name)[1] for name in ("relu", "abs"))
    assert_identical(usual.actors, absolute.actors)
    first, second = (one.critics.params["0"][0]["network"]["params"] for one in (usual, absolute))
    np.testing.assert_allclose(second["hidden_0"]["kernel"], first["hidden_0"]["kernel"] / 2)


@pytest.mark.parametrize(("agents", "activation"), [(3, "abs"), (6, "relu")])
@pytest.mark.parametrize("stages", [[], [{"steps": 1000}, {}]])
def test_a_config_made_from_spread_has_relu_where_agents_see_entities(agents, activation, stages):
    config = spread.get_config()
    config.env.N, config.stages = agents, stages
    assert jaxmarl.load_config(config).algo.critic_activation == activation


def test_matd3_alone_smooths_continuous_targets():
    smoothing = [make(LONE, kind)[0]._smoothing_noise for kind in (MADDPG, MATD3)]
    assert smoothing == [None, 0.2]


def test_optimiser_by_hand():
    grad = jnp.array([[3.0, 4.0], [0.3, 0.0]])
    clipped = clip_per_tensor({"stacked": grad, "plain": grad}, 0.5)
    np.testing.assert_allclose(clipped["stacked"], [[0.3, 0.4], [0.3, 0.0]], rtol=1e-6)
    np.testing.assert_allclose(clipped["plain"], 0.5 * grad / 25.09**0.5, rtol=1e-6)
    steps = jnp.float32([0, 50, 100, 2**33])
    assert decayed(1.0, 0.5, 100, steps).tolist() == [1, 0.75, 0.5, 0.5]
    algorithm = MADDPG(lr=0.2, lr_decay_steps=10, lr_final_share=0).bind(SPEC)
    state = algorithm.network_state({"w": jnp.ones(())}, with_target=True)
    state, _ = algorithm.minimise(state, lambda params: Loss(9 * params["w"]), clock(step=5))
    assert state.params["w"] == pytest.approx(0.9, abs=1e-5)  # Adam's first step is the rate.
    assert state.update_target(0.25).target["w"] == pytest.approx(0.975, abs=1e-5)


def test_actions_by_hand():
    logits = jnp.array([0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 2.0])
    assert actions.best_action(logits, (5, 2)) == 3 + 5 * 1
    assert actions.softmax_heads(logits, (5, 2), hard=True).tolist() == [0, 0, 0, 1, 0, 0, 1]
    soft = actions.softmax_heads(logits, (5, 2), hard=False)
    np.testing.assert_allclose(
        soft[np.array([3, 6])], [np.e / (4 + np.e), 1 / (1 + np.e**-2)], rtol=1e-6
    )
    jittered = actions.jitter(jnp.array([0.5, 0.5, 0.95]), jnp.array([1.0, -9.0, 1.0]), 0.2)
    np.testing.assert_allclose(jittered, [0.6, 0.25, 1.0], rtol=1e-6)


def test_hard_exploration_follows_the_softmax_and_respects_masks():
    spec = Spec((AgentGroup(("a",), "good", (1,), (4,)),), masked=True)
    algorithm, learner = make(spec, hard_actions=True)
    params = constant_actor(learner, np.log([1.0, 3.0, 9.0, 4.0]))
    mask = np.tile([True, True, False, True], (20_000, 1, 1))
    obs = Observation(np.zeros((20_000, 1, 1)), mask, mask[..., 0])
    shares = algorithm.act(params, (), obs, KEY, clock()).action.mean((0, 1))
    np.testing.assert_allclose(shares, [1 / 8, 3 / 8, 0, 4 / 8], atol=0.01)
    assert shares[2] == 0
    assert (algorithm.act(params, (), obs, None, None).action == 3).all()


@pytest.mark.parametrize("shared", [False, True])
def test_each_agent_is_judged_with_only_its_own_action_changed(shared):
    algorithm, learner = make(share_parameters=shared)
    critic, params = algorithm.critics[1], learner.critics.params["1"][0]
    obs = random_groups(0, "obs_size")
    stored, proposed = random_groups(1, "vector_size"), random_groups(2, "vector_size")
    judged = critic.values_of_own_actions(params, obs, stored, proposed)
    for agent in range(2):
        changed = [stored[0], stored[1].copy()]
        changed[1][:, agent] = proposed[1][:, agent]
        np.testing.assert_allclose(
            judged[:, agent], critic.values(params, obs, changed)[:, agent], atol=1e-5
        )


def test_each_team_chooses_a_local_or_a_central_critic():
    algorithm, learner = make(good_policy="maddpg", adv_policy="ddpg")
    obs, acts = random_groups(0, "obs_size"), random_groups(1, "vector_size")

    def sees_the_other_team(own):
        critic, params = algorithm.critics[own], learner.critics.params[str(own)][0]
        moved = [part + (group != own) for group, part in enumerate(acts)]
        return differ(critic.values(params, obs, acts), critic.values(params, obs, moved))

    assert (sees_the_other_team(0), sees_the_other_team(1)) == (False, True)


def test_a_team_critic_learns_the_mean_reward_of_its_own_team():
    algorithm, learner = make(team_critic=True)
    batch = random_batch()._replace(discount=np.zeros((BATCH, 3), np.float32))
    learner = jax.tree.map(jnp.zeros_like, learner)  # All values are zero.
    errors = jax.jit(algorithm.update)(learner, batch, jax.random.key(0), clock()).errors
    np.testing.assert_allclose(
        errors, (batch.reward[:, 0] + batch.reward[:, 1:].mean(1)) / 2, rtol=1e-5
    )


@pytest.mark.parametrize("hard", [False, True])
def test_both_heads_receive_gradient(hard):
    algorithm, learner = make(logit_penalty=0, hard_actions=hard)
    learner = jax.jit(algorithm.update)(learner, random_batch(), jax.random.key(0), clock()).learner
    assert (learner.actors.params["1"]["stacked"]["params"]["output"]["bias"] != 0).all()


def test_matd3_delays_actors_and_targets_and_trains_two_different_twins():
    algorithm, learner = make(kind=MATD3)
    update = jax.jit(algorithm.update)
    first = update(learner, random_batch(), jax.random.key(0), clock(updates=0)).learner
    second = update(first, random_batch(), jax.random.key(0), clock(updates=1)).learner
    assert differ(*learner.critics.params["0"])
    assert all(map(differ, first.critics.params["0"], learner.critics.params["0"]))
    assert_identical((first.actors, first.critics.target), (learner.actors, learner.critics.target))
    assert differ(second.actors.params, first.actors.params)
    assert differ(second.critics.target, first.critics.target)
