"""Long short-term memory. Hochreiter and Schmidhuber (1997), with a forget gate that starts mostly open.

(i, f, g, o) = Wx + Uh,   c ← σ(f + 1)c + σ(i) tanh g,   h ← σ(o) tanh c
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from paceline.networks.layers import Dense, lecun_normal
from paceline.networks.memory.base import Core, Memory, Sequences, Starts
from paceline.networks.memory.cells import orthogonal_gates, recur

Carry = tuple[Array, Array]


class LSTM(Memory):
    def build(self, key: PRNGKeyArray) -> Core:
        first, second = jax.random.split(key)
        return _Core(lecun_normal(first, self.width, 4 * self.width), orthogonal_gates(second, self.width, 4))


class _Core(Core):
    entry: Dense
    feedback: Array

    def blank(self) -> Carry:
        return jnp.zeros(len(self.feedback)), jnp.zeros(len(self.feedback))

    def __call__(self, carry: Carry, x: Sequences, start: Starts) -> tuple[Carry, Sequences]:
        return recur(_cell, self.feedback, carry, (self.entry(x), None), start)


def _cell(carry: tuple[Array, ...], gates: Array, _: None) -> Carry:
    admit, forget, new, show = jnp.split(gates, 4, -1)
    content = jax.nn.sigmoid(forget + 1) * carry[1] + jax.nn.sigmoid(admit) * jnp.tanh(new)
    return jax.nn.sigmoid(show) * jnp.tanh(content), content
