"""Atari games from ale-py, with the preprocessing of Machado et al. (2018). https://arxiv.org/abs/1709.06009

Frames are stacked and rewards clipped by the atari preset, and not here, so that replay stores each frame once
and logged returns are the game's own. Worker processes import this, so it does not import JAX.
"""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from paceline.envs.banks import HostOutcome
from paceline.envs.gymnasium_bank import make_registered

PREPROCESSING = {"noop_max": 30, "frameskip": 4, "screen_size": 84}
_STICKY = "repeat_action_probability"


class _Reseedable(gymnasium.Wrapper):
    """A game whose episodes depend on their seed alone, without reloading its cartridge as a seeded reset does.

    Each starts from the machine as it was switched on, and all chance is here: a frame may repeat the last action.
    """

    def __init__(self, env: gymnasium.Env, stickiness: float) -> None:
        super().__init__(env)
        env.reset(seed=0)
        self._game: Any = env.unwrapped
        self._switched_on, self._stickiness = self._game.clone_state(include_rng=True), float(stickiness)
        self._held: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._game.np_random = np.random.default_rng(seed)
        self._game.restore_state(self._switched_on)
        self._held = None
        return self.env.reset(options=options)

    def step(self, action: Any) -> Any:
        if self._held is None or self._game.np_random.random() >= self._stickiness:
            self._held = action
        return self.env.step(self._held)


class LifeCountingBank:
    """A bank of games whose steps also report `life_lost`.

    Args:
        make_bank: Returns the `GymnasiumBank` of the games.
        *arguments: Passed to `make_bank`.
        **options: Passed to `make_bank`.
    """

    def __init__(self, make_bank: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        bank = make_bank(*arguments, **options)
        self.reset, self.render, self.close, self._step = bank.reset, bank.render, bank.close, bank.step
        self._emulators = [env.unwrapped.ale for env in bank.copies]

    def step(self, rows: Sequence[int], actions: Any) -> HostOutcome:
        """Take `actions` in the games at the indices `rows`."""
        lives_before, outcome = self._count_lives(rows), self._step(rows, actions)
        return outcome._replace(life_lost=find_lost_lives(lives_before, self._count_lives(rows)))

    def _count_lives(self, rows: Sequence[int]) -> np.ndarray:
        return np.array([self._emulators[row].lives() for row in rows])


def find_lost_lives(lives_before: np.ndarray, lives_after: np.ndarray) -> np.ndarray:
    """Return which games lost a life other than their last. Some show 0 lives for a few frames before they end."""
    return (lives_after < lives_before) & (lives_after > 0)


def is_game(spec: EnvSpec) -> bool:
    return str(spec.entry_point).startswith("ale_py.")


def make(spec: EnvSpec, **options: Any) -> gymnasium.Env:
    ale_py = importlib.import_module("ale_py")
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    noop_max, frameskip, screen_size = (options.pop(key, default) for key, default in PREPROCESSING.items())
    limit = options.pop("max_episode_steps", None)
    stickiness = options.pop(_STICKY, spec.kwargs.get(_STICKY, 0.25))
    game = make_registered(spec, **{**options, "frameskip": 1, "obs_type": "grayscale", _STICKY: 0.0})
    env = gymnasium.wrappers.AtariPreprocessing(_Reseedable(game, stickiness), noop_max, frameskip, screen_size)
    return env if limit is None else gymnasium.wrappers.TimeLimit(env, limit)


def shrink(screen: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A game's own colour screen as a grey frame of that shape."""
    cv2: Any = importlib.import_module("cv2")
    return cv2.resize(cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY), shape[::-1], interpolation=cv2.INTER_AREA)
