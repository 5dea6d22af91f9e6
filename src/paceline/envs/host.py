"""Copies of a host env, stepped together and reset when their episodes end."""

import collections
import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paceline.envs.banks import Bank, HostOutcome, Origin
from paceline.envs.observations import Raw
from paceline.envs.spaces import Spaces
from paceline.envs.stacking import pushed, started

_LONGEST_TRAIL = 100_000


class Trail(NamedTuple):
    """How each copy came to be where it is, which is all that can be saved of an env that we cannot see into."""

    origins: np.ndarray
    lengths: np.ndarray
    """Of the episodes so far; −1 for one too long to remember."""
    actions: np.ndarray
    """[copy, step, ...], the latest first."""
    obs: Raw


class HostCopies:
    def __init__(self, bank: Bank, spaces: Spaces) -> None:
        self.bank, self._natives, self._depth = bank, spaces.action.natives, spaces.obs.stack
        self.obs: Raw = ()
        """Where each copy is now. It is replaced and never written to, as JAX may be reading it."""
        self._origins: list[Origin] = []
        self._actions: collections.deque[np.ndarray] = collections.deque(maxlen=_LONGEST_TRAIL)
        self._time, self._began = 0, np.zeros(0, int)

    def seed(self, seeds: Sequence[int]) -> None:
        self._start([Origin(seed) for seed in seeds])

    def step(self, env_actions: np.ndarray) -> HostOutcome:
        """Copies whose episode ends are reset at once, so no step is ever spent on a reset."""
        outcome = self._step(range(len(env_actions)), env_actions, self.obs)
        self._actions.appendleft(env_actions.copy())
        self.obs, self._time = outcome.next_obs, self._time + 1
        if outcome.endings:
            self._begin_next(sorted(outcome.endings))
        return outcome

    def step_only(self, rows: list[int], env_actions: np.ndarray) -> HostOutcome:
        """The other copies stay where they are, and none is reset."""
        outcome = self._step(rows, env_actions[rows], tuple(array[rows] for array in self.obs))
        self._move(rows, outcome.next_obs)
        return outcome

    def trail(self) -> Trail:
        lengths = self._time - self._began
        actions = np.stack(self._actions, 1) if self._actions else np.zeros((len(lengths), 0))
        return Trail(np.array(self._origins), np.where(lengths > len(self._actions), -1, lengths), actions, self.obs)

    def retrace(self, trail: Trail) -> np.ndarray:
        """Play each episode again. Says which copies came out somewhere else, and so have begun their next one."""
        self._start([Origin(*origin) for origin in trail.origins.tolist()])
        lost, self._began = trail.lengths < 0, -trail.lengths
        self._actions.extend(trail.actions[:, age] for age in range(trail.lengths.max()))
        for age in reversed(range(len(self._actions))):
            rows = np.flatnonzero((trail.lengths > age) & ~lost)
            lost[rows] = True
            # An env that has strayed may refuse an action. If the fault is the env's own, it comes up again later.
            with contextlib.suppress(Exception):
                outcome = self.step_only(rows.tolist(), self._actions[age])
                lost[rows] = outcome.terminated | outcome.truncated
        for now, then in zip(self.obs, trail.obs, strict=True):
            lost |= [here.tobytes() != there.tobytes() for here, there in zip(now, then, strict=True)]
        if lost.any():
            self._begin_next(np.flatnonzero(lost).tolist())
        return lost

    def close(self) -> None:
        self.bank.close()

    def _start(self, origins: list[Origin]) -> None:
        self._origins, self._time, self._began = origins, 0, np.zeros(len(origins), int)
        self._actions.clear()
        self.obs = started(self.bank.reset(range(len(origins)), origins), self._depth, 1)

    def _begin_next(self, rows: list[int]) -> None:
        for row in rows:
            self._origins[row] = Origin(self._origins[row].seed, self._origins[row].episode + 1)
        self._move(rows, started(self.bank.reset(rows, [self._origins[row] for row in rows]), self._depth, 1))
        self._began[rows] = self._time
        for _ in range(len(self._actions) - (self._time - self._began.min())):
            self._actions.pop()

    def _step(self, rows: Sequence[int], env_actions: np.ndarray, obs: Raw) -> HostOutcome:
        outcome = self.bank.step(rows, self._natives(env_actions))
        return outcome if self._depth == 1 else outcome._replace(next_obs=pushed(obs, outcome.next_obs, 1))

    def _move(self, rows: list[int], obs: Raw) -> None:
        self.obs = tuple(array.copy() for array in self.obs)
        for array, new in zip(self.obs, obs, strict=True):
            array[rows] = new
