"""What a network is given."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from paceline.maths.distributions import masked

Features = Array | dict[str, Array]
"""One array, or one for each part of a Dict or Tuple, by name. Each is a vector or a [height, width, channel] image."""


class Past(NamedTuple):
    """What a memory needs to read on. With sequences, the carry is that before their first step, on an axis of 1."""

    carry: Any
    start: Bool[Array, "*time env"]
    """Set where an observation opens an episode."""


class Obs(NamedTuple):
    """A batch of observations, ready for a network."""

    arrays: Features
    """Pixels are still bytes, so that shuffling a rollout moves a quarter of the memory."""
    mask: Bool[Array, "*batch action"] | None = None
    """Which actions the env allows, if it says."""
    past: Past | None = None

    @property
    def features(self) -> Features:
        return jax.tree.map(lambda x: x / 255 if x.dtype == jnp.uint8 else x, self.arrays)

    def masked(self, scores: Float[Array, "*batch action"]) -> Float[Array, "*batch action"]:
        """Logits or action values, in which no maximum or softmax will find an action that is not allowed."""
        return masked(scores, self.mask)
