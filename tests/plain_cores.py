"""The transformers' equations, written down with no thought for speed. They read the weights of the real cores.

Each is a function of (core, carry, x, start), with a carry of its own.
"""

import jax
import jax.numpy as jnp
from jax.nn import relu, sigmoid


def dense(layer, x):
    return x @ layer.weight + layer.bias


def layer_norm(norm, x):
    return (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-6) * norm.scale + norm.shift


def gate(weights, x, y):
    (w_r, w_z, w_g), (u_r, u_z) = jnp.split(weights.from_new, 3, 1), jnp.split(weights.from_old, 2, 1)
    reset, z = sigmoid(y @ w_r + x @ u_r), sigmoid(y @ w_z + x @ u_z - weights.threshold)
    return (1 - z) * x + z * jnp.tanh(y @ w_g + (reset * x) @ weights.from_reset)


def through_blocks(core, attend, states, x):
    x, new_states = relu(dense(core.entry, x)), []
    for block, state in zip(core.blocks, states, strict=True):
        state, attended = attend(block.attention, state, x)
        e = gate(block.first_gate, x, relu(dense(block.attention.exit, attended.reshape(*x.shape[:2], -1))))
        hidden = relu(dense(block.expand, layer_norm(block.norm, e)))
        x = gate(block.second_gate, e, relu(dense(block.contract, hidden)))
        new_states.append(state)
    return new_states, x


def gtrxl_carry(memory, envs):
    return [jnp.zeros((memory.window, envs, memory.width))] * memory.layers, jnp.zeros((memory.window, envs), bool)


def gtrxl(core, carry, x, start):
    """Each layer keeps its last M inputs, and normalises and projects all of them in every call."""
    (memories, valid), (length, _, width) = carry, x.shape
    window = len(valid)
    episode = jnp.concatenate([jnp.where(valid, 0, -1), jnp.cumsum(start, 0)])
    distance = window + jnp.arange(length)[:, None] - jnp.arange(window + length)
    allowed = (episode[window:, None] == episode) & ((distance >= 0) & (distance <= window))[..., None]
    angles = jnp.arange(window + 1)[:, None] * 10_000 ** (-2 * jnp.arange(width // 2) / width)
    p = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)

    def attend(weights, memory, x):
        rows = jnp.concatenate([memory, x])
        normed = layer_norm(weights.norm, rows)
        q = (normed[window:] @ weights.query).reshape(length, -1, *weights.key.shape[:2])
        k, v = (jnp.einsum("jnd,hkd->jnhk", normed, w) for w in (weights.key, weights.value))
        r = jnp.einsum("sd,hkd->shk", p, weights.distance)[jnp.clip(distance, 0, window)]
        b_c, b_p = core.shared
        score = jnp.einsum("tnhk,jnhk->tjnh", q + b_c, k) + jnp.einsum("tnhk,tjhk->tjnh", q + b_p, r)
        attention = jax.nn.softmax(jnp.where(allowed[..., None], score / q.shape[-1] ** 0.5, -jnp.inf), 1)
        return rows[-window:], jnp.einsum("tjnh,jnhk->tnhk", attention, v)

    memories, y = through_blocks(core, attend, memories, x)
    return (memories, (episode == episode[-1])[-window:]), y


def agalite_carry(memory, envs):
    r, features = memory.frequencies, memory.expansion * memory.head_size
    shapes = ((r, features), (r, memory.head_size), (1, features))
    return [[jnp.zeros((envs, memory.heads, *shape)) for shape in shapes]] * memory.layers, jnp.ones(envs, int)


def agalite(core, carry, x, start):
    """K, U and s are kept for every step and every frequency, by three associative scans."""
    states, n = carry
    n, counts = jax.lax.scan(lambda n, start: (jnp.where(start, 2, n + 1),) * 2, n, start)
    m = 1.0 - start[..., None, None, None]

    def outer(a, b):
        return (a[..., :, None] * b[..., None, :]).reshape(*a.shape[:-1], -1)

    def scanned(first, decay, added):
        decay = jnp.concatenate([jnp.ones_like(decay[:1]), decay])
        pairs = decay, jnp.concatenate([first[None], added])
        return jax.lax.associative_scan(lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]), pairs)[1][1:]

    def attend(weights, state, x):
        x, r = layer_norm(weights.norm, x), weights.frequencies
        k, q, v, beta, gamma, p1, p2, p3 = (
            each.reshape(*x.shape[:2], weights.heads, 1, -1)
            for each in (*jnp.split(dense(weights.wide, x), 5, -1), *jnp.split(dense(weights.narrow, x), 3, -1))
        )
        k, q = outer(relu(p1), relu(k)), outer(relu(p2), relu(q))
        gamma, beta = outer(sigmoid(p3), sigmoid(gamma)), sigmoid(beta)
        c = jnp.cos((-jnp.pi + 2 * jnp.pi * jnp.arange(r) / (r - 1))[:, None] * counts[..., None, None, None])
        keys = scanned(state[0], m * (1 - gamma), c * gamma * k)
        values = scanned(state[1], m * (1 - beta), c * beta * v)
        s = scanned(state[2], m * (1 - gamma), gamma * k)
        attended = ((keys * q).sum(-1, keepdims=True) * values).sum(-2) / (2 * r * (s * q).sum(-1) + 1e-5)
        return [keys[-1], values[-1], s[-1]], attended

    states, y = through_blocks(core, attend, states, x)
    return (states, n), y
