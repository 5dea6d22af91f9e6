"""Critics: several networks of action values, behind one encoder."""

from typing import Literal

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from paceline.maths.distributions import pick
from paceline.networks.encoders import Encoder, OwnEncoder
from paceline.networks.inputs import Obs
from paceline.networks.mlp import MLP

Aggregate = Literal["mean", "min"]


class Ensemble(eqx.Module):
    """The members are apart and not stacked, since a CPU is slow at batches of matrix products."""

    encoder: Encoder | OwnEncoder
    members: tuple[MLP, ...]

    def __call__(self, obs: Obs, action: Array) -> Float[Array, "member *batch"]:
        return self.values(self.encode(obs), action)

    def encode(self, obs: Obs) -> Float[Array, "*batch size"]:
        return self.encoder(obs.features)

    def values(self, encoded: Array, action: Array) -> Float[Array, "member *batch"]:
        """`action` may have more leading axes than `encoded`."""
        return jnp.stack([self.value(i, encoded, action) for i in range(len(self.members))])

    def value(self, member: int, encoded: Array, action: Array) -> Float[Array, "*batch"]:
        if jnp.issubdtype(action.dtype, jnp.integer):
            return pick(self.members[member](Obs(encoded)), action)
        encoded = jnp.broadcast_to(encoded, (*action.shape[:-1], encoded.shape[-1]))
        return self.members[member](Obs(encoded), action)[..., 0]


def aggregate(values: Array, how: str) -> Array:
    """Over the first axis: mean, min or max."""
    return getattr(jnp, how)(values, 0)
