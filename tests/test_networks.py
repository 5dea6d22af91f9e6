"""Layers, encoders and optimisers, against plain forms and sums done by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from paceline.algorithms.optimization import Clock, Optimization
from paceline.networks import layers
from paceline.networks.convolution import Conv
from paceline.networks.encoders import Encoder
from paceline.networks.layers import Dense, Norm, normalized, uniform

KEY = jax.random.key(0)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_same_values_and_gradients(layer, plain, x):
    with jax.default_matmul_precision("float32"):  # A GPU would otherwise round the operands to TF32.
        ours, theirs = (
            jax.jit(jax.value_and_grad(lambda layer, x, f=f: jnp.sin(f(layer, x)).sum(), (0, 1)))(layer, x)
            for f in (type(layer).__call__, plain)
        )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3, rtol=1e-4), ours, theirs)


@pytest.mark.parametrize("shape", [(3, 4, 2), (1, 4, 64), (128, 4, 64), (128, 64, 2), (128, 64, 1), (9, 128, 128)])
def test_dense_has_the_values_and_gradients_of_a_plain_product(shape):
    batch, inputs, outputs = shape
    layer, x = Dense(normal(inputs, outputs), normal(outputs)), normal(batch, inputs, seed=1)
    assert_same_values_and_gradients(layer, lambda layer, x: x @ layer.weight + layer.bias, x)


@pytest.mark.parametrize("shape", [(5, 7), (2, 3, 4, 6)])
def test_layer_norm_has_the_values_and_gradients_of_its_formula(shape):
    def plain(norm, x):
        return jax.nn.standardize(x, epsilon=1e-6) * norm.scale + norm.shift

    layer = Norm(normal(shape[-1], seed=1), normal(shape[-1], seed=2))
    assert_same_values_and_gradients(layer, plain, normal(*shape))


@pytest.mark.parametrize(
    ("shape", "side", "stride", "padding"),
    [((2, 10, 10, 4), 3, 1, 0), ((3, 22, 17, 3), 8, 4, 0), ((2, 9, 8, 20), 4, 2, 0), ((2, 6, 5, 3), 3, 1, 1)],
)
def test_conv_has_the_values_and_gradients_of_a_dense_layer_on_each_patch(shape, side, stride, padding):
    def plain(conv, x):
        x = jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
        rows, columns = (np.arange(0, size - side + 1, stride)[:, None] + np.arange(side) for size in x.shape[1:3])
        patches = x[:, rows[:, None, :, None], columns[None, :, None, :]]
        return patches.reshape(*patches.shape[:3], -1) @ conv.filters.weight + conv.filters.bias

    assert_same_values_and_gradients(Conv(KEY, uniform, shape[-1], 5, side, stride, padding), plain, normal(*shape))


@pytest.mark.parametrize(
    ("name", "shape", "weights", "size"),
    [
        ("auto", (10, 10, 4), 9 * 4 * 16 + 16, 1024),
        ("auto", (84, 84, 4), 1_684_128, 512),
        ("impala-small", (64, 64, 9), 1_105_920, 512),
        ("impala", (64, 64, 9), 1_105_920 + 2 * (2_320 + 2 * 9_248), 512),
        ("flatten", (10, 10, 4), 0, 400),
    ],
)
def test_encoders_have_their_published_sizes(name, shape, weights, size):
    def encode():
        encoder = Encoder(KEY, {"image": jnp.zeros(shape), "vector": jnp.zeros(3)}, name, uniform, layer_norm=False)
        return encoder, encoder({"image": jnp.zeros((5, 2, *shape)), "vector": jnp.zeros((5, 2, 3))})

    encoder, encoded = jax.eval_shape(encode)
    assert (sum(leaf.size for leaf in jax.tree.leaves(encoder)), encoded.shape) == (weights, (5, 2, size + 3))


def test_layer_norm_standardises_each_row():
    rows = normalized(lambda x: 5 * x + 100, 50, wanted=True)(normal(4, 50))
    np.testing.assert_allclose([rows.mean(1), rows.std(1)], [[0] * 4, [1] * 4], atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "step"),
    [
        ({"optimizer": "sgd"}, [3, -4]),
        ({"optimizer": "sgd", "max_grad_norm": 1}, [0.6, -0.8]),
        ({"optimizer": "sgd", "max_grad_value": 3.5}, [3, -3.5]),
        ({"optimizer": "sgd", "lr_schedule": "linear", "lr_end_fraction": 0.2}, [1.8, -2.4]),
        ({"optimizer": "adam", "optimizer_eps": 1}, [3 / 4, -4 / 5]),
        ({"optimizer": "radam"}, [3, -4]),
        ({"optimizer": "rmsprop", "rmsprop_decay": 0, "optimizer_eps": 16}, [3 / 5, -4 / 32**0.5]),
        ({"optimizer": "centered-rmsprop", "rmsprop_decay": 0.5, "optimizer_eps": 4}, [3 / 2.5, -4 / 8**0.5]),
    ],
    ids=str,
)
def test_first_step_down_a_slope_of_three_and_minus_four(settings, step):
    """Half way through the run, with a learning rate of 1."""
    optimization = Optimization(**settings)
    descent = optimization.descent(1.0, Clock(jnp.uint32(0), jnp.float32(0.5)))
    moved, _ = optimization.trainable(jnp.zeros(2)).descend(lambda x: (3 * x[0] - 4 * x[1], None), descent)
    np.testing.assert_allclose(-moved.network, step, rtol=1e-4)


@pytest.mark.parametrize("shape", [(32, 48), (160, 128), (8, 64), (64, 2)], ids=str)
def test_bfloat16_rounds_the_operands_of_wide_products_and_sums_in_float32(shape):
    random = np.random.default_rng(0)
    x, weight, gradient = (random.normal(size=each).astype("f4") for each in ((200, shape[0]), shape, (200, shape[1])))
    with layers.precision("bfloat16"):
        y, backward = jax.vjp(layers.product, x, weight)
        results = (y, *backward(gradient))
    kind = jnp.bfloat16 if min(shape) >= 32 else np.float32
    x, weight, gradient = (each.astype(kind).astype(np.float64) for each in (x, weight, gradient))
    for result, wanted in zip(results, (x @ weight, gradient @ weight.T, x.T @ gradient), strict=True):
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, wanted, atol=1e-4)
