"""Random shifts of images, as in DrQ. Kostrikov et al. (2020). https://arxiv.org/abs/2004.13649"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from paceline.networks.inputs import Obs

PADDING = 3


def shifted(obs: Obs, offsets: Int[Array, "batch 2"]) -> Obs:
    """Each row's images, moved by its offsets. That is a crop of them once their edges are repeated.

    >>> image = jnp.arange(6).reshape(1, 2, 3, 1)
    >>> shifted(Obs(image), jnp.array([[1, -1]])).arrays[0, ..., 0].tolist()
    [[3, 3, 4], [3, 3, 4]]
    """

    def shift(image: Array, offset: Array) -> Array:
        padded = jnp.pad(image, [(PADDING, PADDING)] * 2 + [(0, 0)], mode="edge")
        return jax.lax.dynamic_slice(padded, (*(offset + PADDING), 0), image.shape)

    return obs._replace(arrays=jax.tree.map(lambda x: jax.vmap(shift)(x, offsets) if x.ndim == 4 else x, obs.arrays))
