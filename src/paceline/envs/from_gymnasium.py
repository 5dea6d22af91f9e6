"""The adapter for Gymnasium."""

import contextlib
import copy
import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import jax.numpy as jnp
import numpy as np

from paceline.envs.actions import Continuous
from paceline.envs.banks import describe_invalid_value, describe_step
from paceline.envs.conversion import InvalidValueError, unpack_reset, unpack_step
from paceline.envs.egl import ContextIsolation, release_context
from paceline.envs.gymnasium_bank import GymnasiumBank, MaskInInfo, add_empty_mask, make_filmed
from paceline.envs.interface import HostEnv
from paceline.envs.observations import LATE_MASK_MESSAGE, MASK, find_text_parts
from paceline.envs.offsets import find_offsets
from paceline.envs.options import keywords, takes_any_keyword
from paceline.envs.spaces import Spaces
from paceline.errors import InputError

_TRIAL_STEPS = 4
_TEXT_TRIAL_RESETS = 16
_OFFSET_TRIAL_STEPS = 100
"""Taken only while an element seems to need an offset, since it may just be starting from rest."""
_TRIAL_SEED = 2_000_000_000
"""As large as those of training."""


class _Trial(NamedTuple):
    spaces: Spaces
    step_seconds: float
    text_values: dict[str, tuple[str, ...]]
    obs_offset: tuple[float, ...]


def adapt(name: str, sample: gymnasium.Env, make: Callable[[], gymnasium.Env], family: str | None) -> HostEnv:
    """Tries a few steps on `sample`, so that a faulty env fails before anything is compiled, and closes it."""
    takes_mode = "render_mode" in keywords(make) or takes_any_keyword(make)
    if sample.has_wrapper_attr("action_masks"):
        sample, make = MaskInInfo(sample), functools.partial(MaskInInfo.around, make)
    limit = sample.get_wrapper_attr("_max_episode_steps") if sample.has_wrapper_attr("_max_episode_steps") else None
    with contextlib.closing(sample):
        if "seed" not in keywords(sample.reset) and not takes_any_keyword(sample.reset):
            raise InputError(
                f"The reset of {name} takes no seed, as in the old gym API. Define reset(self, *, seed=None, "
                "options=None), as Gymnasium specifies."
            )
        spaces, step_seconds, text_values, obs_offset = _run_trial(name, sample)
        uses_egl = release_context() is not None
    filmed = functools.partial(ContextIsolation, functools.partial(make_filmed, make, takes_mode))
    if uses_egl:
        make = functools.partial(ContextIsolation, make)
    return HostEnv(
        name=name,
        spaces=spaces,
        family=family,
        bank=functools.partial(GymnasiumBank, name, make, spaces.obs, spaces.lacks_mask),
        camera=functools.partial(GymnasiumBank, name, filmed, spaces.obs, spaces.lacks_mask, 1),
        step_seconds=step_seconds,
        time_limit=limit,
        text_values=text_values,
        obs_offset=obs_offset,
    )


def _run_trial(name: str, env: gymnasium.Env) -> _Trial:
    """Pass `env` the types of seed and action that training does, and check every value that it returns."""
    seed, step_index, seconds = _TRIAL_SEED, 0, []
    try:
        obs, info = unpack_reset(env.reset(seed=seed))
        text_parts = find_text_parts(env.observation_space)
        text_paths = [part.path for part in text_parts]
        spaces = Spaces.from_gymnasium(name, env.observation_space, env.action_space, info, text_paths)
        frame, texts = spaces.obs.split(obs, info), [[str(part.take(obs)) for part in text_parts]]
        done, observations = False, [copy.deepcopy(obs)]
        env.action_space.seed(0)  # The offsets are a setting of the run, so the same command must find the same ones.
        while not done and (
            step_index < _TRIAL_STEPS or (step_index < _OFFSET_TRIAL_STEPS and find_offsets(spaces.obs, observations))
        ):
            action, step_index = _sample_action(env, spaces, frame), step_index + 1
            began = time.perf_counter()
            result = env.step(action)
            seconds.append(time.perf_counter() - began)
            obs, _, terminated, truncated, info = unpack_step(result)
            if spaces.lacks_mask and MASK in info:
                raise InvalidValueError(LATE_MASK_MESSAGE)
            done = terminated or truncated
            frame = spaces.obs.split(obs, add_empty_mask(info, spaces.obs.mask) if done else info)
            texts.append([str(part.take(obs)) for part in text_parts])
            observations.append(copy.deepcopy(obs))
        for _ in range(_TEXT_TRIAL_RESETS if text_parts else 0):
            seed, step_index = seed + 1, 0
            obs, _ = unpack_reset(env.reset(seed=seed))
            texts.append([str(part.take(obs)) for part in text_parts])
    except InvalidValueError as error:
        space = getattr(env, "observation_space", None)
        raise describe_invalid_value(name, error, describe_step(step_index, seed), space) from None
    text_values = {part.name: tuple(dict.fromkeys(row[i] for row in texts)) for i, part in enumerate(text_parts)}
    return _Trial(spaces, min(seconds), text_values, find_offsets(spaces.obs, observations))


def _sample_action(env: gymnasium.Env, spaces: Spaces, frame: list[Any]) -> Any:
    """An action that the mask in `frame` allows, if there is one, in the type that training passes."""
    space = spaces.action
    if isinstance(space, Continuous) and space.unbounded:
        # A sample between bounds that stand for none, such as ±3e38, is far larger than any action of training.
        action = env.action_space.np_random.uniform(-1, 1, (1, space.size))
        return space.natives(np.asarray(space.to_env(jnp.asarray(action, jnp.float32))))[0]
    if spaces.obs.mask is None:
        return space.natives(np.asarray([env.action_space.sample()]))[0]
    flags = frame[-1][None]
    return space.natives(np.asarray(space.to_env(space.random(jnp.zeros(flags.shape), flags))))[0]
