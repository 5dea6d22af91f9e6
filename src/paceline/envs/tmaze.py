"""T-Maze: the first observation says which way to turn at the end of a corridor. After Pramanik et al. (2024)."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field, ValidationError

from paceline.envs import from_functions
from paceline.envs.interface import CompiledEnv
from paceline.envs.options import check_options
from paceline.envs.spaces import Spaces
from paceline.errors import InputError
from paceline.fields import Count, Settings

NAME = "TMaze"
UP, DOWN, LEFT, RIGHT = range(4)
_BITS, _DISTRACTORS = 8, 6


class Options(Settings):
    length: Annotated[Count, Field(ge=2, le=2**_BITS)] = 10
    max_episode_steps: Annotated[Count, Field(lt=2**31)] = 1_000


class State(NamedTuple):
    cell: Array
    goal: Array
    time: Array


def make(options: Mapping[str, Any]) -> CompiledEnv:
    check_options(NAME, options, list(Options.model_fields))
    try:
        maze = Options(**options)
    except ValidationError as error:
        (key,), message = error.errors()[0]["loc"], error.errors()[0]["msg"].removeprefix("Input ")
        raise InputError(f"env.{key}={options[str(key)]} cannot be used: it {message}.") from None

    def reset(key: PRNGKeyArray) -> tuple[Array, State]:
        goal = jax.random.bernoulli(key).astype(jnp.int32)
        obs = jnp.zeros(2 + _BITS + _DISTRACTORS).at[:2].set(jnp.stack([goal, 1 - goal]))
        return obs, State(cell=jnp.int32(0), goal=goal, time=jnp.int32(0))

    def step(key: PRNGKeyArray, state: State, action: Array) -> tuple[Any, ...]:
        at_junction = state.cell == maze.length - 1
        turned, right_way = at_junction & (action <= DOWN), at_junction & (action == state.goal)
        move = jnp.where(at_junction, 0, (action == RIGHT).astype(jnp.int32) - (action == LEFT))
        state = State(jnp.maximum(state.cell + move, 0), state.goal, state.time + 1)
        gray_code = (state.cell ^ state.cell >> 1) >> np.arange(_BITS)[::-1] & 1
        obs = jnp.concatenate([jnp.zeros(2), gray_code, jax.random.bernoulli(key, shape=(_DISTRACTORS,))])
        reward = jnp.where(right_way, 4.0, jnp.where(turned, -1.0, -0.1))
        return obs, state, reward, turned, state.time >= maze.max_episode_steps, {"success": right_way}

    def draw(state: State) -> np.ndarray:
        cells = np.zeros((3, maze.length, 3), np.uint8)
        cells[1] = cells[:, -1] = 200
        cells[2 * state.goal, -1], cells[1, state.cell] = (0, 158, 115), (213, 94, 0)
        return cells.repeat(16, 0).repeat(16, 1)

    observations = gymnasium.spaces.Box(0, 1, (2 + _BITS + _DISTRACTORS,))
    spaces = Spaces.from_gymnasium(NAME, observations, gymnasium.spaces.Discrete(4))
    env = from_functions.adapt(NAME, spaces, "tmaze", reset, step)
    return dataclasses.replace(env, draw=draw, score=lambda means: 100 * means["success"])
