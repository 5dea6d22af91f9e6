"""On-policy experience: the latest rollout, dealt out in shuffled minibatches and then dropped."""

import dataclasses
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import jax
from jaxtyping import Array, Int, PRNGKeyArray

from paceline.errors import InputError
from paceline.maths.random import permutations


@dataclasses.dataclass(frozen=True)
class Rollout:
    envs: int
    length: int
    epochs: int
    minibatches: int
    in_sequences: bool = False
    """A minibatch is some envs with all their steps in order, as a memory needs."""

    warmup_steps = random_steps = 0

    def __post_init__(self) -> None:
        rows = self.envs * self.length
        if self.in_sequences and self.envs % self.minibatches:
            raise InputError(
                f"With memory a minibatch is whole envs, so minibatches={self.minibatches} must divide "
                f"envs={self.envs}. Try minibatches={math.gcd(self.envs, self.minibatches)}."
            )
        # Advantages are standardised within a minibatch, which would turn a lone one into zero.
        if rows % self.minibatches or rows < 2 * self.minibatches:
            fitting = [count for count in range(1, min(rows // 2, 4096) + 1) if rows % count == 0]
            nearest = min(fitting, key=lambda count: abs(count - self.minibatches), default=None)
            raise InputError(
                f"minibatches={self.minibatches} does not divide the rollout of {rows} steps (envs={self.envs} × "
                f"rollout_length={self.length}) into equal parts of two or more. "
                + (f"Try minibatches={nearest}." if nearest else "Raise rollout_length.")
            )

    @property
    def updates_per_iteration(self) -> Fraction:
        return Fraction(self.epochs * self.minibatches)

    @property
    def batch_size(self) -> int:
        return self.envs * self.length // self.minibatches

    def draw(self, key: PRNGKeyArray) -> Int[Array, "update batch"]:
        """The rows or envs of each minibatch. Every epoch uses every one once."""
        order = permutations(key, self.epochs, self.envs if self.in_sequences else self.envs * self.length)
        return order.reshape(self.epochs * self.minibatches, -1)

    def sampler(self, prepared: Any) -> Callable[[Int[Array, " batch"]], Any]:
        """`prepared` has [time, env, ...] arrays."""
        rows = prepared if self.in_sequences else jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), prepared)

        def sample(draw: Int[Array, " batch"]) -> Any:
            index = (slice(None), draw) if self.in_sequences else draw
            return jax.tree.map(lambda column: column.at[index].get(mode="promise_in_bounds"), rows)

        return (lambda _: rows) if self.minibatches == 1 else sample
