"""A flow policy: a field of velocities that carries noise to actions. Lipman et al. (2023)."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from paceline.networks.inputs import Obs
from paceline.networks.layers import Dense, product
from paceline.networks.mlp import MLP

Context = Float[Array, "*batch width"]
Actions = Float[Array, "*batch action"]


class Flow(eqx.Module):
    """v(s, x, t). The first layer is taken apart, so that its product with s is made once for any number of x."""

    mlp: MLP
    """On the observation, x, and t or its features."""
    steps: int = eqx.field(static=True)
    time_features: int = eqx.field(static=True)
    """Sines and cosines of t; 1 for t itself."""

    def context(self, obs: Obs) -> Context:
        encoded = self.mlp.encoder(obs.features)
        return product(encoded, self._entry.weight[: encoded.shape[-1]]) + self._entry.bias

    def error(self, context: Context, action: Actions, key: PRNGKeyArray) -> Float[Array, "*batch"]:
        """Flow matching: the mean square of v(s, (1 − t)x₀ + ta, t) − (a − x₀)."""
        noise_key, time_key = jax.random.split(key)
        noise, time = jax.random.normal(noise_key, action.shape), jax.random.uniform(time_key, (*action.shape[:-1], 1))
        velocity = self._velocity(context + self._timing(time), (1 - time) * noise + time * action)
        return ((velocity - (action - noise)) ** 2).mean(-1)

    def sample(self, context: Context, noise: Actions) -> Actions:
        """By Euler's method, clipped once at the end."""

        def step(x: Actions, timing: Array) -> tuple[Actions, None]:
            return x + self._velocity(context + timing, x) / self.steps, None

        times = np.arange(self.steps, dtype=np.float32)[:, None] / self.steps
        return jnp.clip(jax.lax.scan(step, noise, self._timing(jnp.asarray(times)))[0], -1, 1)

    @property
    def _entry(self) -> Dense:
        entry = self.mlp.layers[0]
        assert isinstance(entry, Dense)
        return entry

    def _timing(self, time: Float[Array, "*batch 1"]) -> Context:
        if self.time_features > 1:
            angles = time * np.geomspace(1, 1e-4, self.time_features // 2, dtype=np.float32)
            time = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)
        return product(time, self._entry.weight[-self.time_features :])

    def _velocity(self, context: Context, x: Actions) -> Actions:
        weight = self._entry.weight[: -self.time_features][-x.shape[-1] :]
        return self.mlp.beyond_first_layer(context + product(x, weight))
