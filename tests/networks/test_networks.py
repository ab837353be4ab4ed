import flax.linen as nn
import jax
import numpy as np
import pytest

from jaxmarl import envs
from jaxmarl.networks import actions, encoders
from jaxmarl.networks.encoders import CONVOLUTIONS, ConvEncoder, Picture
from jaxmarl.networks.groups import GroupNetwork
from jaxmarl.networks.layers import product
from jaxmarl.networks.mlp import MLP

from ..helpers import assert_close, differ

KEY = jax.random.key(0)


@pytest.mark.parametrize("copies", [1, 3])
def test_a_stock_module_keeps_its_own_initialisers_and_sees_one_agent(copies):
    module = nn.Sequential([nn.Dense(400), nn.LayerNorm()])
    network, obs = GroupNetwork(module, copies), jax.random.normal(KEY, (5, 3, 25))
    params = network.init(KEY, obs)
    outputs = network.apply(params, obs)
    own = [
        params if copies == 1 else jax.tree.map(lambda x, at=agent: x[at], params["stacked"])
        for agent in range(3)
    ]
    for agent, weights in enumerate(own):
        dense, norm = weights["params"].values()
        assert (norm["scale"] == 1).all()
        assert dense["kernel"].std() == pytest.approx(25**-0.5, rel=0.05)  # LeCun's
        assert_close(outputs[:, agent], module.apply(weights, obs[:, agent]))
    assert differ(own[0], own[1]) == (copies > 1)


def test_copies_share_an_input_that_has_one_agent():
    network = GroupNetwork(MLP((4,), 2), copies=3)
    shared, shifts = jax.random.normal(KEY, (5, 1, 6)), jax.random.normal(KEY, (5, 3, 4))
    params = network.init(KEY, shared)
    for more in ((), (shifts,)):
        repeated = network.apply(params, shared.repeat(3, 1), *more)
        assert_close(network.apply(params, shared, *more), repeated)


def test_the_bundled_mlp_starts_with_glorots_weights_and_can_be_layer_normed():
    x = jax.random.normal(KEY, (4, 50))
    params = MLP((100,), 2).init(KEY, x)
    kernel = params["params"]["hidden_0"]["kernel"]
    assert np.abs(kernel).max() == pytest.approx((6 / 150) ** 0.5, rel=0.01)
    plain, normed = (MLP((100,), 2, layer_norm) for layer_norm in (False, True))
    assert_close(plain.apply(params, 3 * x), 3 * plain.apply(params, x))
    assert_close(normed.apply(params, 3 * x), normed.apply(params, x))


