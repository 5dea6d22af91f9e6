"""Showing an agent its latest few observations. An episode starts with copies of its first one."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from paceline.envs.interface import CompiledEnv, Env, Outcome, Position
from paceline.envs.observations import Raw


def started(frame: Raw, depth: int, axis: int, xp: Any = np) -> Raw:
    return frame if depth == 1 else tuple(xp.stack([x] * depth, axis) for x in frame)


def pushed(stack: Raw, frame: Raw, axis: int, xp: Any = np) -> Raw:
    """
    >>> pushed(started((np.array(1),), 3, 0), (np.array(2),), 0)[0].tolist()
    [1, 1, 2]
    """
    later = (*[slice(None)] * axis, slice(1, None))
    return tuple(
        xp.concatenate([old[later], xp.expand_dims(new, axis)], axis) for old, new in zip(stack, frame, strict=True)
    )


def with_stack(env: Env, depth: int) -> Env:
    """A host env only gets the space. `HostCopies` does its stacking, so that banks pass single frames."""
    if depth == 1:
        return env
    spaces = env.spaces._replace(obs=dataclasses.replace(env.spaces.obs, stack=depth))
    if not isinstance(env, CompiledEnv):
        return dataclasses.replace(env, spaces=spaces)

    def reset(key: PRNGKeyArray) -> Position:
        frame, state = env.reset(key)
        stack = started(frame, depth, 0, jnp)
        return Position(stack, (stack, state))

    def step(key: PRNGKeyArray, state: Any, action: Array) -> Outcome:
        outcome = env.step(key, state[1], action)
        stack = pushed(state[0], outcome.position.obs, 0, jnp)
        return outcome._replace(position=Position(stack, (stack, outcome.position.state)))

    draw = env.draw
    return dataclasses.replace(
        env, spaces=spaces, reset=reset, step=step, draw=None if draw is None else lambda state: draw(state[1])
    )
