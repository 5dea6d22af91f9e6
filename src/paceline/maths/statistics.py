"""Running means and variances."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

_LIMIT = 10.0
_SMALLEST_VARIANCE = 1e-37
"""Just above the smallest normal float32."""


class Moments(NamedTuple):
    """The mean and variance of everything seen so far, merged batch by batch.

    >>> seen = Moments.start(()).add(jnp.array([1.0, 3.0])).add(jnp.array([5.0, 7.0]))
    >>> round(seen.mean.item(), 2), round(seen.variance.item(), 2)
    (4.0, 5.0)
    """

    mean: Float[Array, "*shape"]
    variance: Float[Array, "*shape"]
    weight: Float[Array, ""]
    mean_owed: Float[Array, "*shape"]
    weight_owed: Float[Array, ""]
    """What rounding has left out so far. Late in a run, one value's share is too small for float32 to add."""

    @classmethod
    def start(cls, shape: tuple[int, ...]) -> "Moments":
        """With no weight: even a small one on a mean of 0 inflates the variance of values that lie far from it."""
        return cls(jnp.zeros(shape), jnp.ones(shape), jnp.float32(0), jnp.zeros(shape), jnp.float32(0))

    def add(self, values: Float[Array, "*batch_and_shape"]) -> "Moments":
        values = values.reshape(-1, *self.mean.shape)
        weight, weight_owed = _add_exactly(self.weight, len(values) + self.weight_owed)
        new = len(values) / weight
        old = 1 - new
        shift, batch_variance = self._compute_shift_and_variance(values)
        variance = old * self.variance + new * batch_variance + old * new * shift**2
        mean, mean_owed = _add_exactly(self.mean, new * shift + self.mean_owed)
        return type(self)(mean, variance, weight, mean_owed, weight_owed)

    def scale(self, values: Array) -> Array:
        """Divide by the standard deviation, and clip to ±10."""
        return jnp.clip(values / jnp.sqrt(self.variance + 1e-8), -_LIMIT, _LIMIT)

    def standardize(self, values: Array) -> Array:
        return self.scale(values - self.mean)

    def _compute_shift_and_variance(self, values: Array) -> tuple[Array, Array]:
        return values.mean(0) - self.mean, values.var(0)


class ScaleFreeMoments(Moments):
    """Moments whose results are the same in any units, as no constant of theirs has a unit.

    Variances are float32, so deviations from 1e-18 to 1e18 are covered.

    >>> ScaleFreeMoments.start(()).add(jnp.array([1e-9, 3e-9])).standardize(jnp.array(4e-9)).round(3).item()
    2.0
    """

    def scale(self, values: Array) -> Array:
        """Divide by the root mean square, which unlike the deviation is not 0 for a constant.

        Nothing is clipped, since that would change the worth of a rare large reward.
        """
        return values / jnp.sqrt(jnp.maximum(self.variance + self.mean**2, _SMALLEST_VARIANCE))

    def standardize(self, values: Array) -> Array:
        """Subtract the mean, divide by the deviation, and clip to ±10. Before any `add`, the result is 0."""
        gain = jnp.where(self.weight > 0, 1 / jnp.sqrt(jnp.maximum(self.variance, _SMALLEST_VARIANCE)), 0)
        return jnp.clip((values - self.mean) * gain, -_LIMIT, _LIMIT)

    def _compute_shift_and_variance(self, values: Array) -> tuple[Array, Array]:
        # Relative to the first row, a large offset costs the sums no digits, and a constant's variance is exactly 0.
        differences = values - values[0]
        return values[0] - self.mean + differences.mean(0), differences.var(0)


NORMALIZERS = {"standard": Moments, "scale-free": ScaleFreeMoments}
"""By the value of the `normalizer` setting."""


def _add_exactly(total: Array, step: Array) -> tuple[Array, Array]:
    """The rounded sum, and the part of `step` that is not in it (Kahan)."""
    rounded = total + step
    return rounded, step - (rounded - total)
