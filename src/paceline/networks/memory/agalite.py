"""Approximate Gated Linear Transformer. Pramanik et al. (2024). https://arxiv.org/abs/2310.15719

For each head and each frequency ω_i = −π + 2πi/(r − 1), with c_i = cos(ω_i n) at step n:

    K_i ← (1 − γ)K_i + c_i γk,   U_i ← (1 − β)U_i + c_i βv,   s ← (1 − γ)s + γk
    output = Σ_i (K_i·q)U_i / (2r s·q + 10⁻⁵)

k, q and γ are outer products, of `expansion` by `head_size`. They are formed inside each step, and never stored.
"""

from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from pydantic import Field

from paceline.fields import SmallCount, Width
from paceline.networks.layers import Dense, Norm, orthogonal
from paceline.networks.memory.base import Core, Sequences, over_time
from paceline.networks.memory.transformer import Ages, Attention, Transformer, wrapped

State = tuple[Float[Array, "env head wave expansion size"], Float[Array, "env head wave size"]]
"""s and the K_i, and the U_i. As ω and −ω give the same, only one of the two is kept."""
_BODY = orthogonal(2**0.5)


class AGaLiTe(Transformer):
    expansion: Width = 8
    """η: how many times wider than a head its keys and queries are."""
    frequencies: Annotated[SmallCount, Field(ge=2)] = 2
    """r: more approximate the exact linear attention better."""

    def build(self, key: PRNGKeyArray) -> Core:
        return self.blocks(key, _BODY)

    def attention(self, key: PRNGKeyArray) -> Attention:
        keys, joined = jax.random.split(key, 3), self.heads * self.head_size
        wide = _BODY(keys[0], self.width, 5 * joined)
        narrow = _BODY(keys[1], self.width, 3 * self.heads * self.expansion)
        last = _BODY(keys[2], joined, self.width)
        return Linear(Norm.of(self.width), wide, narrow, last, self.heads, self.frequencies)


class Linear(Attention):
    norm: Norm
    wide: Dense
    """Gives k°, q°, v, β° and γ°."""
    narrow: Dense
    """Gives the other factors of k, q and γ."""
    exit: Dense
    heads: int = eqx.field(static=True)
    frequencies: int = eqx.field(static=True)

    def blank(self) -> State:
        waves = (self.frequencies + 1) // 2
        size, expansion = len(self.wide.bias) // (5 * self.heads), len(self.narrow.bias) // (3 * self.heads)
        return jnp.zeros((self.heads, 1 + waves, expansion, size)), jnp.zeros((self.heads, waves, size))

    def __call__(self, state: State, x: Sequences, age: Ages, shared: None) -> tuple[State, Sequences]:
        x, r = self.norm(x), self.frequencies
        k, q, value, beta, gamma = (each.reshape(*age.shape, self.heads, -1) for each in jnp.split(self.wide(x), 5, -1))
        p = [each.reshape(*age.shape, self.heads, -1) for each in jnp.split(self.narrow(x), 3, -1)]
        forget = jax.nn.sigmoid(p[2]), jax.nn.sigmoid(gamma)
        write = jax.nn.relu(p[0]) * forget[0], jax.nn.relu(k) * forget[1]
        read, beta = (jax.nn.relu(p[1]), jax.nn.relu(q)), jax.nn.sigmoid(beta)

        # n counts from 2 in each episode, and the waves repeat after 2(r − 1). s has the frequency 0.
        omega = np.concatenate([[0], np.linspace(-np.pi, np.pi, r)[: (r + 1) // 2]])
        waves = jnp.asarray(np.cos(np.arange(2, 2 * r)[:, None] * omega), jnp.float32)[wrapped(age, 2 * (r - 1))]
        waves, goes_on = waves[:, :, None, :, None], (age > 0)[..., None, None, None]

        def remember_keys(keys: Array, now: tuple) -> tuple[Array, Array]:
            forget, write, read, waves, goes_on = now
            keys = jnp.where(goes_on[..., None], keys, 0) * (1 - _outer(*forget)) + waves[..., None] * _outer(*write)
            return keys, (keys * _outer(*read)).sum((-2, -1))

        def remember_values(values: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            decay, added = now
            values = decay * values + added
            return values, values

        keys, matches = over_time(
            jax.checkpoint(remember_keys, prevent_cse=False), state[0], (forget, write, read, waves, goes_on)
        )
        decay, added = jnp.where(goes_on, 1 - beta[..., None, :], 0), waves[..., 1:, :] * (beta * value)[..., None, :]
        values, history = over_time(remember_values, state[1], (decay, added))
        counts = np.where(np.arange((r + 1) // 2) == (r - 1) / 2, 1, 2).astype(np.float32)
        weights = counts * matches[..., 1:] / (2 * r * matches[..., :1] + 1e-5)
        return (keys, values), self.exit((weights[..., None] * history).sum(-2).reshape(*age.shape, -1))


def _outer(narrow: Array, wide: Array) -> Float[Array, "env head 1 expansion size"]:
    return narrow[:, :, None, :, None] * wide[:, :, None, None, :]