def test_the_convolutions_equal_xlas_own():
    rng, layers = np.random.default_rng(0), CONVOLUTIONS["nature"][1]
    images = rng.integers(256, size=(3, 45, 39, 2), dtype=np.uint8)
    expected, params = images / np.float32(255), {}
    for depth, (filters, size, stride, _) in enumerate(layers):
        kernel = rng.normal(0, 0.1, (size, size, expected.shape[-1], filters)).astype(np.float32)
        axes = ("NHWC", "HWIO", "NHWC")
        expected = jax.lax.conv_general_dilated(
            expected, kernel, [stride] * 2, "VALID", dimension_numbers=axes
        )
        expected = jax.nn.relu(expected + 0.1)
        folded = kernel.reshape(size // stride, stride, size // stride, stride, -1).swapaxes(1, 2)
        params[f"convolution_{depth}"] = {
            "kernel": folded.reshape(-1, filters),
            "bias": np.full(filters, 0.1),
        }
    found = ConvEncoder(Picture(1, 45, 39, 2), 1 / 255, layers).apply(
        {"params": params}, images.reshape(3, -1)
    )
    assert_close(found, expected.reshape(3, -1), 1e-3)


@pytest.mark.parametrize("brightness", [0, 87])
def test_a_centred_filter_answers_to_a_spot_whatever_the_background(brightness):
    layer = encoders.Convolution(filters=1, size=2, stride=2, centred=True)
    encoder = ConvEncoder(Picture(1, 2, 4, 1), 0.1, (layer,))
    weights = {"kernel": np.float32([[5], [1], [1], [1]]), "bias": np.float32([0.5])}
    image = np.uint8([[10, 0, 0, 0, 0, 0, 0, 0]]) + brightness
    found = encoder.apply({"params": {"convolution_0": weights}}, image)
    assert_close(found, np.float32([[4 * (5 - 2) + 0.5, 0.5]]), 1e-4)


@pytest.mark.parametrize(
    ("shape", "frames", "picture"),
    [
        ((84, 84), 1, (1, 84, 84, 1)),
        ((4, 84, 84), 4, (4, 84, 84, 1)),
        ((4, 84, 84), 1, (4, 84, 84, 1)),
        ((96, 64, 3), 1, (1, 96, 64, 3)),
        ((4, 3, 84, 84), 4, (12, 84, 84, 1)),
        ((4, 84, 84, 3), 1, (4, 84, 84, 3)),
        ((5, 5, 26), 1, (1, 5, 5, 26)),
        ((8, 5, 5), 8, (8, 5, 5, 1)),
        ((4, 128), 4, None),
    ],
)
def test_which_axes_are_convolved(shape, frames, picture):
    group = envs.AgentGroup(("agent_0",), "good", shape, (2,), obs_scale=1 / 255)
    assert Picture.of(group, envs.Spec((group,), frames=frames)) == picture


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(7, 5, 3), (768, 5, 3), (1024, 6, 3), (3, 8, 5), (4, 300, 220)]
)
def test_the_rearranged_gradients_are_the_plain_ones(rows, inputs, outputs):
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(rows, inputs)), rng.normal(size=(inputs, outputs))
    ours, plain = (
        jax.grad(lambda *given, f=f: jax.numpy.sin(f(*given) / 30).mean(), (0, 1))(x, kernel)
        for f in (product, jax.numpy.matmul)
    )
    assert_close(ours, plain, 1e-7)


@pytest.mark.parametrize("images", [4, 5])
def test_convolving_in_blocks_changes_no_value_or_gradient(images, monkeypatch):
    layer, rng = encoders.Convolution(3, 4, 2), np.random.default_rng(0)
    x, kernel = rng.normal(size=(images, 2, 8, 6, 1)), rng.normal(size=(32, 3))
    monkeypatch.setattr(encoders, "BLOCK_VALUES", 2 * 4 * x[0].size)  # two images

    def in_blocks(x, kernel):
        return jax.numpy.sin(encoders.convolved_by_patches(x, kernel, layer, 0.5)).sum()

    def by_xla(x, kernel):
        return jax.numpy.sin(encoders.convolved(0.5 * x, kernel, layer)).sum()

    assert "length=" + str(-(-images // 2)) in str(jax.make_jaxpr(in_blocks)(x, kernel))
    found, expected = (
        jax.jit(jax.value_and_grad(f, (0, 1)))(x, kernel) for f in (in_blocks, by_xla)
    )
    assert_close(found, expected, 1e-4)


@pytest.mark.parametrize("hard", [False, True])
def test_short_and_long_heads_have_the_values_and_gradients_of_jaxs_softmax(hard):
    heads = 1, 5, actions.SHORT_HEAD + 2
    logits, weights = np.random.default_rng(0).normal(size=(2, 4, 3, sum(heads)))
    logits[0, 0] = 100  # A tie goes to the first entry, and nothing overflows.

    def by_jax(logits):
        parts = actions.split_heads(logits, heads)
        soft = jax.numpy.concatenate(list(map(jax.nn.softmax, parts)), -1)
        best = jax.numpy.concatenate([jax.nn.one_hot(x.argmax(-1), x.shape[-1]) for x in parts], -1)
        return soft + hard * jax.lax.stop_gradient(best - soft)

    def value_and_gradient(function):
        value, pull_back = jax.vjp(jax.jit(function), logits)
        return value, pull_back(weights.astype(np.float32))

    ours = value_and_gradient(lambda x: actions.softmax_heads(x, heads, hard))
    assert_close(ours, value_and_gradient(by_jax), 1e-6)
