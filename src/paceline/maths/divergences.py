"""Statistical divergences, by the slope of the concave function that each applies to a reward."""

import math
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Divergence = Literal["chi", "kl", "kl_fix", "kl2", "js", "hellinger"]
_MARGIN, _LOWEST = 0.05, -10.0


def slope(divergence: Divergence, reward: Float[Array, "*critic batch"]) -> Array:
    """φ′(R), held constant. R is kept inside each domain, and from overflowing.

    >>> [round(slope(each, jnp.zeros(1)).item(), 3) for each in ("chi", "kl", "kl_fix", "kl2", "js", "hellinger")]
    [1.0, 0.368, 1.0, 1.0, 1.0, 1.0]
    """
    reward = jax.lax.stop_gradient(reward)
    match divergence:
        case "chi":
            return jnp.ones_like(reward)
        case "kl" | "kl_fix":
            return jnp.exp(-jnp.maximum(reward, _LOWEST) - (divergence == "kl"))
        case "kl2":
            return reward.shape[-1] * jax.nn.softmax(-reward)
        case "js":
            return 1 / (2 * jnp.exp(jnp.maximum(reward, _MARGIN - math.log(2))) - 1)
        case "hellinger":
            return 1 / (1 + jnp.maximum(reward, _MARGIN - 1)) ** 2
