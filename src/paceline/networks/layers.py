"""Dense layers and how they start out. Every network takes inputs with any leading batch axes."""

import functools
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.export import is_symbolic_dim
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

_TINY_PRODUCT = 4096
"""Up to this many multiplications, calling a matrix kernel takes longer than doing them in line.
XLA already does a single row's in line."""
_FEW_INPUTS = 8
_SLOW_TO_TRANSPOSE = 128
_WORTH_ROUNDING = 32
"""Narrower layers, which see raw observations or give out values, would lose digits and gain no time."""

precision = jax.make_user_context("float32")
"""Within `with precision(name):`, wide layers round the operands of their products to that type. Sums stay float32."""


class Dense(eqx.Module):
    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        return product(x, self.weight) + self.bias


def product(x: Float[Array, "*batch inputs"], weight: Float[ArrayLike, "inputs outputs"]) -> Array:
    rows = math.prod(x.shape[:-1])
    if not is_symbolic_dim(rows) and 1 < rows <= _TINY_PRODUCT / math.prod(np.shape(weight)):
        return (x[..., None] * weight).sum(-2)
    return _product(x.reshape(-1, x.shape[-1]), weight).reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def _product(x: Float[Array, "batch inputs"], weight: Float[Array, "inputs outputs"]) -> Float[Array, "batch outputs"]:
    if len(weight) <= _FEW_INPUTS:  # As a sum of outer products, it merges into the operation that follows.
        return functools.reduce(jnp.add, (x[:, i, None] * weight[i] for i in range(len(weight))))
    return _matmul(x, weight, _operand_type(weight))


def _product_gradients(operands: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """The usual ones, with a narrow xᵀ written out: XLA's best small CPU kernels take no transposed left operand."""
    x, weight = operands
    kind = _operand_type(weight)
    if min(weight.shape) >= _SLOW_TO_TRANSPOSE and kind == "float32":
        for_weight = x.T @ gradient
    elif x.shape[1] <= gradient.shape[1]:
        for_weight = _matmul(_written_out(x.T.astype(kind)), gradient, kind)
    else:
        for_weight = _written_out(_matmul(_written_out(gradient.T.astype(kind)), x, kind)).T
    return _product(gradient, weight.T), for_weight


def _operand_type(weight: Array) -> str:
    return precision.value if min(weight.shape) >= _WORTH_ROUNDING else "float32"


def _matmul(left: Array, right: Array, kind: str) -> Array:
    # A CPU ignores JAX's own way of asking for this, `default_matmul_precision`.
    return jnp.matmul(left.astype(kind), right.astype(kind), preferred_element_type=jnp.float32)


def _written_out(matrix: Array) -> Array:
    return jax.lax.optimization_barrier(matrix.ravel()).reshape(matrix.shape)


_product.defvjp(lambda x, weight: (_product(x, weight), (x, weight)), _product_gradients)


Layer = Callable[[Array], Array]
Initializer = Callable[[PRNGKeyArray, int, int], Dense]


class Norm(eqx.Module):
    """Standardises along the last axis, then scales and shifts."""

    scale: Float[Array, " size"]
    shift: Float[Array, " size"]

    @classmethod
    def of(cls, size: int) -> "Norm":
        return cls(jnp.ones(size), jnp.zeros(size))

    def __call__(self, x: Array) -> Array:
        return _normalize(x, self.scale, self.shift)


class Normalized(eqx.Module):
    layer: Layer
    norm: Norm

    def __call__(self, x: Array) -> Array:
        return self.norm(self.layer(x))


@jax.custom_vjp
def _normalize(x: Array, scale: Array, shift: Array) -> Array:
    return _normalize_and_keep(x, scale, shift)[0]


def _normalize_and_keep(x: Array, scale: Array, shift: Array) -> tuple[Array, tuple[Array, ...]]:
    centred = x - x.mean(-1, keepdims=True)
    inverse = jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-6)
    return centred * inverse * scale + shift, (centred * inverse, inverse, scale)


def _normalize_gradients(kept: tuple[Array, ...], gradient: Array) -> tuple[Array, Array, Array]:
    """In closed form. Those that JAX derives hold sums of a kind for which XLA's CPU kernels are slow."""
    standard, inverse, scale = kept
    product, batch = gradient * standard, tuple(range(gradient.ndim - 1))
    along, across = ((x @ scale / len(scale))[..., None] for x in (product, gradient))
    return inverse * (gradient * scale - across - standard * along), product.sum(batch), gradient.sum(batch)


_normalize.defvjp(_normalize_and_keep, _normalize_gradients)


def normalized(layer: Layer, outputs: int, wanted: bool) -> Layer:
    return Normalized(layer, Norm.of(outputs)) if wanted else layer


def uniform(key: PRNGKeyArray, inputs: int, outputs: int) -> Dense:
    """Weights and biases within ±1/√inputs, as in PyTorch, where the published settings were found."""
    values = jax.random.uniform(key, (inputs + 1, outputs), minval=-1) * inputs**-0.5
    return Dense(values[:-1], values[-1])


def he_normal(key: PRNGKeyArray, inputs: int, outputs: int) -> Dense:
    """Weights of variance 2/inputs, and zero biases."""
    return Dense(jax.random.normal(key, (inputs, outputs)) * (2 / inputs) ** 0.5, jnp.zeros(outputs))


def lecun_normal(key: PRNGKeyArray, inputs: int, outputs: int) -> Dense:
    """Weights of variance 1/inputs, and zero biases."""
    return Dense(jax.random.normal(key, (inputs, outputs)) * inputs**-0.5, jnp.zeros(outputs))


def glorot(variance: float = 1.0) -> Initializer:
    """Uniform weights with that multiple of the variance 2/(inputs + outputs), and zero biases."""

    def initialize(key: PRNGKeyArray, inputs: int, outputs: int) -> Dense:
        limit = (6 * variance / (inputs + outputs)) ** 0.5
        return Dense(jax.random.uniform(key, (inputs, outputs), minval=-1) * limit, jnp.zeros(outputs))

    return initialize


def orthogonal(gain: float) -> Initializer:
    """Orthogonal weights times `gain`, and zero biases."""

    def initialize(key: PRNGKeyArray, inputs: int, outputs: int) -> Dense:
        def draw(key: PRNGKeyArray) -> Array:
            return jax.nn.initializers.orthogonal(gain)(key, (inputs, outputs))

        # On a CPU a batched QR waits for the thread pool that it runs in, and a few at once never end.
        weight = jax.lax.platform_dependent(key, cpu=jax.custom_batching.sequential_vmap(draw), default=draw)
        return Dense(weight, jnp.zeros(outputs))

    return initialize
