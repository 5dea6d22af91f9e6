"""Convolutional networks, from a batch of images to a batch of vectors."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from paceline.errors import InputError
from paceline.networks.convolution import Conv, Images
from paceline.networks.layers import Initializer, Layer, normalized


class MinAtar(eqx.Module):
    """Sixteen unpadded 3×3 filters and a ReLU. Young and Tian (2019). https://arxiv.org/abs/1903.03176"""

    filters: Layer

    def __init__(self, key: PRNGKeyArray, shape: tuple[int, ...], body: Initializer, layer_norm: bool) -> None:
        self.filters = normalized(Conv(key, body, shape[-1], 16, side=3), 16, layer_norm)

    def __call__(self, x: Images) -> Float[Array, "batch size"]:
        return jax.nn.relu(self.filters(x)).reshape(x.shape[0], -1)


class Nature(eqx.Module):
    """Three convolutions and a dense layer of 512, each with a ReLU. Mnih et al. (2015)."""

    convolutions: tuple[Layer, ...]
    dense: Layer
    smallest_side: ClassVar[int] = 36

    def __init__(self, key: PRNGKeyArray, shape: tuple[int, ...], body: Initializer, layer_norm: bool) -> None:
        height, width, inputs = shape
        if min(height, width) < self.smallest_side:
            raise InputError(
                f"encoder=nature needs images of {self.smallest_side} pixels a side or more, and these are "
                f"{height} by {width}. Use encoder=auto or encoder=impala."
            )
        keys, convolutions = iter(jax.random.split(key, 4)), []
        for outputs, side, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
            convolutions.append(normalized(Conv(next(keys), body, inputs, outputs, side, stride), outputs, layer_norm))
            height, width, inputs = (height - side) // stride + 1, (width - side) // stride + 1, outputs
        self.convolutions = tuple(convolutions)
        self.dense = normalized(body(next(keys), height * width * inputs, 512), 512, layer_norm)

    def __call__(self, x: Images) -> Float[Array, "batch 512"]:
        for convolution in self.convolutions:
            x = jax.nn.relu(convolution(x))
        return jax.nn.relu(self.dense(x.reshape(x.shape[0], -1)))


class Impala(eqx.Module):
    """Three stages of a convolution, a max-pool and residual blocks, then a dense layer.

    Espeholt et al. (2018). https://arxiv.org/abs/1802.01561
    """

    stages: tuple[tuple[Conv, ...], ...]
    dense: Layer

    def __init__(
        self,
        key: PRNGKeyArray,
        shape: tuple[int, ...],
        body: Initializer,
        layer_norm: bool,
        blocks: int = 2,
        channels: tuple[int, ...] = (16, 32, 32),
        size: int = 512,
    ) -> None:
        (height, width, inputs), stages = shape, []
        keys = iter(jax.random.split(key, 3 * (1 + 2 * blocks) + 1))
        for outputs in channels:
            sizes = (inputs, *[outputs] * (2 * blocks))
            stages.append(tuple(Conv(next(keys), body, size, outputs, side=3, padding=1) for size in sizes))
            height, width, inputs = -(-height // 2), -(-width // 2), outputs
        self.stages = tuple(stages)
        self.dense = normalized(body(next(keys), height * width * inputs, size), size, layer_norm)

    def __call__(self, x: Images) -> Float[Array, "batch size"]:
        for entry, *residual in self.stages:
            x = _pooled(entry(x))
            for first, second in zip(residual[::2], residual[1::2], strict=True):
                x = x + second(jax.nn.relu(first(jax.nn.relu(x))))
        return jax.nn.relu(self.dense(jax.nn.relu(x).reshape(x.shape[0], -1)))


def _pooled(x: Images) -> Images:
    """The largest in each 3×3 window, at a stride of 2. As slices, since `reduce_window` does not survive export.

    >>> _pooled(jnp.arange(12.0).reshape(1, 3, 4, 1))[0, ..., 0].tolist()
    [[6.0, 7.0], [10.0, 11.0]]
    """
    x = jnp.pad(x, [(0, 0), *((side % 2, 1) for side in x.shape[1:3]), (0, 0)], constant_values=-jnp.inf)
    for axis in (1, 2):
        x = functools.reduce(
            jnp.maximum, (jax.lax.slice_in_dim(x, i, x.shape[axis] - 2 + i, 2, axis) for i in range(3))
        )
    return x


VISION: dict[str, Callable[..., Any]] = {
    "minatar": MinAtar,
    "nature": Nature,
    "impala": Impala,
    "impala-small": functools.partial(Impala, blocks=1),
    "impala-large": functools.partial(Impala, channels=(64, 128, 128), size=1024),
}
