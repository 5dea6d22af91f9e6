"""The adapter for Craftax and Craftax-Classic. Matthews et al. (2024). https://arxiv.org/abs/2402.16801"""

import dataclasses
import functools
import importlib
import math
import statistics
from collections.abc import Mapping
from typing import Any

import gymnasium
import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from paceline.envs import from_functions, from_gymnax
from paceline.envs.interface import CompiledEnv
from paceline.envs.options import check_options
from paceline.envs.spaces import Spaces
from paceline.errors import InputError

_ACHIEVEMENT = "Achievements/"
_MOST_REWARD = 226


def tasks() -> list[str]:
    importlib.import_module("craftax")
    return [f"Craftax{game}-{view}-v1" for game in ("", "-Classic") for view in ("Symbolic", "Pixels")]


def adapt(task: str, options: Mapping[str, Any]) -> CompiledEnv:
    name, env = f"craftax:{task}", _make(task)
    check_options(name, options, from_gymnax.parameter_names(env.default_params))
    params = from_gymnax.with_options(env.default_params, options)
    without_limit = dataclasses.replace(params, max_timesteps=2**31 - 1)

    def step(key: PRNGKeyArray, state: Any, action: Array) -> tuple[Any, ...]:
        obs, state, reward, _, info = env.step_env(key, state, action, params)
        achievements = {label: value for label, value in info.items() if label.startswith(_ACHIEVEMENT)}
        terminated, truncated = env.is_terminal(state, without_limit), state.timestep >= params.max_timesteps
        return obs, state, reward, terminated, truncated, achievements

    def reset(key: PRNGKeyArray) -> tuple[Array, Any]:
        return env.reset_env(key, params)

    # The space that the full game declares for its pixels has their sides swapped.
    try:
        shape = jax.eval_shape(reset, jax.random.key(0))[0].shape
    except EOFError:
        raise InputError(
            "Craftax was interrupted as it cached its textures. Run this once with CRAFTAX_RELOAD_TEXTURES=true."
        ) from None
    spaces = Spaces.from_gymnasium(name, gymnasium.spaces.Box(0, 1, shape), gymnasium.spaces.Discrete(env.num_actions))
    view = functools.cache(lambda: jax.jit(_make(task.replace("Symbolic", "Pixels")).get_obs))
    return dataclasses.replace(
        from_functions.adapt(name, spaces, "craftax", reset, step),
        costly_reset=True,
        score=_crafter_score if "Classic" in task else lambda means: 100 * means["return"] / _MOST_REWARD,
        draw=lambda state: np.asarray(255 * view()(state)).astype(np.uint8).repeat(4, 0).repeat(4, 1),
    )


def _make(task: str) -> Any:
    return importlib.import_module("craftax.craftax_env").make_craftax_env_from_name(task, auto_reset=False)


def _crafter_score(means: Mapping[str, float]) -> float:
    """The geometric mean of the achievements' rates, in percent and offset by 1. Hafner (2022).

    >>> round(_crafter_score({"Achievements/wake_up": 99.0, "Achievements/eat_cow": 0.0, "return": 5.0}), 6)
    9.0
    """
    return math.expm1(statistics.fmean(math.log1p(rate) for key, rate in means.items() if key.startswith(_ACHIEVEMENT)))
