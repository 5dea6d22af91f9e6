"""What the GRU and the LSTM share: a cell that is fed its own last output through one matrix."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from paceline.networks.layers import orthogonal, product
from paceline.networks.memory.base import Starts, over_time

Cell = Callable[[tuple[Array, ...], Array, Any], tuple[Array, ...]]
"""From the carry, the feedback and a step's inputs to the next carry, whose first array is the output."""


def orthogonal_gates(key: PRNGKeyArray, width: int, gates: int) -> Array:
    return jnp.hstack(jax.vmap(lambda key: orthogonal(1)(key, width, width).weight)(jax.random.split(key, gates)))


def recur(cell: Cell, weight: Array, carry: tuple[Array, ...], inputs: tuple[Array, Any], start: Starts) -> tuple:
    """The feedback is the last output times `weight`, plus the first of `inputs`. The second goes to the cell."""
    return _recur(cell, weight, inputs[0], carry, inputs[1], start)


def _steps(cell: Cell, weight: Array, offsets: Array, carry: Any, inputs: Any, start: Starts) -> tuple[Any, Array]:
    def step(carry: Any, now: tuple[Array, Any, Array]) -> tuple[Any, Array]:
        offset, given, starts = now
        carry = tuple(jnp.where(starts[:, None], 0, each) for each in carry)
        carry = jax.checkpoint(cell, prevent_cse=False)(carry, product(carry[0], weight) + offset, given)
        return carry, carry[0]

    return over_time(step, carry, (offsets, inputs, start))


def _forward(cell: Cell, weight: Array, offsets: Array, carry: Any, inputs: Any, start: Starts) -> tuple[Any, Any]:
    result, pull_back = jax.vjp(functools.partial(_steps, cell, weight, start=start), offsets, carry, inputs)
    fed_back = jnp.where(start[..., None], 0, jnp.concatenate([carry[0][None], result[1][:-1]]))
    return result, (pull_back, fed_back)


def _backward(cell: Cell, kept: Any, gradient: Any) -> tuple[Any, ...]:
    """The matrix's gradient is one product after the loop, and not a sum that every step adds to."""
    pull_back, fed_back = kept
    for_offsets, *others = pull_back(gradient)
    return jnp.einsum("tni,tno->io", fed_back, for_offsets), for_offsets, *others, None


_recur = jax.custom_vjp(_steps, nondiff_argnums=(0,))
_recur.defvjp(_forward, _backward)
