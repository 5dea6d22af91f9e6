"""Gymnasium envs, stepped one after another. Worker processes import this, so it does not import JAX."""

import copy
import functools
import importlib
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from paceline.envs.banks import SEED_BITS, HostOutcome, Origin, describe_invalid_value, describe_step
from paceline.envs.conversion import InvalidValueError, unpack_reset, unpack_step
from paceline.envs.info import extract_floats
from paceline.envs.observations import LATE_MASK_MESSAGE, MASK, Mask, Observations, Raw
from paceline.envs.offsets import set_offsets


class GymnasiumBank:
    """Every value that a copy returns is checked as it is stored.

    Args:
        name: The env's name, for errors.
        make: Returns a new copy.
        space: The stored form of its observations.
        rejects_mask: Whether a mask in `info` is an error, because the first reset had none.
        count: The number of copies.
        seed_bits: The number of bits in a reset seed.
        obs_offset: The value of that setting.
    """

    def __init__(
        self,
        name: str,
        make: Callable[[], gymnasium.Env],
        space: Observations,
        rejects_mask: bool,
        count: int,
        seed_bits: int = SEED_BITS,
        obs_offset: Sequence[float] = (),
    ) -> None:
        space = set_offsets(space, obs_offset) if obs_offset else space
        self.copies = [make() for _ in range(count)]
        self._name, self._space, self._layout, self._rejects_mask = name, space, space.frame_layout, rejects_mask
        self._seed_limit, self._seeds, self._step_counts = 2**seed_bits, [0] * count, [0] * count

    def reset(self, rows: Sequence[int], origins: Sequence[Origin]) -> Raw:
        """Every episode gets a seed, so that it can be played again without those before it."""
        arrays = self._empty(len(rows))
        for i, (row, origin) in enumerate(zip(rows, origins, strict=True)):
            self._seeds[row], self._step_counts[row] = origin.episode_seed % self._seed_limit, 0
            result = self.copies[row].reset(seed=self._seeds[row])
            try:
                self._write(arrays, i, *unpack_reset(result))
            except InvalidValueError as error:
                raise self._describe_error(error, row) from None
        return arrays

    def step(self, rows: Sequence[int], actions: Any) -> HostOutcome:
        count, endings = len(rows), {}
        arrays, rewards = self._empty(count), np.empty(count, np.float32)
        terminations, truncations = np.zeros(count, bool), np.zeros(count, bool)
        for i, row in enumerate(rows):
            result = self.copies[row].step(actions[i])
            self._step_counts[row] += 1
            try:
                obs, rewards[i], terminated, truncated, info = unpack_step(result)
                if terminated or truncated:
                    terminations[i], truncations[i], endings[i] = terminated, truncated, extract_floats(info)
                    info = add_empty_mask(info, self._space.mask)
                self._write(arrays, i, obs, info)
            except InvalidValueError as error:
                raise self._describe_error(error, row) from None
        return HostOutcome(arrays, rewards, terminations, truncations, endings)

    def render(self) -> np.ndarray:
        return np.array(self.copies[0].render())

    def close(self) -> None:
        for env in self.copies:
            env.close()

    def _empty(self, count: int) -> Raw:
        return tuple([np.empty((count, *shape), dtype) for shape, dtype in self._layout])

    def _write(self, arrays: Raw, i: int, obs: Any, info: Mapping[str, Any]) -> None:
        # The same as `Observations.split`, without the cost of its list.
        for index, part in enumerate(self._space.parts):
            arrays[index][i] = part.read(obs)
        if self._space.mask is not None:
            arrays[-1][i] = self._space.mask.read(obs, info)
        elif MASK in info and self._rejects_mask:
            raise InvalidValueError(LATE_MASK_MESSAGE)

    def _describe_error(self, error: InvalidValueError, row: int) -> Exception:
        when = describe_step(self._step_counts[row], self._seeds[row])
        return describe_invalid_value(self._name, error, when, self.copies[row].observation_space)


