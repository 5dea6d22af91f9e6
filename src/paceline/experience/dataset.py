"""A dataset as training reads it. Each frame is held once, and stacks are made on reading.

The same code reads NumPy's arrays on the host and JAX's inside a program.
"""

from typing import Any, NamedTuple

import numpy as np

from paceline.envs.observations import Raw
from paceline.experience.transition import Batch


class Tables(NamedTuple):
    """All but the last two have a row for each observation."""

    frames: Raw
    actions: Any
    rewards: Any
    terminated: Any
    last: Any
    acted: Any
    first: Any
    """The first row of its episode."""
    left: Any
    """How many steps, its own included, may be summed from it."""
    picks: Any
    """The rows that are drawn from."""
    starts: Any
    """The first rows of their episodes."""

    @classmethod
    def of(
        cls, frames: Raw, actions: Any, rewards: Any, terminated: Any, last: Any, acted: Any, usable: Any
    ) -> "Tables":
        rows = np.arange(len(last), dtype=np.int32)
        first = np.maximum.accumulate(np.where(np.roll(last, 1), rows, 0))
        stops = np.where(terminated | last | ~np.roll(usable, -1), rows, len(rows))
        left = np.minimum.accumulate(stops[::-1])[::-1] - rows + 1
        return cls(
            frames, actions, rewards, terminated, last, acted, first, left, rows[usable], np.unique(first[usable])
        )

    def only(self, starts: np.ndarray, stride: int) -> "Tables":
        """Every `stride`-th step of those episodes, each with its true successor."""
        first = self.first[self.picks]
        chosen = np.isin(first, starts) & ((self.picks - first) % stride == 0)
        return self._replace(picks=self.picks[chosen], starts=np.sort(starts))

    def read(self, draw: Any, stack: int, n_step: int = 1, with_starts: bool = False) -> Batch:
        """`draw` holds any unsigned integers."""
        xp, row = draw.__array_namespace__(), self.picks[draw % len(self.picks)]
        steps = xp.minimum(self.left[row], n_step) if n_step > 1 else xp.ones_like(row)
        window = row + xp.minimum(xp.arange(n_step, dtype=row.dtype)[:, None], steps - 1)
        end = window[-1]
        reached = end + ~self.last[end]

        def observed(rows: Any) -> Raw:
            if stack > 1:
                rows = xp.maximum(rows[:, None] + xp.arange(1 - stack, 1), self.first[rows][:, None])
            return tuple(frames[rows] for frames in self.frames)

        return Batch.from_step_rewards(
            self.rewards[window],
            obs=observed(row),
            action=self.actions[row],
            next_obs=observed(reached),
            terminated=self.terminated[end],
            steps=steps.astype(np.uint32),
            next_action=self.actions[reached],
            knows_next=self.acted[reached] & ~self.last[end],
            first_obs=observed(self.starts[draw % len(self.starts)]) if with_starts else None,
        )
