"""The adapter for MuJoCo Playground, whose envs leave time limits and repeated actions to their user."""

import dataclasses
import importlib
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from paceline.envs import from_functions
from paceline.envs.interface import CompiledEnv
from paceline.envs.options import check_options, like_default
from paceline.envs.spaces import Spaces

# Warp keeps one store of contacts for all copies, so they cannot be reset one by one. Vision needs Warp.
_UNAVAILABLE = ("impl", "vision", "vision_config")
METRIC_SUMS = "playground_metric_sums"
"""The key, in an env's state, of the episode's sums of `state.metrics`, which are per-step terms."""


def tasks() -> list[str]:
    return list(_registry().ALL_ENVS)


def needs_download(task: str) -> bool:
    """Return whether `task` has a robot from MuJoCo Menagerie, and Playground has yet to download that."""
    playground: Any = importlib.import_module("mujoco_playground")
    return task not in playground.dm_control_suite.ALL_ENVS and not playground._src.mjx_env.MENAGERIE_PATH.exists()


def is_optional_array(name: str, is_saved: bool) -> bool:
    """Return whether a checkpoint can be restored although only it, or only the current state, has the array `name`.

    Args:
        name: The array's path in the run's state.
        is_saved: True if only the checkpoint has it. MJX's fields vary by version, and those that this one lacks are
            dropped. Otherwise only the current state has it, and sums of metrics then start from zero.
    """
    if not is_saved and name.startswith("tally.info."):  # In any compiled env: nested scalars were once not logged.
        return True
    return name.startswith("position.") and (".state.0.data." if is_saved else f".{METRIC_SUMS}.") in name


def adapt(task: str, options: Mapping[str, Any]) -> CompiledEnv:
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"mujoco\.mjx")
    name, config = f"playground:{task}", _registry().get_default_config(task)
    defaults = {key: value for key, value in _flat(config.to_dict()).items() if key.split(".")[0] not in _UNAVAILABLE}
    check_options(name, options, list(defaults))
    changes = {key: like_default(key, value, defaults[key]) for key, value in options.items()}
    env = _registry().load(task, config_overrides=changes | ({"impl": "jax"} if "impl" in config else {}))
    length, repeat = ((defaults | changes)[key] for key in ("episode_length", "action_repeat"))

    # A GPU's default precision for matrix products, TF32, makes the physics inaccurate.
    @jax.default_matmul_precision("highest")
    def reset(key: PRNGKeyArray) -> tuple[Any, Any]:
        state = env.reset(key)
        metric_sums = jax.tree.map(lambda metric: jnp.zeros_like(metric, jnp.float32), state.metrics)
        return state.obs, (state, 0, {METRIC_SUMS: metric_sums})

    @jax.default_matmul_precision("highest")
    def step(key: PRNGKeyArray, carried: Any, action: Array) -> tuple[Any, ...]:
        (state, time, episode), done = carried, jnp.bool_(False)
        sums = (0.0, episode[METRIC_SUMS])
        for _ in range(repeat):
            state = env.step(state, action)
            was_done, done = done, done | (state.done > 0)
            terms = _zero_if(was_done, _zero_non_finite(done, (state.reward, state.metrics)))
            sums = jax.tree.map(jnp.add, sums, terms)
        (reward, metric_sums), time = sums, time + repeat
        carried = (state, time, {METRIC_SUMS: metric_sums})
        return _zero_non_finite(done, state.obs), carried, reward, done, time >= length, metric_sums

    def box(bound: float, size: int | tuple[int, ...]) -> gymnasium.spaces.Box:
        return gymnasium.spaces.Box(-bound, bound, (size,) if isinstance(size, int) else size)

    # A robot's other entry, privileged_state, holds what its sensors could not know.
    size = env.observation_size
    obs = gymnasium.spaces.Dict(state=box(np.inf, size["state"])) if isinstance(size, Mapping) else box(np.inf, size)
    spaces = Spaces.from_gymnasium(name, obs, box(1, env.action_size))
    adapted = from_functions.adapt(name, spaces, "playground", reset, step)
    return dataclasses.replace(adapted, costly_reset=True, draw=lambda carried: env.render([carried[0]])[0])


def _zero_if(condition: Array, values: Any) -> Any:
    return jax.tree.map(lambda x: jnp.where(condition, 0, x), values)


def _zero_non_finite(done: Array, values: Any) -> Any:
    """An env sets `done` when its simulation diverges. The NaN in `values` must not reach the learner then."""
    return jax.tree.map(lambda x: jnp.where(done & ~jnp.isfinite(x), 0, x), values)


def _registry() -> Any:
    return importlib.import_module("mujoco_playground").registry


def _flat(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in config.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat
