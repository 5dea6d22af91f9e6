"""A convolution over images whose channels come last.

XLA's own gradients of a convolution are some forty times slower on a CPU once they are inside a loop, where it does
not rearrange them for its fast kernels. So for a CPU they are written here as a matrix product and a plain convolution.
"""

import functools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.export import is_symbolic_dim
from jaxtyping import Array, Float, PRNGKeyArray

from paceline.networks.layers import Dense, Initializer

Images = Float[Array, "batch height width channel"]
Kernel = Float[Array, "side side inputs outputs"]

_SMALL_IMAGE = 1024
"""Up to this many numbers, one matrix product over all patches is faster than a convolution."""
_PATCHES_IN_CACHE = 2**20


class Conv(eqx.Module):
    """A dense layer applied to every square patch. `side` is a multiple of `stride`."""

    filters: Dense
    side: int = eqx.field(static=True)
    stride: int = eqx.field(static=True)
    padding: int = eqx.field(static=True)

    def __init__(
        self,
        key: PRNGKeyArray,
        body: Initializer,
        inputs: int,
        outputs: int,
        side: int,
        stride: int = 1,
        padding: int = 0,
    ) -> None:
        self.filters = body(key, side * side * inputs, outputs)
        self.side, self.stride, self.padding = side, stride, padding

    def __call__(self, x: Images) -> Images:
        x = _padded(x, self.padding)
        if self.padding == 0 and not is_symbolic_dim(x.shape[0]) and math.prod(x.shape[1:]) <= _SMALL_IMAGE:
            return self.filters(_patches(x, self.side, self.stride))
        kernel = self.filters.weight.reshape(self.side, self.side, x.shape[-1], -1)
        return _convolve(x, kernel, self.stride) + self.filters.bias


def _padded(x: Images, margin: int) -> Images:
    return jnp.pad(x, [(0, 0), (margin, margin), (margin, margin), (0, 0)])


def _patches(x: Images, side: int, stride: int) -> Float[Array, "batch rows columns patch"]:
    """Each line of a patch is contiguous in the image, so it is copied in one piece."""
    _, height, width, channels = x.shape
    tops, lefts = (np.arange(0, size - side + 1, stride) for size in (height, width))
    starts = ((tops[:, None, None] + np.arange(side)) * width + lefts[:, None]) * channels

    def lines(image: Array) -> Array:
        return jax.vmap(lambda start: jax.lax.dynamic_slice(image, (start,), (side * channels,)))(
            np.uint32(starts.ravel())
        )

    return jax.vmap(lines)(x.reshape(len(x), -1)).reshape(len(x), len(tops), len(lefts), -1)


def _plain(x: Images, kernel: Kernel, stride: int) -> Images:
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _for_kernel(x: Images, gradient: Images, side: int, stride: int) -> Kernel:
    """Patches times gradients, for as many images at a time as keep their patches in the cache."""
    outputs, patch = gradient.shape[-1], side * side * x.shape[-1]
    most = max(_PATCHES_IN_CACHE // (math.prod(gradient.shape[1:3]) * patch), 1)
    count = max(count for count in range(1, most + 1) if len(x) % count == 0)

    def add(total: Array, chunk: tuple[Images, ...]) -> tuple[Array, None]:
        return total + chunk[1].reshape(-1, outputs).T @ _patches(chunk[0], side, stride).reshape(-1, patch), None

    chunks = tuple(each.reshape(-1, count, *each.shape[1:]) for each in (x, gradient))
    return jax.lax.scan(add, jnp.zeros((outputs, patch)), chunks)[0].T.reshape(side, side, -1, outputs)


def _for_images(x: Images, kernel: Kernel, gradient: Images, stride: int) -> Images:
    """A convolution with the kernel mirrored, whose channels hold a block of stride × stride pixels."""
    (batch, height, width, inputs), reach = x.shape, len(kernel) // stride
    mirrored = kernel.reshape(reach, stride, reach, stride * inputs, -1)[::-1, :, ::-1].transpose(0, 2, 4, 1, 3)
    mirrored = jax.lax.optimization_barrier(mirrored.ravel()).reshape(reach, reach, -1, stride * stride * inputs)
    blocks = _plain(_padded(gradient, reach - 1), mirrored, 1)
    rows = blocks.shape[1]
    covered = (
        blocks.reshape(batch, rows, -1, stride, stride * inputs)
        .swapaxes(2, 3)
        .reshape(batch, rows * stride, -1, inputs)
    )
    return jnp.pad(covered, [(0, 0), (0, height - covered.shape[1]), (0, width - covered.shape[2]), (0, 0)])


def _gradients(stride: int, operands: tuple[Images, Kernel], gradient: Images) -> tuple[Images, Kernel]:
    x, kernel = operands
    return jax.lax.platform_dependent(
        cpu=lambda: (_for_images(x, kernel, gradient, stride), _for_kernel(x, gradient, len(kernel), stride)),
        default=lambda: jax.vjp(functools.partial(_plain, stride=stride), x, kernel)[1](gradient),
    )


_convolve = jax.custom_vjp(_plain, nondiff_argnums=(2,))
_convolve.defvjp(lambda x, kernel, stride: (_plain(x, kernel, stride), (x, kernel)), _gradients)
