"""Every memory core, and the one given as --memory, keeps the contract; the transformers also match their equations."""

import functools
import os
import re

import jax
import jax.numpy as jnp
import numpy as np
import plain_cores
import pytest
from cases import CORE_NAMES, at_random, small_memory

from paceline.networks.inputs import Obs, Past
from paceline.networks.memory.recurrent import Recurrent

LENGTH, ENVS, WIDTH = 14, 3, 8
STARTS = np.zeros((LENGTH, ENVS), bool)
STARTS[[0, 1, 2, 9, 13], 0] = STARTS[6, 1] = True
"""The last env's episode, and the first of the second's, outlast the window."""

over_cores = pytest.mark.parametrize("name", CORE_NAMES, ids=os.path.basename)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@functools.cache
def built(name, **sizes):
    memory = small_memory(name, **sizes)
    core = at_random(jax.eval_shape(memory.build, jax.random.key(0)))
    return memory, core, jax.tree.map(lambda x: np.zeros((ENVS, *x.shape), x.dtype), jax.eval_shape(core.blank))


@pytest.fixture(autouse=True)
def at_full_precision():
    with jax.default_matmul_precision("float32"):
        yield


call = jax.jit(lambda core, *given: core(*given))


def in_pieces(core, carry, x, start, edges):
    outputs = []
    for piece in zip(np.split(x, edges), np.split(start, edges), strict=True):
        carry, y = call(core, carry, *piece)
        outputs.append(y)
    return np.concatenate(outputs)


@over_cores
def test_any_split_of_time_gives_the_same_outputs(name):
    (_, core, blank), x = built(name), normal(LENGTH, ENVS, WIDTH)
    whole = in_pieces(core, blank, x, STARTS, [])
    assert whole.shape == x.shape
    for edges in (range(1, LENGTH), [3, 4, 7, 10, 13]):
        np.testing.assert_allclose(in_pieces(core, blank, x, STARTS, list(edges)), whole, atol=2e-5)


def test_gtrxl_is_the_same_over_many_chunks():
    (_, core, blank), x, start = built("gtrxl"), normal(200, ENVS, WIDTH), normal(200, ENVS, seed=1) > 1.5
    np.testing.assert_allclose(*(in_pieces(core, blank, x, start, edges) for edges in ([], range(1, 200))), atol=2e-5)


@over_cores
def test_an_output_depends_only_on_its_own_episode_so_far(name):
    (_, core, blank), x = built(name), normal(LENGTH, ENVS, WIDTH)
    reach = np.zeros((LENGTH, ENVS), bool)
    reach[6:9, 1] = True
    gradient = jax.jit(jax.grad(lambda x: jnp.sin(core(blank, x, STARTS)[1][8, 1]).sum()))(x)
    np.testing.assert_array_equal(np.any(gradient, -1), reach)
    others = np.where(reach[..., None], x, normal(*x.shape, seed=1))
    np.testing.assert_allclose(*(call(core, blank, each, STARTS)[1][8, 1] for each in (x, others)), atol=1e-6)
    fresh = in_pieces(core, blank, x[6:9], np.zeros((3, ENVS), bool), [])
    np.testing.assert_allclose(fresh[-1, 1], call(core, blank, x, STARTS)[1][8, 1], atol=2e-5)


@over_cores
def test_many_seeds_weights_need_no_batched_factorisation_on_a_cpu(name):
    """Those can wait for each other for ever."""
    traced = jax.jit(jax.vmap(small_memory(name).build)).trace(jax.random.split(jax.random.key(0), 3))
    assert not re.search(r'lapack.*num_batch_dims = "[1-9]', traced.lower(lowering_platforms=("cpu",)).as_text())


def plain_cell(core, carry, x, start):
    """The GRU or the LSTM, for JAX to differentiate by itself."""

    def step(carry, now):
        (h, *c), entered = (each * ~now[1][:, None] for each in carry), plain_cores.dense(core.entry, now[0])
        if c:
            i, f, g, o = jnp.split(entered + h @ core.feedback, 4, -1)
            c = jax.nn.sigmoid(f + 1) * c[0] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (h := jax.nn.sigmoid(o) * jnp.tanh(c), c), h
        (x_r, x_z, x_n), (h_r, h_z, h_n) = jnp.split(entered, 3, -1), jnp.split(h @ core.feedback, 3, -1)
        z, n = jax.nn.sigmoid(x_z + h_z), jnp.tanh(x_n + jax.nn.sigmoid(x_r + h_r) * (h_n + core.feedback_bias))
        return (h := (1 - z) * n + z * h,), h

    return jax.lax.scan(step, carry, (x, start))


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("gru", {}), ("lstm", {}), ("gtrxl", {}), *(("agalite", {"frequencies": r, "layers": 1}) for r in (2, 5))],
    ids=str,
)
def test_values_and_gradients_are_those_of_the_plain_equations(name, sizes):
    """After a first call, so that the carry is not blank."""
    (memory, core, blank), x = built(name, **sizes), normal(LENGTH, ENVS, WIDTH)
    plain = getattr(plain_cores, name, plain_cell)
    plain_blank = blank if plain is plain_cell else getattr(plain_cores, f"{name}_carry")(memory, ENVS)

    def measure(form, carry):
        def loss(core, x):
            y = form(core, jax.lax.stop_gradient(form(core, carry, x[:7], STARTS[:7])[0]), x[7:], STARTS[7:])[1]
            return jnp.sin(y).sum(), y

        return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(core, x)

    ours, theirs = measure(type(core).__call__, blank), measure(plain, plain_blank)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-4, rtol=1e-3), ours, theirs)


class Identity:
    def __call__(self, obs):
        return obs.arrays


def test_successor_is_read_with_the_carry_from_before_the_reset():
    (_, core, blank), obs, last = built("gru"), normal(LENGTH, ENVS, WIDTH), normal(LENGTH, ENVS, WIDTH, seed=1)
    ended = np.roll(STARTS, -1, 0)
    next_obs = np.where(ended[..., None] | (np.arange(LENGTH) == LENGTH - 1)[:, None, None], last, np.roll(obs, -1, 0))
    network, past = Recurrent(Identity(), core, Identity()), Past(jax.tree.map(lambda x: x[None], blank), STARTS)
    outputs, successors = jax.jit(
        lambda: network.with_successors(Obs(obs, None, past), Obs(next_obs), jnp.array(ended))
    )()
    carry = blank
    for t in range(LENGTH):
        carry, y = call(core, carry, np.maximum(obs[t : t + 1], 0), STARTS[t : t + 1])
        _, following = call(core, carry, np.maximum(next_obs[t : t + 1], 0), np.zeros((1, ENVS), bool))
        np.testing.assert_allclose([outputs[t], successors[t]], [y[0], following[0]], atol=1e-5)
