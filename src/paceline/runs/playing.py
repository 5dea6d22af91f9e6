"""A saved policy and an env that it fits, for `eval` and `collect`."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from paceline.datasets import d4rl
from paceline.envs import sources
from paceline.envs.actions import Actions, Continuous
from paceline.envs.interface import Env
from paceline.errors import InputError
from paceline.runs import policies
from paceline.runs.policies import SavedPolicy
from paceline.settings.data import NO_ENV
from paceline.settings.env_setup import configure_env, needs_envpool_filter
from paceline.settings.layers import Layer, env_options
from paceline.settings.run import RunSettings


def open_policy(file: Path, saved: Layer, given: Layer, policy: str | None) -> SavedPolicy:
    request = {**saved.values, **given.values}
    encoder, memory = (_if_own(request.get(role)) for role in ("encoder", "memory"))
    return policies.read(file, request["algorithm"], encoder, memory).acting_with(policy)


def env_for(policy: SavedPolicy, saved: Layer, given: Layer, settings: RunSettings) -> tuple[Env, dict[str, Any]]:
    """The run's own options hold unless another env is named. Its own file in another place is not another env."""
    old, new = saved.values["env"], given.values.get("env", saved.values["env"])
    if new == NO_ENV:
        raise InputError("This run had no env. Name one to play in, as env=NAME.")
    name = sources.name_of(new)
    is_same = Path(name).name == Path(old).name or (":" not in name and sources.resolve(new, {}).name == old)
    options = env_options({**saved.values, **given.values} if is_same else given.values)
    env = sources.resolve(new, options)
    env = configure_env(env, settings.model_copy(update={"envpool_filter": needs_envpool_filter(env, policy.spaces)}))
    env = d4rl.with_score(env, saved.values.get("data"))
    # With no env, the policy's bounds came from the data, and any that hold those will do.
    if old == NO_ENV and _lies_within(policy.spaces.action, env.spaces.action):
        env = dataclasses.replace(env, spaces=env.spaces._replace(action=policy.spaces.action))
    for kind, ours, theirs in zip(("observations", "actions"), policy.spaces, env.spaces, strict=True):
        if ours != theirs:
            raise InputError(
                f"The policy was trained with other {kind} ({ours}) than {env.name} has ({theirs}). "
                "Choose an env with the same spaces."
            )
    return env, options


def _if_own(choice: Any) -> Any:
    """None for a name of ours."""
    return choice if callable(choice) or ":" in str(choice) else None


def _lies_within(inner: Actions, outer: Actions) -> bool:
    if not (isinstance(inner, Continuous) and isinstance(outer, Continuous) and inner.env_shape == outer.env_shape):
        return False
    return bool(np.less_equal(outer.low, inner.low).all() and np.less_equal(inner.high, outer.high).all())
