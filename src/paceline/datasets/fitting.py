"""From a recording to what training reads: checked against the env's spaces, in their types, and selected."""

import math
from typing import Any

import gymnasium
import numpy as np

from paceline.datasets.recording import Recording, nested
from paceline.envs.actions import Continuous, Discrete
from paceline.envs.interface import Env
from paceline.envs.observations import MASK, Part, Raw
from paceline.errors import InputError, listing
from paceline.experience.dataset import Tables

_EDGE = 1 - 1e-5
_TOLERANCE = 1e-3
_OTHER_ENV = "Name the env that the data came from."


def tables(recording: Recording, env: Env) -> Tables:
    rewards = np.zeros(len(recording.last), np.float32) if recording.rewards is None else recording.rewards
    flags = (recording.terminated, recording.last, recording.acted, recording.usable)
    return Tables.of(_frames(recording, env), _actions(recording, env), rewards.astype(np.float32), *flags)


def split(whole: Tables, episodes: int | None, stride: int, held_out: int) -> tuple[Tables, Tables | None]:
    """For training and for validation. Episodes are taken in one shuffled order, the same for all seeds and runs."""
    order = np.random.default_rng(0).permutation(whole.starts)
    if (episodes or 1) + held_out > len(order):
        counts = {"data_episodes": episodes, "validation_episodes": held_out}
        wanted = " and ".join(f"{key}={count}" for key, count in counts.items() if count)
        raise InputError(f"The dataset has {len(order):,} episodes to learn from, too few for {wanted}. Ask for fewer.")
    kept = order[: len(order) - held_out]
    return whole.only(kept[:episodes], stride), whole.only(order[len(kept) :], 1) if held_out else None


def spaces_in(
    recording: Recording, low: Any, high: Any, actions: int | None
) -> tuple[gymnasium.Space, gymnasium.Space]:
    """Where there is no env to say. Bounds that are not given are ±1, or the data's own if it goes past those."""
    if recording.spaces is not None:
        return recording.spaces
    boxes = {
        name: gymnasium.spaces.Box(0, 255, x.shape[1:], np.uint8)
        if x.dtype == np.uint8
        else gymnasium.spaces.Box(-np.inf, np.inf, x.shape[1:])
        for name, x in recording.observations.items()
        if name != MASK
    }
    obs, taken = nested(boxes, gymnasium.spaces.Dict), recording.actions[recording.acted]
    if actions is not None or (taken.dtype.kind != "f" and low is high is None):
        if taken.size > len(taken):
            return obs, gymnasium.spaces.MultiDiscrete(np.maximum(taken.max(0) + 1, actions or 0))
        return obs, gymnasium.spaces.Discrete(actions or int(taken.max()) + 1)
    taken = taken.reshape(len(taken), *taken.shape[1:] or (1,))
    seen = (-1, 1) if np.abs(taken).max() <= 1 + _TOLERANCE else (taken.min(0), taken.max(0))
    low, high = (
        np.full(taken.shape[1:], own if given is None else given, np.float32)
        for own, given in zip(seen, (low, high), strict=True)
    )
    return obs, gymnasium.spaces.Box(low, high)


def _frames(recording: Recording, env: Env) -> Raw:
    space, given = env.spaces.obs, recording.observations
    if missing := [part.name for part in space.parts if part.name not in given]:
        wanted, found = (listing([name or "one array" for name in names], "and") for names in (missing, given))
        raise InputError(f"{env.name} observes {wanted}, and {recording.name} has {found}. {_OTHER_ENV}")
    frames = tuple(_frame(recording, env, part) for part in space.parts)
    if space.mask is None:
        return frames
    rows = len(recording.last)
    mask = given.get(MASK, np.ones((rows, space.mask.size), bool))
    mask = mask.reshape(rows, -1) != 0 if mask[0].size == space.mask.size else space.mask.flags(mask, (rows,))
    if mask.shape[1] != space.mask.size:
        raise InputError(f"{recording.name} has {mask.shape[1]} flags in its {MASK}, and {env.name} {space.mask.size}.")
    return (*frames, mask)


def _frame(recording: Recording, env: Env, part: Part) -> np.ndarray:
    array, key = recording.observations[part.name], f"observations/{part.name}".rstrip("/")
    array = _shaped(recording, env, key, array, part.shape)
    if part.sizes:
        first, count = (np.reshape(each, part.shape) for each in (part.starts, part.sizes))
        outside = (array < first) | (array >= first + count) | (array % 1 != 0)
        recording.refuse_any(outside, key, f"a value that {env.name} cannot show", _OTHER_ENV)
    with np.errstate(over="ignore", invalid="ignore"):
        stored = array.astype(part.dtype, copy=False)
    if stored is not array:
        changed = ~np.isfinite(stored) if stored.dtype.kind == "f" else stored != array
        recording.refuse_any(changed, key, f"a value that is no {part.dtype}", f"Store them as {env.name} gives them.")
    return stored


def _actions(recording: Recording, env: Env) -> np.ndarray:
    space = env.spaces.action
    given = _shaped(
        recording, env, "actions", recording.actions, () if isinstance(space, Discrete) else space.env_shape
    )
    given, acted = given.reshape(len(given), -1), recording.acted[:, None]
    if isinstance(space, Continuous):
        actions = space.from_env(given)
        what, way_out = f"a value past the bounds of {env.name} ({space})", f"Clip them as the env does. {_OTHER_ENV}"
        recording.refuse_any(acted & (np.abs(actions) > 1 + _TOLERANCE), "actions", what, way_out)
        return np.clip(actions, -_EDGE, _EDGE).astype(np.float32)
    first, count = (space.start, space.size) if isinstance(space, Discrete) else (space.starts, space.sizes)
    actions = np.where(acted, given - np.array(first), 0)
    outside = (actions < 0) | (actions >= count) | (actions % 1 != 0)
    recording.refuse_any(outside, "actions", f"a choice that {env.name} does not have ({space})", _OTHER_ENV)
    return actions.astype(np.int32).reshape(-1, *space.shape)


def _shaped(recording: Recording, env: Env, key: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape[1:] != shape and not math.prod(shape) == math.prod(array.shape[1:]) == 1:
        raise InputError(
            f"{recording.name} has {key} of shape {array.shape[1:]}, and those of {env.name} are {shape}. {_OTHER_ENV}"
        )
    return array.reshape(len(array), *shape)
