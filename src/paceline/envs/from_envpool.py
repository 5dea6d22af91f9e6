"""The adapter for EnvPool, which steps its copies in threads of its own."""

import contextlib
import functools
import importlib
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from paceline.envs.banks import SEED_BITS, HostOutcome, Origin, describe_invalid_value
from paceline.envs.conversion import InvalidValueError, cast_exactly
from paceline.envs.from_ale import find_lost_lives
from paceline.envs.info import extract_floats
from paceline.envs.interface import HostEnv
from paceline.envs.observations import MASK, Observations, Part, Raw, iterate_leaf_spaces
from paceline.envs.options import check_options, like_default
from paceline.envs.spaces import Spaces
from paceline.errors import InputError
from paceline.resources import count_usable_cores

_FAMILIES = {"envpool.atari": "atari", "envpool.mujoco.gym": "mujoco", "envpool.classic_control": "classic"}
_OURS_TO_SET = ("num_envs", "batch_size", "seed", "env_seed", "max_num_players", "gym_reset_return_info")
_LEFT_TO_THE_PRESET = ("stack_num", "reward_clip", "episodic_life")
_BOOKKEEPING = ("env_id", "elapsed_step", "terminated", "reward", "players/env_id")
_PRIVILEGED_STATE, _LEGAL_ACTION_MASK = "privileged_state", "legal_action_mask"
_MAX_SEED_BITS = 31


def tasks() -> list[str]:
    return importlib.import_module("envpool").list_all_envs()


def is_multiplayer(task: str) -> bool:
    """Return whether `task` has several players. Two of ViZDoom's do not declare it, and crash the process."""
    options = importlib.import_module("envpool").registration.registry.specs[task][2]
    return options.get("max_num_players", 1) > 1 or task in ("Cig-v1", "MultiDuel-v1")


def adapt(task: str, options: Mapping[str, Any]) -> HostEnv:
    name, envpool = f"envpool:{task}", importlib.import_module("envpool")
    family = _FAMILIES.get(envpool.registration.registry.specs[task][0])
    defaults = envpool.make_spec(task).config._asdict()
    if is_multiplayer(task) or defaults["max_num_players"] > 1:
        raise InputError(f"{name} has several players, and paceline trains one agent. Choose another env.")
    check_options(name, options, [key for key in defaults if key not in (*_OURS_TO_SET, *_LEFT_TO_THE_PRESET)])
    options = {key: like_default(key, value, defaults[key]) for key, value in options.items()}
    if family == "atari":
        options["stack_num"] = 1
    with warnings.catch_warnings(action="ignore"):  # Gymnasium objects to the types of EnvPool's bounds.
        pool = envpool.make_gymnasium(task, num_envs=1, **options)
        obs_space, action_space = pool.observation_space, pool.action_space
    if family == "atari" and obs_space.shape[0] == 1:
        obs_space = gymnasium.spaces.Box(0, 255, obs_space.shape[1:], np.uint8)
    with contextlib.closing(pool):
        obs, info = pool.reset()
        first_info = _select_row(info, 0)
        leaf_paths = [path for path, _ in iterate_leaf_spaces(obs_space)]
        privileged_paths = [path for path in leaf_paths if _PRIVILEGED_STATE in path]
        mask_key = _LEGAL_ACTION_MASK if _LEGAL_ACTION_MASK in info or (_LEGAL_ACTION_MASK,) in leaf_paths else MASK
        spaces = Spaces.from_gymnasium(name, obs_space, action_space, first_info, privileged_paths, mask_key)
        _convert_values(task, spaces.obs, obs, info)

    def build_fields(spaces: Spaces) -> dict[str, Any]:
        bank = functools.partial(Pool, task, options, spaces.obs)
        camera = functools.partial(Pool, task, options | {"render_mode": "rgb_array"}, spaces.obs, 1)
        return {"spaces": spaces, "bank": bank, "camera": camera}

    unfiltered = Spaces.from_gymnasium(name, obs_space, action_space, first_info)
    return HostEnv(
        name=name,
        family=family,
        has_lives=family == "atari",
        privileged_names=tuple(Part((), path=path).name for path in privileged_paths),
        unfiltered=None if unfiltered == spaces else build_fields(unfiltered),
        **build_fields(spaces),
    )


