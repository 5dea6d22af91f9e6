"""Any network behind a memory: it is given the core's outputs in place of observations."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from paceline.networks.inputs import Obs, Past
from paceline.networks.memory.base import Core
from paceline.networks.mlp import MLP


class Recurrent(eqx.Module):
    embedding: MLP
    core: Core
    heads: Any

    def __call__(self, obs: Obs) -> Any:
        """For whole sequences, which bring their past."""
        assert obs.past is not None
        return self.heads(Obs(self._outputs(obs.past, self._embedded(obs), obs.past.start), obs.mask))

    def blank(self, envs: int) -> Past:
        carry = jax.tree.map(lambda x: jnp.zeros((envs, *x.shape), x.dtype), jax.eval_shape(self.core.blank))
        return Past(carry, jnp.zeros(envs, bool))

    def step(self, past: Past, obs: Obs) -> tuple[Past, Obs]:
        """What to give the heads for one observation of each env."""
        carry, outputs = self.core(past.carry, self._embedded(obs)[None], past.start[None])
        return Past(carry, jnp.zeros_like(past.start)), Obs(outputs[0], obs.mask)

    def with_successors(self, obs: Obs, next_obs: Obs, cut_off: Bool[Array, "time env"]) -> tuple[Any, Any]:
        """A successor is read with the carry of its own episode. Where that terminated, its outputs mean nothing.

        Mostly it is the next step. After a time limit it is put in the next step's place for another pass, which spoils
        the episode that follows. So alternate time limits go in alternate passes, and two are always enough.
        """
        past = obs.past
        assert past is not None
        x = jnp.concatenate([self._embedded(obs), self._embedded(jax.tree.map(lambda x: x[-1:], next_obs))])
        start = jnp.concatenate([past.start, jnp.zeros_like(past.start[:1])])
        outputs, cut_off = self._outputs(past, x, start), cut_off.at[-1].set(False)
        ordinal = jnp.cumsum(cut_off, 0)

        def mend(turn: Array, successors: Array) -> Array:
            chosen = cut_off & (ordinal % 2 != turn)
            swapped = x.at[1:].set(jnp.where(chosen[..., None], self._embedded(next_obs), x[1:]))
            again = self._outputs(past, swapped, start.at[1:].set(start[1:] & ~chosen))
            return jnp.where(chosen[..., None], again[1:], successors)

        successors = jax.lax.fori_loop(0, jnp.minimum(ordinal.max(), 2), mend, outputs[1:])
        return self.heads(Obs(outputs[:-1], obs.mask)), self.heads(Obs(successors, next_obs.mask))

    def _embedded(self, obs: Obs) -> Array:
        return jax.nn.relu(self.embedding(obs))

    def _outputs(self, past: Past, x: Array, start: Array) -> Array:
        return self.core(jax.tree.map(lambda leaf: leaf[0], past.carry), x, start)[1]


def with_successors(network: Any, obs: Obs, next_obs: Obs, cut_off: Array) -> tuple[Any, Any]:
    """A network's outputs for a rollout's observations and for their successors, with or without memory."""
    if isinstance(network, Recurrent):
        return network.with_successors(obs, next_obs, cut_off)
    return network(obs), network(next_obs)


def part_of(network: Any, choose: Callable[[Any], Any]) -> Any:
    """A part of a network, behind its memory if it has one."""
    if isinstance(network, Recurrent):
        return Recurrent(network.embedding, network.core, choose(network.heads))
    return choose(network)
