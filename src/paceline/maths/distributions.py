"""Distributions over actions. Each samples from noise drawn beforehand; no noise gives the mode."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

IMPOSSIBLE = -1e15
"""The logit or value of an action that is not allowed. It is finite, so that zero times it is zero."""
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def masked(scores: Float[Array, "*batch action"], allowed: Bool[Array, "*batch action"] | None) -> Array:
    return scores if allowed is None else jnp.where(allowed, scores, IMPOSSIBLE)


def pick(values: Float[Array, "*batch action"], action: Int[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Each row's entry for its action. A masked sum, because the gradient of a gather is a slow scatter.

    >>> pick(jnp.array([[1.0, 2.0], [3.0, 4.0]]), jnp.array([1, 0])).tolist()
    [2.0, 3.0]
    """
    return jnp.where(jnp.arange(values.shape[-1]) == action[..., None], values, 0).sum(-1)


class Categorical(NamedTuple):
    logits: Float[Array, "*batch action"]

    def sample(self, gumbel: Float[Array, "*batch action"] | None) -> Int[Array, "*batch"]:
        return jnp.argmax(self.logits if gumbel is None else self.logits + gumbel, -1)

    def log_prob(self, action: Int[Array, "*batch"]) -> Float[Array, "*batch"]:
        return pick(jax.nn.log_softmax(self.logits), action)

    def entropy(self) -> Float[Array, "*batch"]:
        log_probs = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(log_probs) * log_probs).sum(-1)


class MultiCategorical(NamedTuple):
    """Independent choices among `sizes` options, whose logits are laid end to end.

    >>> MultiCategorical(jnp.array([1.0, 0.0, -3.0, -2.0, -1.0]), (2, 3)).sample(None).tolist()
    [0, 2]
    """

    logits: Float[Array, "*batch option"]
    sizes: tuple[int, ...]

    def sample(self, gumbel: Float[Array, "*batch option"] | None) -> Int[Array, "*batch choice"]:
        return self._each(self.logits if gumbel is None else self.logits + gumbel).sample(None)

    def log_prob(self, action: Int[Array, "*batch choice"]) -> Float[Array, "*batch"]:
        return self._each(self.logits).log_prob(action).sum(-1)

    def entropy(self) -> Float[Array, "*batch"]:
        return self._each(self.logits).entropy().sum(-1)

    def _each(self, logits: Array) -> Categorical:
        """A row for each choice, filled up with impossible options."""
        if len(set(self.sizes)) == 1:
            return Categorical(logits.reshape(*logits.shape[:-1], len(self.sizes), -1))
        exists = np.arange(max(self.sizes)) < np.array(self.sizes)[:, None]
        return Categorical(jnp.where(exists, logits[..., exists.cumsum().reshape(exists.shape) - 1], -1e30))


class Gaussian(NamedTuple):
    """Independent in each dimension. Log-probabilities and entropies are summed over them."""

    mean: Float[Array, "*batch action"]
    log_std: Float[Array, "*#batch action"]

    def sample(self, normal: Float[Array, "*batch action"] | None) -> Float[Array, "*batch action"]:
        return self.mean if normal is None else self.mean + jnp.exp(self.log_std) * normal

    def log_prob(self, action: Float[Array, "*batch action"]) -> Float[Array, "*batch"]:
        return _log_density((action - self.mean) * jnp.exp(-self.log_std), self.log_std).sum(-1)

    def entropy(self) -> Float[Array, "*batch"]:
        return jnp.broadcast_to(self.log_std + 0.5 + _LOG_ROOT_TWO_PI, self.mean.shape).sum(-1)


class SquashedGaussian(NamedTuple):
    """a = tanh x, where x is Gaussian."""

    inner: Gaussian

    def sample(self, normal: Float[Array, "*batch action"] | None) -> Float[Array, "*batch action"]:
        return jnp.tanh(self.inner.sample(normal))

    def sample_with_log_prob(
        self, normal: Float[Array, "*batch action"]
    ) -> tuple[Float[Array, "*batch action"], Float[Array, "*batch"]]:
        """Works from x and never inverts tanh, so it stays finite when an action lies on a bound.

        log π(a) = log N(x) − Σ log(1 − tanh²x),   log(1 − tanh²x) = 2(log 2 − x − softplus(−2x))
        """
        x = self.inner.sample(normal)
        log_slope = 2 * (math.log(2) - x - jax.nn.softplus(-2 * x))
        return jnp.tanh(x), (_log_density(normal, self.inner.log_std) - log_slope).sum(-1)


def _log_density(standardized: Array, log_std: Array) -> Array:
    return -0.5 * standardized**2 - log_std - _LOG_ROOT_TWO_PI