def add_empty_mask(info: Mapping[str, Any], mask: Mask | None) -> Mapping[str, Any]:
    """Return the `info` of an episode's last step, which may leave out `mask`, with one of zeros if it does."""
    return info if mask is None else {MASK: np.zeros(mask.size // (1 + mask.of_bits), bool), **info}


def make_registered(spec: gymnasium.envs.registration.EnvSpec, **options: Any) -> gymnasium.Env:
    if ".mujoco." in str(spec.entry_point):
        # Left alone, MuJoCo repeats each warning for every env copy, and logs it to a file in the working folder.
        mujoco: Any = importlib.import_module("mujoco")
        if mujoco.get_mju_user_warning() is None:
            mujoco.set_mju_user_warning(functools.lru_cache(logging.getLogger("mujoco").warning))
    return gymnasium.make(spec, **{"disable_env_checker": True, **options})


def make_filmed(make: Callable[..., gymnasium.Env], takes_mode: bool) -> gymnasium.Env:
    env = make(render_mode="rgb_array") if takes_mode else make()
    env.unwrapped.render_mode = "rgb_array"
    return env


def make_limited(make: Callable[[], gymnasium.Env], steps: int) -> gymnasium.Env:
    """With a time limit in place of any that it has, which would win if it were shorter."""
    env = make()
    env.set_wrapper_attr("_max_episode_steps", steps, force=False)
    return gymnasium.wrappers.TimeLimit(env, steps)


class MaskInInfo(gymnasium.Wrapper):
    """For an env that gives its mask through `action_masks()`, as Stable-Baselines3 asks."""

    @classmethod
    def around(cls, make: Callable[..., gymnasium.Env], **options: Any) -> gymnasium.Env:
        return cls(make(**options))

    def reset(self, **options: Any) -> Any:
        return self._with_mask(*self.env.reset(**options))

    def step(self, action: Any) -> Any:
        return self._with_mask(*self.env.step(action))

    def _with_mask(self, *outcome: Any) -> tuple[Any, ...]:
        return *outcome[:-1], {MASK: np.asarray(self.get_wrapper_attr("action_masks")()), **outcome[-1]}


class OwnGlobalGenerator(gymnasium.Wrapper):
    """For an env that draws from NumPy's global generator, which `reset` does not seed, and perhaps in `step` too."""

    _lock = threading.RLock()

    def __init__(self, env: gymnasium.Env, in_steps: bool) -> None:
        super().__init__(env)
        self._in_steps, self._bits = in_steps, np.random.MT19937()

    @classmethod
    def around(cls, make: Callable[..., gymnasium.Env], in_steps: bool, **options: Any) -> gymnasium.Env:
        return cls(make(**options), in_steps)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._bits = np.random.MT19937(seed)
            self.unwrapped.action_space.seed(seed)
        return self.drawing(self.env.reset, seed=seed, options=options)

    def step(self, action: Any) -> Any:
        return self.drawing(self.env.step, action) if self._in_steps else self.env.step(action)

    def close(self) -> None:
        """OGBench's envs never close their renderers, whose finalisers then fail at interpreter exit."""
        for name in ("_renderer", "custom_renderer"):
            if (renderer := getattr(self.unwrapped, name, None)) is not None:
                renderer.close()
        super().close()

    def drawing(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        legacy: Any = np.random
        with self._lock:
            others = legacy.get_bit_generator()
            legacy.set_bit_generator(self._bits)
            try:
                return function(*arguments, **options)
            finally:
                legacy.set_bit_generator(others)


class Duplicator:
    """Makes copies of an env as it is now, in this process or another.

    Copying or pickling a MuJoCo env rebuilds it from its constructor's arguments, losing any change made to it.
    So the env inside the wrappers is copied by its attributes instead.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        self._env, self._attributes = env, vars(env.unwrapped)

    def __call__(self) -> gymnasium.Env:
        core = self._env.unwrapped
        twin = object.__new__(type(core))
        copied = {id(core): twin}
        vars(twin).update(copy.deepcopy(self._attributes, copied))
        return copy.deepcopy(self._env, copied)
