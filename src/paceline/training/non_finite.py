"""Finds which of a seed's values was the first to be NaN or infinite: an observation, a reward or the learner.

A training program keeps one integer, the code of the first such event: its time step in the upper 28 of 31 bits and
its kind in the lowest 3. Earlier events have smaller codes, so one fused minimum finds the first of an iteration.
"""

import enum
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from paceline.envs.observations import Observations, Raw
from paceline.experience.transition import Transition

NO_EVENT = np.uint32(2**32 - 1)
_LOSS_EVENT = NO_EVENT - np.uint32(1)
_KIND_COUNT, _TIME_MODULUS = 8, 2**28


class EventKind(enum.IntEnum):
    """What was not finite, in the order of one env step."""

    OBS = 0
    ACTION = 1
    NEXT_OBS = 2
    REWARD = 3
    NONE = 4


class NonFinite(NamedTuple):
    """A seed's first NaN or infinity."""

    source: Literal["observation", "reward", "learner"]
    step: int | None = None
    """The run's step. It is not known for the learner."""
    phase: Literal["training", "evaluation"] = "training"
    episode: int | None = None
    episode_step: int | None = None
    """In an evaluation: the episode's index, and the steps that it had taken."""

    def to_json(self) -> dict[str, Any]:
        """Return the fields as summary.json holds them: those of an episode only for an evaluation."""
        return {name: value for name, value in self._asdict().items() if value is not None or name == "step"}


def classify_steps(space: Observations, steps: Transition, xp: Any = jnp) -> Any:
    """Return the first `EventKind` of each of the `steps`, computed with the array module `xp`.

    Hidden elements of `space` and the last observation of a terminated episode affect no network, so they may be NaN.
    """

    def is_non_finite(array: Any) -> Any:
        return ~xp.isfinite(array) if xp.issubdtype(array.dtype, xp.floating) else None

    def reduce_by_step(flags: Any) -> Any:
        return False if flags is None else flags.any(tuple(range(steps.reward.ndim, flags.ndim)))

    def is_obs_non_finite(obs: Raw) -> Any:
        found = False
        for part, array in zip(space.parts, obs, strict=False):
            if (flags := is_non_finite(array)) is not None and part.hidden:
                flags &= ~np.isin(np.arange(np.prod(part.shape, dtype=int)), part.hidden).reshape(part.shape)
            found = found | reduce_by_step(flags)
        return found

    kinds = xp.where(xp.isfinite(steps.reward), EventKind.NONE, EventKind.REWARD)
    kinds = xp.where(is_obs_non_finite(steps.next_obs) & ~steps.terminated, EventKind.NEXT_OBS, kinds)
    if steps.action is not None:
        kinds = xp.where(reduce_by_step(is_non_finite(steps.action)), EventKind.ACTION, kinds)
    return xp.where(is_obs_non_finite(steps.obs), EventKind.OBS, kinds)


def record_first_event(
    code: UInt32[Array, ""], space: Observations, steps: Transition, metrics: Mapping[str, Array], iteration: Array
) -> UInt32[Array, ""]:
    """Return `code` if it holds an event, and otherwise the code of the first one in the `steps` of `iteration`.

    `metrics` are the sums over the updates so far, including those after these steps. A non-finite weight reaches
    every row of a loss, so one element of each tells whether the learner comes before a later event of the env.
    """
    kinds, length = classify_steps(space, steps), len(steps.reward)
    later_code = jnp.asarray(NO_EVENT)
    for sums in metrics.values():
        later_code = jnp.where(jnp.isfinite(sums.ravel()[:1].sum()), later_code, _LOSS_EVENT)
    times = (iteration * length + jnp.arange(length, dtype=jnp.uint32)[:, None]) % _TIME_MODULUS
    codes = jnp.where(kinds == EventKind.NONE, later_code, times * _KIND_COUNT + kinds.astype(jnp.uint32))
    return jnp.where(code == NO_EVENT, codes.min(), code)


def decode_event(code: int, env_count: int, env_steps: int, offline_updates: int) -> NonFinite:
    """Return the cause of a seed's failure, given its `code` after `env_steps` steps of `env_count` envs in all.

    `offline_updates` count towards the run's step.
    """
    time, kind = divmod(code, _KIND_COUNT)
    if code >= _LOSS_EVENT or kind == EventKind.ACTION:
        return NonFinite("learner")
    now = env_steps // env_count
    time = now - (now - time) % _TIME_MODULUS
    return NonFinite(get_env_source(kind), offline_updates + (time + (kind != EventKind.OBS)) * env_count)


def get_env_source(kind: int) -> Literal["observation", "reward"]:
    """Return the name of the env's value that an event of that `kind` is about."""
    return "reward" if kind == EventKind.REWARD else "observation"
