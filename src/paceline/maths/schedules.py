"""How a quantity, such as a learning rate, goes from one value to another."""

import math
from typing import Literal

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

Schedule = Literal["constant", "linear", "cosine", "exponential"]

_TIME_CONSTANTS = 5


def anneal(schedule: Schedule, start: ArrayLike, end: ArrayLike, time: ArrayLike) -> Array:
    """`start` at time 0, and `end` from time 1 on. The share of the way that is still to go is

        linear: 1 − t,   cosine: (1 + cos πt)/2,   exponential: (e⁻⁵ᵗ − e⁻⁵)/(1 − e⁻⁵)

    >>> [anneal("linear", 1.0, 0.5, time).item() for time in (0.0, 0.5, 2.0)]
    [1.0, 0.75, 0.5]
    """
    time = jnp.minimum(time, 1)
    match schedule:
        case "constant":
            return jnp.asarray(start)
        case "linear":
            to_go = 1 - time
        case "cosine":
            to_go = (1 + jnp.cos(jnp.pi * time)) / 2
        case "exponential":
            to_go = jnp.expm1(_TIME_CONSTANTS * (1 - time)) / math.expm1(_TIME_CONSTANTS)
    return to_go * start + (1 - to_go) * end
