"""Applies a run's settings to its env."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from paceline.envs.actions import Continuous
from paceline.envs.banks import SEED_BITS
from paceline.envs.interface import Env, HostEnv
from paceline.envs.offsets import set_offsets
from paceline.envs.spaces import Spaces
from paceline.envs.stacking import with_stack
from paceline.settings.data import NO_ENV
from paceline.settings.run import RunSettings


def get_new_run_defaults(env: Env | None) -> dict[str, Any]:
    """Return the values that a new run on `env` has in place of field defaults, which stored runs rely on."""
    defaults: dict[str, Any] = {"reset_seed_bits": SEED_BITS}
    if _get_unfiltered_fields(env) is not None:
        defaults["envpool_filter"] = True
    # Without an env, the bounds come from the data or from the user, and are meant as they stand.
    if env is not None and env.name != NO_ENV and getattr(env.spaces.action, "unbounded", ()):
        defaults["action_bounds"] = "auto"
    return defaults


def find_unused_settings(env: Env | None) -> dict[str, str]:
    """Return the settings that do nothing with `env`, each with the cause."""
    unused = {}
    if _get_unfiltered_fields(env) is None:
        unused["envpool_filter"] = "an env that is not EnvPool's, or has no privileged_state or legal_action_mask"
    if env is not None and not isinstance(env.spaces.action, Continuous):
        unused["action_bounds"] = f"{env.spaces.action.kind} actions"
    if env is not None and getattr(env, "obs_offset", None) is None:
        unused["obs_offset"] = "an env that is not Gymnasium's"
    return unused


def needs_envpool_filter(env: Env, policy_spaces: Spaces) -> bool:
    """Return the `envpool_filter` under which `env` suits a policy that was trained with `policy_spaces`."""
    fields = _get_unfiltered_fields(env)
    return fields is None or fields["spaces"].obs.frame_layout != policy_spaces.obs.frame_layout


def configure_env(env: Env, settings: RunSettings) -> Env:
    """Return `env` with the observations and action bounds that `settings` ask for, and with its reset seeds."""
    if (fields := _get_unfiltered_fields(env)) is not None and not settings.envpool_filter:
        env = dataclasses.replace(env, privileged_names=(), **fields)
    if isinstance(actions := env.spaces.action, Continuous):
        actions = actions.with_bounds(settings.action_bounds, env.name)
        env = dataclasses.replace(env, spaces=env.spaces._replace(action=actions))
    if settings.obs_offset and isinstance(env, HostEnv) and env.obs_offset is not None:
        bank, camera = (functools.partial(make, obs_offset=settings.obs_offset) for make in (env.bank, env.camera))
        spaces = env.spaces._replace(obs=set_offsets(env.spaces.obs, settings.obs_offset))
        env = dataclasses.replace(env, spaces=spaces, bank=bank, camera=camera)
    return with_stack(set_seed_bits(env, settings.reset_seed_bits).hiding(settings.hide), settings.frame_stack)


def set_seed_bits(env: Env, seed_bits: int) -> Env:
    """Return `env` with reset seeds of `seed_bits` bits. A compiled env takes keys, and is returned as it is."""
    if not isinstance(env, HostEnv):
        return env
    bank, camera = (functools.partial(make, seed_bits=seed_bits) for make in (env.bank, env.camera))
    return dataclasses.replace(env, bank=bank, camera=camera)


def _get_unfiltered_fields(env: Env | None) -> Mapping[str, Any] | None:
    return env.unfiltered if isinstance(env, HostEnv) else None
