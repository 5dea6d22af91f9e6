"""Gated recurrent unit. Cho et al. (2014). https://arxiv.org/abs/1406.1078

ρ = σ(W_ρx + U_ρh),   z = σ(W_z x + U_z h),   h ← (1 − z) tanh(W_n x + ρ(U_n h)) + zh
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from paceline.networks.layers import Dense, lecun_normal
from paceline.networks.memory.base import Core, Memory, Sequences, Starts
from paceline.networks.memory.cells import orthogonal_gates, recur


class GRU(Memory):
    def build(self, key: PRNGKeyArray) -> Core:
        first, second = jax.random.split(key)
        feedback = orthogonal_gates(second, self.width, 3)
        return _Core(lecun_normal(first, self.width, 3 * self.width), feedback, jnp.zeros(self.width))


class _Core(Core):
    entry: Dense
    feedback: Array
    feedback_bias: Array
    """For the candidate alone. The gates' would only repeat the entry's."""

    def blank(self) -> tuple[Array]:
        return (jnp.zeros(len(self.feedback)),)

    def __call__(self, carry: tuple[Array], x: Sequences, start: Starts) -> tuple[tuple[Array], Sequences]:
        gates, candidate = jnp.split(self.entry(x), [2 * len(self.feedback)], -1)
        offsets = jnp.concatenate([gates, jnp.broadcast_to(self.feedback_bias, candidate.shape)], -1)
        return recur(_cell, self.feedback, carry, (offsets, candidate), start)


def _cell(carry: tuple[Array, ...], fed_back: Array, candidate: Array) -> tuple[Array]:
    reset, keep, new = jnp.split(fed_back, 3, -1)
    keep = jax.nn.sigmoid(keep)
    return ((1 - keep) * jnp.tanh(candidate + jax.nn.sigmoid(reset) * new) + keep * carry[0],)
