"""A memory core of one's own: fading sums of its input, each unit at a rate that it learns.

paceline train ppo TMaze memory=examples/leaky_memory.py:Leaky memory.longest=50
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from paceline.fields import Count
from paceline.networks.memory.base import Core, Memory, over_time


class Leaky(Memory):
    longest: Count = 100
    """Steps over which the slowest unit fades at first."""

    def build(self, key: PRNGKeyArray) -> Core:
        return Sums(jnp.linspace(0, jnp.log(self.longest), self.width))


class Sums(Core):
    keep_logits: Array

    def blank(self) -> Array:
        return jnp.zeros_like(self.keep_logits)

    def __call__(self, carry: Array, x: Array, start: Array) -> tuple[Array, Array]:
        keep = jax.nn.sigmoid(self.keep_logits)

        def step(total: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            total = keep * jnp.where(now[1][:, None], 0, total) + jnp.sqrt(1 - keep**2) * now[0]
            return total, total

        return over_time(step, carry, (x, start))
