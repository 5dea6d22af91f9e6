"""Losses for each example; the caller takes the mean."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float


def clipped_surrogate_loss(
    ratio: Float[Array, "*batch"], advantage: Float[Array, "*batch"], clip: ArrayLike
) -> Float[Array, "*batch"]:
    """PPO's policy loss, which stops rewarding a change once the probability ratio ρ has moved by ε.

        L = −min(ρA, clip(ρ, 1 − ε, 1 + ε)A)

    Schulman et al. (2017). https://arxiv.org/abs/1707.06347

    >>> clipped_surrogate_loss(jnp.array([2.0, 2.0]), jnp.array([1.0, -1.0]), 0.25).tolist()
    [-1.25, 2.0]
    """
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def expectile_loss(error: Float[Array, "*batch"], expectile: ArrayLike) -> Float[Array, "*batch"]:
    """The squared error, weighted by κ where the target lies above and by 1 − κ where below.

    >>> expectile_loss(jnp.array([2.0, -2.0]), 0.75).tolist()
    [3.0, 1.0]
    """
    return jnp.abs(expectile - (error < 0)) * error**2


def clipped_value_loss(
    value: Float[Array, "*batch"], old: Float[Array, "*batch"], target: Float[Array, "*batch"], clip: ArrayLike
) -> Float[Array, "*batch"]:
    """Half the squared error, with no credit for moving further than ε from the old value.

        L = ½ max((V − R)², (V_old + clip(V − V_old, −ε, ε) − R)²)

    >>> clipped_value_loss(jnp.array([3.0, -1.0]), jnp.zeros(2), jnp.full(2, 3.0), 1.0).tolist()
    [2.0, 8.0]
    """
    held_back = old + jnp.clip(value - old, jnp.negative(clip), clip)
    return 0.5 * jnp.maximum((value - target) ** 2, (held_back - target) ** 2)
