"""Random streams. Each comes from (seed, purpose, counter), so none depends on another's use."""

import enum

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

_PURPOSES_APART = 0x2545F491
"""Seeds of one run would have to be this far apart for one's stream to serve another purpose in the other."""


class Purpose(enum.IntEnum):
    WEIGHTS = 0
    FIRST_RESET = 1
    ENV = 2
    ACTING = 3
    SAMPLING = 4
    UPDATE = 5
    EVALUATION = 6
    EVALUATION_ACTING = 7
    DATA = 8
    AUGMENTATION = 9
    COLLECTION = 10
    COLLECTION_ACTING = 11


def stream(seed: ArrayLike, purpose: Purpose, counter: ArrayLike = 0) -> PRNGKeyArray:
    """Philox gives unrelated streams for any two keys, however alike, so the key is written down and not hashed.

    On a CPU it is also straight-line code, where JAX's default generator is a loop.
    """
    words = [jnp.uint32(seed) + np.uint32(purpose * _PURPOSES_APART % 2**32), jnp.uint32(counter)]
    return jax.random.wrap_key_data(jnp.stack(words), impl="philox4x32")


def allow_sharding() -> None:
    """XLA cannot partition a program that has Philox's one special operation, so that is spelt out from now on."""
    mlir.register_lowering(jax.lax.mulhi_p, mlir.lower_fun(_high_half, multiple_results=False))


def _high_half(a: Array, b: Array) -> Array:
    """Of the integers' product, by long multiplication.

    >>> _high_half(jnp.uint32(2**32 - 1), jnp.uint32(2**32 - 3)).item()
    4294967292
    >>> _high_half(jnp.int8(-100), jnp.int8(100)).item()
    -40
    """
    bits = 4 * a.dtype.itemsize
    (a_high, a_low), (b_high, b_low) = ((x >> bits, x & (2**bits - 1)) for x in (a, b))
    middle = a_high * b_low + jax.lax.shift_right_logical(a_low * b_low, a.dtype.type(bits))
    return a_high * b_high + (middle >> bits) + ((a_low * b_high + (middle & (2**bits - 1))) >> bits)


def host_seed(seed: int, purpose: Purpose, counter: int) -> int:
    """The same idea for an env that takes an integer seed."""
    return int(np.random.SeedSequence([seed, purpose, counter]).generate_state(1)[0])


def permutations(key: PRNGKeyArray, count: int, size: int) -> Int[Array, "count size"]:
    """Shuffles of `range(size)`, by the swap-or-not network, which unlike a sort is elementwise.

    Each round pairs x with (pivot − x) mod size, and a hash of the pair says whether the two swap.

    >>> sorted(permutations(jax.random.key(0), 1, 5)[0].tolist())
    [0, 1, 2, 3, 4]
    """

    def swap_or_not(x: Array, draw: tuple[Array, Array]) -> tuple[Array, None]:
        pivot, salt = draw
        partner = jnp.where(x > pivot, pivot + size - x, pivot - x)
        mixed = (jnp.maximum(x, partner) ^ salt) * np.uint32(0x9E3779B1)
        mixed = (mixed ^ (mixed >> 15)) * np.uint32(0x85EBCA6B)
        return jnp.where(mixed >> 31 == 1, partner, x), None

    # A round leaves half of the rows where they were, so it takes about log₂(size) to move them all.
    rounds = size.bit_length() + 10
    pivots, salts = jax.random.bits(key, (2, rounds, count, 1), jnp.uint32)
    in_order = jnp.tile(jnp.arange(size, dtype=jnp.uint32), (count, 1))
    return jax.lax.scan(swap_or_not, in_order, (pivots % size, salts))[0].astype(jnp.int32)
