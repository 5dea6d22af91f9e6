"""The adapter for gymnax and for envs written in its style."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from paceline.envs import from_functions, gymnax_pictures
from paceline.envs.deferring import import_without
from paceline.envs.interface import CompiledEnv
from paceline.envs.options import like_default
from paceline.envs.spaces import Spaces
from paceline.errors import InputError

_BOOKKEEPING = ("discount", "terminated", "truncated", "final_observation")


@functools.cache
def library() -> Any:
    """gymnax, whose plotting libraries take longer to import than JAX does."""
    return import_without("gymnax", ("matplotlib", "matplotlib.pyplot", "matplotlib.colors", "seaborn"))


def parameter_names(params: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(params)] if dataclasses.is_dataclass(params) else []


def with_options(params: Any, options: Mapping[str, Any]) -> Any:
    """The env's parameters with the user's values, each read as the type of the one it replaces."""
    changes = {key: like_default(key, value, getattr(params, key)) for key, value in options.items()}
    params = dataclasses.replace(params, **changes) if changes else params
    if type(params).__module__.endswith("classic_control.cartpole") and {"masscart", "masspole", "length"} & {*changes}:
        # gymnax keeps these two as parameters of their own, and would simulate an impossible cart.
        derived = {"total_mass": params.masscart + params.masspole, "polemass_length": params.masspole * params.length}
        params = dataclasses.replace(params, **derived | changes)
    return params


def adapt(name: str, env: Any, params: Any, family: str | None) -> CompiledEnv:
    if _merges_endings(env):
        raise InputError(
            f"{name} is written for an older gymnax, where a time limit counts as termination. Rename its "
            "is_terminal to is_terminated, and leave the time limit out of that and of what step_env returns."
        )
    obs_space = _space(env.observation_space(params))
    is_binary = family == "minatar"
    if is_binary:  # It gives its zeros and ones as floats; as bytes, a replay ring is a quarter of the size.
        obs_space = gymnasium.spaces.Box(0, 1, obs_space.shape, np.uint8)
    spaces = Spaces.from_gymnasium(name, obs_space, _space(env.action_space(params)))
    step_without_reset = _plain_step if _steps_plainly(env) else _wrapped_step

    def cast_obs(obs: Any) -> Any:
        return obs.astype(jnp.uint8) if is_binary else obs

    def reset(key: PRNGKeyArray) -> tuple[Any, Any]:
        obs, state = env.reset(key, params)
        return cast_obs(obs), state

    def step(key: PRNGKeyArray, state: Any, action: Array) -> tuple[Any, ...]:
        obs, *outcome, info = step_without_reset(env, key, state, action, params)
        return cast_obs(obs), *outcome, {label: value for label, value in info.items() if label not in _BOOKKEEPING}

    adapted = from_functions.adapt(name, spaces, family, reset, step)
    limit = getattr(params, "max_steps_in_episode", None)
    return dataclasses.replace(adapted, draw=gymnax_pictures.painter(env, params, family), time_limit=limit)


def _merges_endings(env: Any) -> bool:
    own = {name for kind in type(env).__mro__ if not kind.__module__.startswith("gymnax.") for name in vars(kind)}
    return "is_terminal" in own and "is_terminated" not in own


def _steps_plainly(env: Any) -> bool:
    """Whether `step_env` is the whole story. Wrappers forward it to the inner env, skipping their effect."""
    base = library().environments.environment.Environment
    return isinstance(env, base) and type(env).step is base.step


def _plain_step(env: Any, key: PRNGKeyArray, state: Any, action: Array, params: Any) -> tuple[Any, ...]:
    obs, state, reward, terminated, info = env.step_env(key, state, action, params)
    return obs, state, reward, terminated, env.is_truncated(state, params), info


def _wrapped_step(env: Any, key: PRNGKeyArray, state: Any, action: Array, params: Any) -> tuple[Any, ...]:
    obs, state, reward, terminated, truncated, info = env.step(key, state, action, params)
    ended = jnp.logical_or(terminated, truncated)
    obs = jax.tree.map(lambda new, last: jnp.where(ended, last.reshape(new.shape), new), obs, info["final_observation"])
    return obs, state, reward, terminated, truncated, info


def _space(space: Any) -> gymnasium.Space:
    return (
        space if isinstance(space, gymnasium.Space) else library().environments.spaces.gymnax_space_to_gym_space(space)
    )
