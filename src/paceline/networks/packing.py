"""Weights held in few arrays.

A CPU pays for each operation, so an optimiser that visits a dozen small arrays is slower than one that
visits a single vector. Large arrays stay apart: copying them in and out would cost more than it saves.
"""

import dataclasses
import math
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Network = TypeVar("Network")

_LARGE = 2**14


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Packed(Generic[Network]):
    """Any pytree of float arrays. Elementwise maths on it is the same maths on the network.

    >>> pack({"weight": jnp.ones((1, 2)), "bias": jnp.zeros(2)}).small.tolist()
    [0.0, 0.0, 1.0, 1.0]
    """

    small: Float[Array, "*leading size"]
    large: tuple[Array, ...]
    structure: Any = dataclasses.field(metadata={"static": True})
    shapes: tuple[tuple[int, ...], ...] = dataclasses.field(metadata={"static": True})

    def unpack(self) -> Network:
        leaves, large, start = [], iter(self.large), 0
        for shape in self.shapes:
            size = math.prod(shape)
            if size >= _LARGE:
                leaves.append(next(large))
            else:
                leaves.append(self.small[..., start : start + size].reshape(self.small.shape[:-1] + shape))
                start += size
        return jax.tree.unflatten(self.structure, leaves)


def pack(network: Network) -> Packed[Network]:
    leaves, structure = jax.tree.flatten(network)
    small = jnp.concatenate([jnp.zeros(0), *(leaf.ravel() for leaf in leaves if leaf.size < _LARGE)])
    large = tuple(leaf for leaf in leaves if leaf.size >= _LARGE)
    return Packed(small, large, structure, tuple(leaf.shape for leaf in leaves))
