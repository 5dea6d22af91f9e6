"""What a memory core is: settings that build a function of sequences."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from paceline.fields import Settings, Width

Sequences = Float[Array, "time env width"]
Starts = Bool[Array, "time env"]


class Core(eqx.Module):
    @abc.abstractmethod
    def blank(self) -> Any:
        """One env's carry before it has seen anything: a pytree of zeros."""

    @abc.abstractmethod
    def __call__(self, carry: Any, x: Sequences, start: Starts) -> tuple[Any, Sequences]:
        """The carry's arrays lead with an axis of envs. Where `start` is set, it is cleared before x is read.

        However the time axis is split among calls, the outputs are the same.
        """


class Memory(Settings):
    width: Width = 128
    """Size of the core's inputs and outputs."""

    @abc.abstractmethod
    def build(self, key: PRNGKeyArray) -> Core: ...


def over_time(step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, inputs: Any) -> tuple[Any, Any]:
    """`jax.lax.scan`, but a single step is no loop."""
    if jax.tree.leaves(inputs)[0].shape[0] > 1:
        return jax.lax.scan(step, carry, inputs)
    carry, outputs = step(carry, jax.tree.map(lambda x: x[0], inputs))
    return carry, jax.tree.map(lambda x: x[None], outputs)