class Pool:
    """Left alone, EnvPool spends the step after an ending on a reset. Resetting first prevents that."""

    def __init__(
        self, task: str, options: Mapping[str, Any], space: Observations, count: int, seed_bits: int = SEED_BITS
    ) -> None:
        self.task, self.options, self.space = task, options, space
        self._seed_limit = 2 ** min(seed_bits, _MAX_SEED_BITS)
        self.pool: Any = None
        self._upcoming: list[Origin | None] = [None] * count
        self._lives = np.zeros(count, int)

    def reset(self, rows: Sequence[int], origins: Sequence[Origin]) -> Raw:
        """Unless the episodes are the next in line, `rows` are all the copies."""
        if any(origin != self._upcoming[row] for row, origin in zip(rows, origins, strict=True)):
            self._wind_to(origins)
        for row, (seed, episode) in zip(rows, origins, strict=True):
            self._upcoming[row] = Origin(seed, episode + 1)
        obs, info = self.pool.reset(np.array(rows, np.int32))
        self._update_lives(rows, info)
        return _convert_values(self.task, self.space, obs, info)

    def step(self, rows: Sequence[int], actions: Any) -> HostOutcome:
        obs, reward, terminated, truncated, info = self.pool.step(np.asarray(actions), np.array(rows, np.int32))
        endings = {
            i: {name: value for name, value in extract_floats(_select_row(info, i)).items() if name not in _BOOKKEEPING}
            for i in np.flatnonzero(terminated | truncated).tolist()
        }
        *next_obs, reward = _convert_values(self.task, self.space, obs, info, reward)
        flags = np.asarray(terminated, bool), np.asarray(truncated, bool)
        return HostOutcome(tuple(next_obs), reward, *flags, endings, self._update_lives(rows, info))

    def render(self) -> np.ndarray:
        return np.array(self.pool.render()[0])

    def close(self) -> None:
        if self.pool is not None:
            self.pool.close()

    def _update_lives(self, rows: Sequence[int], info: Mapping[str, Any]) -> np.ndarray | None:
        """Store the lives that `info` gives for the copies at `rows`, and return which have lost one."""
        if "lives" not in info:
            return None
        life_lost = find_lost_lives(self._lives[list(rows)], info["lives"])
        self._lives[list(rows)] = info["lives"]
        return life_lost

    def _wind_to(self, origins: Sequence[Origin]) -> None:
        """A pool takes seeds only when it is made, and only 31 bits of them. Earlier episodes are begun and dropped."""
        self.close()
        envpool, (seeds, episodes) = importlib.import_module("envpool"), np.array(origins).T
        with warnings.catch_warnings(action="ignore"):
            seeds = (seeds % self._seed_limit).tolist()
            # EnvPool's own default is the machine's cores, whatever the CPU quota.
            options = {"num_threads": min(len(seeds), count_usable_cores()), **self.options}
            self.pool = envpool.make_gymnasium(self.task, num_envs=len(seeds), seed=seeds, **options)
            _ = self.pool.observation_space, self.pool.action_space  # Made on first use, with warnings.
        for episode in range(episodes.max()):
            self.pool.reset(np.flatnonzero(episodes > episode).astype(np.int32))


def _convert_values(task: str, space: Observations, obs: Any, info: Mapping[str, Any], reward: Any = None) -> Raw:
    """The arrays of a batch of observations, followed by the rewards if they are given."""
    batch = (len(info["env_id"]),)
    try:
        arrays = []
        for part in space.parts:
            value = part.take(obs)
            # EnvPool adds or drops axes of length 1, such as that of Atari's one frame.
            if value.size == math.prod(shape := batch + part.shape):
                value = value.reshape(shape)
            arrays.append(part.convert(value, batch))
        if space.mask is not None:
            arrays.append(space.mask.read(obs, info, batch))
        if reward is not None:
            arrays.append(cast_exactly(reward, np.dtype(np.float32), "reward"))
    except InvalidValueError as error:
        when = f"in a batch of copies at episode steps {info['elapsed_step'].tolist()}"
        raise describe_invalid_value(f"envpool:{task}", error, when, hint="Choose another env.") from None
    return tuple(arrays)


def _select_row(info: Mapping[str, Any], row: int) -> dict[str, Any]:
    return {
        key: _select_row(value, row) if isinstance(value, Mapping) else value[row]
        for key, value in info.items()
        if isinstance(value, Mapping | np.ndarray)
    }
