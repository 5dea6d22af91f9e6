"""Small arrays of any type, side by side in one.

A CPU pays for each array that a loop carries or writes out, however small it is.
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt32

_LARGE = 256


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Bundle:
    """A pytree, bit for bit. Axes that are added in front, as by `scan`, are kept by `unbundle`.

    >>> [leaf.tolist() for leaf in bundle((jnp.array([0.5]), jnp.array(-3), jnp.array(True))).unbundle()]
    [[0.5], -3, True]
    """

    words: UInt32[Array, "*leading word"]
    apart: tuple[Array, ...]
    structure: Any = dataclasses.field(metadata={"static": True})
    types: tuple[tuple[tuple[int, ...], Any], ...] = dataclasses.field(metadata={"static": True})

    def unbundle(self) -> Any:
        leaves, apart, start = [], iter(self.apart), 0
        for shape, dtype in self.types:
            if _fits(shape, dtype):
                words = self.words[..., start : start + math.prod(shape)].reshape(self.words.shape[:-1] + shape)
                leaves.append(words != 0 if dtype == jnp.bool_ else words.view(dtype))
                start += math.prod(shape)
            else:
                leaves.append(next(apart))
        return jax.tree.unflatten(self.structure, leaves)


def bundle(tree: Any) -> Bundle:
    leaves, structure = jax.tree.flatten(tree)
    small = [leaf.ravel() for leaf in leaves if _fits(leaf.shape, leaf.dtype)]
    words = [leaf.astype(jnp.uint32) if leaf.dtype == jnp.bool_ else leaf.view(jnp.uint32) for leaf in small]
    apart = tuple(leaf for leaf in leaves if not _fits(leaf.shape, leaf.dtype))
    types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    return Bundle(jnp.concatenate([jnp.zeros(0, jnp.uint32), *words]), apart, structure, types)


def _fits(shape: tuple[int, ...], dtype: Any) -> bool:
    return math.prod(shape) < _LARGE and dtype in (jnp.float32, jnp.int32, jnp.uint32, jnp.bool_)
