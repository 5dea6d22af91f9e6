"""Copies of a compiled env, stepped together and reset when their episodes end."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from paceline.envs.interface import CompiledEnv, Outcome, Position
from paceline.envs.observations import Raw
from paceline.maths.random import Purpose, stream

_LARGEST_PREDRAWN_START = 64
_COPIES_PER_SPARE, _COPIES_PER_DEAL = 4, 16


class Pool(NamedTuple):
    """Starts made in bulk, for an env whose reset is costly. Each is used once; when all are, it is refilled."""

    starts: Position
    used: Array


class Standing(NamedTuple):
    obs: Raw
    state: Any
    pool: Pool | None = None


class Chance(NamedTuple):
    """All that is random in one step of every copy."""

    step_keys: PRNGKeyArray
    starts: Position | PRNGKeyArray
    """A fresh start for each copy, used if its episode ends: ready if small, else the key to make it."""


@dataclasses.dataclass(frozen=True)
class CompiledCopies:
    env: CompiledEnv
    count: int

    def reset(self, key: PRNGKeyArray) -> Standing:
        starts = jax.vmap(self.env.reset)(jax.random.split(key, self.count + self._spares))
        pool = Pool(jax.tree.map(lambda x: x[self.count :], starts), jnp.int32(0)) if self._spares else None
        obs, state = jax.tree.map(lambda x: x[: self.count], starts)
        return Standing(obs, state, pool)

    def draw(self, key: PRNGKeyArray, steps: int) -> Chance:
        """For that many steps, along a first axis."""
        step_keys, starts = jax.random.split(key, (2, steps, self.count))
        return Chance(step_keys, jax.vmap(jax.vmap(self.env.reset))(starts) if self._starts_are_small else starts)

    def step(self, standing: Standing, action: Array, chance: Chance) -> tuple[Standing, Outcome]:
        """Where each copy goes on from, and what its step led to before any reset."""
        outcome = jax.vmap(self.env.step)(chance.step_keys, standing.state, self.env.spaces.action.to_env(action))
        ended = outcome.terminated | outcome.truncated
        if standing.pool is not None:
            position, pool = self._deal(outcome.position, standing.pool, ended, chance.starts)
            return Standing(*position, pool), outcome
        starts = chance.starts if isinstance(chance.starts, Position) else jax.vmap(self.env.reset)(chance.starts)
        return Standing(*jax.vmap(_choose)(ended, starts, outcome.position)), outcome

    def _deal(self, position: Position, pool: Pool, ended: Array, keys: Any) -> tuple[Position, Pool]:
        """In loops and not branches, since those are still skipped when seeds are vmapped."""
        hand, nobody = math.ceil(self.count / _COPIES_PER_DEAL), self.count

        def deal(carry: tuple[Position, Pool, Array]) -> tuple[Position, Pool, Array]:
            position, pool, waiting = carry

            def refill(pool: Pool) -> Pool:
                # The keys depend on the loop's carry, so that XLA cannot move the reset out and always pay for it.
                fresh = jax.vmap(jax.random.fold_in, (0, None))(keys[: self._spares], waiting.sum() + pool.used)
                return Pool(jax.vmap(self.env.reset)(fresh), jnp.int32(0))

            pool = jax.lax.while_loop(lambda pool: pool.used == self._spares, refill, pool)
            taken = pool.used + jnp.arange(hand)
            rows = jnp.where(taken < self._spares, jnp.nonzero(waiting, size=hand, fill_value=nobody)[0], nobody)
            position = jax.tree.map(lambda x, spare: x.at[rows].set(spare[taken], mode="drop"), position, pool.starts)
            pool = pool._replace(used=pool.used + (rows < nobody).sum())
            return position, pool, waiting.at[rows].set(False, mode="drop")

        return jax.lax.while_loop(lambda carry: carry[2].any(), deal, (position, pool, ended))[:2]

    @property
    def _spares(self) -> int:
        return math.ceil(self.count / _COPIES_PER_SPARE) if self.env.costly_reset else 0

    @functools.cached_property
    def _starts_are_small(self) -> bool:
        start = jax.eval_shape(lambda: self.env.reset(stream(0, Purpose.ENV)))
        return not self._spares and sum(leaf.size for leaf in jax.tree.leaves(start)) <= _LARGEST_PREDRAWN_START


def _choose(condition: Array, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)
