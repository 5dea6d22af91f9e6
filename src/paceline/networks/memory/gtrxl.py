"""Gated Transformer-XL. Parisotto et al. (2020). https://arxiv.org/abs/1910.06764

Each step attends to itself and to the `window` steps before it in its episode:

    score(t, j) = [(q_t + b_c)·k_j + (q_t + b_p)·W_R p(t − j)] / √head_size

A layer's state is a ring of its latest inputs, standardised, each in the slot of its age.
"""

from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.export import is_symbolic_dim
from jaxtyping import Array, Float, PRNGKeyArray
from pydantic import Field

from paceline.fields import Count
from paceline.maths.distributions import masked
from paceline.networks.layers import Dense, Norm, lecun_normal, product
from paceline.networks.memory.base import Core, Sequences
from paceline.networks.memory.transformer import Ages, Attention, Transformer, wrapped

Ring = Float[Array, "env slot width"]
Biases = Float[Array, "2 head size"]
_SHORTEST_CHUNK = 64


class GTrXL(Transformer):
    window: Annotated[Count, Field(le=8192)] = 128
    """Earlier steps that each layer attends to."""

    def build(self, key: PRNGKeyArray) -> Core:
        return self.blocks(key, lecun_normal, shared=jnp.zeros((2, self.heads, self.head_size)))

    def attention(self, key: PRNGKeyArray) -> Attention:
        (*keys, last), joined = jax.random.split(key, 5), self.heads * self.head_size
        query, *others = (lecun_normal(each, self.width, joined).weight for each in keys)
        by_head = (weight.T.reshape(self.heads, self.head_size, self.width) for weight in others)
        return Windowed(Norm.of(self.width), query, *by_head, lecun_normal(last, joined, self.width), self.window)


class Windowed(Attention):
    norm: Norm
    query: Float[Array, "width joined"]
    key: Float[Array, "head size width"]
    value: Float[Array, "head size width"]
    distance: Float[Array, "head size width"]
    exit: Dense
    window: int = eqx.field(static=True)

    def blank(self) -> Array:
        return jnp.zeros((self.window + 1, len(self.query)))

    def __call__(self, state: Ring, x: Sequences, age: Ages, shared: Biases) -> tuple[Ring, Sequences]:
        standard = Norm.of(len(self.query))(x)
        query = product(standard * self.norm.scale + self.norm.shift, self.query)
        query = query.reshape(*x.shape[:2], *self.key.shape[:2])
        inputs = (standard, *((query + bias) * self.key.shape[1] ** -0.5 for bias in shared), age)
        if x.shape[0] == 1:
            state, joined = self._one_step(state, *(each[0] for each in inputs))
        else:
            state, joined = self._in_chunks(state, inputs)
        return state, self.exit(joined.reshape(*x.shape[:2], -1))

    def _one_step(self, ring: Ring, standard: Array, by_content: Array, by_distance: Array, age: Array) -> tuple:
        """No key or value is formed: the query is taken back through their matrices, and the ring is read as it is."""
        slots, slot = self.window + 1, wrapped(age, self.window + 1)
        if is_symbolic_dim(ring.shape[0]):
            ring = jnp.where((jnp.arange(slots) == slot[:, None])[..., None], standard[:, None], ring)
        else:
            ring = ring.at[jnp.arange(len(ring)), slot].set(standard, mode="promise_in_bounds")
        distance = wrapped(slot[:, None] + slots - jnp.arange(slots), slots)
        # The norm's shift adds the same to every score, so the softmax does not see it.
        probe = jnp.einsum("nhk,hkd->nhd", by_content, self.key) * self.norm.scale
        by_distance = product(jnp.einsum("nhk,hkd->nhd", by_distance, self.distance), self._waves().T)
        scores = jnp.einsum("nhd,nsd->nhs", probe, ring) + jnp.take_along_axis(by_distance, distance[:, None], -1)
        weights = jax.nn.softmax(masked(scores, (distance <= age[:, None])[:, None]))
        mixed = jnp.einsum("nhs,nsd->nhd", weights, ring) * self.norm.scale + self.norm.shift
        return ring, jnp.einsum("nhd,hkd->nhk", mixed, self.value)

    def _in_chunks(self, ring: Ring, inputs: tuple[Array, ...]) -> tuple[Ring, Array]:
        """So that the cost grows with the length, and not with its square."""
        size = max(self.window, _SHORTEST_CHUNK)
        whole = max(len(inputs[0]) // size - 1, 0) * size
        if whole == 0:
            return self._chunk(ring, inputs)
        chunks = tuple(x[:whole].reshape(-1, size, *x.shape[1:]) for x in inputs)
        ring, early = jax.lax.scan(lambda *given: self._chunk(*given), ring, chunks)
        ring, late = self._chunk(ring, tuple(x[whole:] for x in inputs))
        return ring, jnp.concatenate([jax.lax.collapse(early, 0, 2), late])

    def _chunk(self, ring: Ring, inputs: tuple[Array, ...]) -> tuple[Ring, Array]:
        standard, by_content, by_distance, age = inputs
        (length, envs), window, slots = age.shape, self.window, self.window + 1
        earlier = jnp.take_along_axis(ring, ((age[0][:, None] + 1 + jnp.arange(window)) % slots)[..., None], 1)
        rows = jnp.concatenate([earlier, standard.swapaxes(0, 1)], 1)
        normed = rows * self.norm.scale + self.norm.shift
        keys, values = (jnp.einsum("njd,hkd->nhjk", normed, weight) for weight in (self.key, self.value))

        # Scores by distance are a band, which padding and reshaping slides one place further in each row.
        farthest_first = jnp.einsum("sd,hkd->hsk", self._waves()[::-1], self.distance)
        band = jnp.pad(jnp.einsum("tnhk,hsk->nhts", by_distance, farthest_first), [(0, 0)] * 3 + [(0, length)])
        band = band.reshape(envs, len(self.key), -1)[..., :-length].reshape(*band.shape[:3], -1)
        distance = np.arange(length)[:, None] + window - np.arange(window + length)
        allowed = (jnp.minimum(age.T, window)[..., None] >= distance) & (distance >= 0)
        weights = jax.nn.softmax(masked(jnp.einsum("tnhk,nhjk->nhtj", by_content, keys) + band, allowed[:, None]))

        latest = window + length - 1 - (age[-1][:, None] - jnp.arange(slots)) % slots
        return jnp.take_along_axis(rows, latest[..., None], 1), jnp.einsum("nhtj,nhjk->tnhk", weights, values)

    def _waves(self) -> np.ndarray:
        """p(0) to p(window)."""
        width = len(self.query)
        angles = np.arange(self.window + 1)[:, None] * 10_000 ** (-np.arange(0, width, 2) / width)
        return np.concatenate([np.sin(angles), np.cos(angles)], -1, dtype=np.float32)[:, :width]
