"""A Gymnasium env, with a Dict observation and an action mask.

paceline train ppo examples/host_env.py:Warehouse env.shelves=12
"""

from typing import Any

import gymnasium
import numpy as np

MOVES = (-1, 1)


class Warehouse(gymnasium.Env):
    """Walk along the shelves to the one with the parcel. Walking into a wall is not allowed."""

    def __init__(self, shelves: int = 8) -> None:
        self.shelves = shelves
        shelf = gymnasium.spaces.Discrete(shelves)
        self.observation_space = gymnasium.spaces.Dict(robot=shelf, parcel=shelf)
        self.action_space = gymnasium.spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)  # Seeds self.np_random, differently for each copy.
        self.robot, self.parcel = self.np_random.choice(self.shelves, 2, replace=False)
        self.time = 0
        return self.observe(), {"action_mask": self.allowed()}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.robot, self.time = self.robot + MOVES[action], self.time + 1
        # Finding the parcel ends the task, so it terminates. Running out of time only truncates.
        found, late = self.robot == self.parcel, self.time == 50
        return self.observe(), -1.0, found, late, {"action_mask": self.allowed(), "success": found}

    def observe(self) -> dict[str, Any]:
        return {"robot": self.robot, "parcel": self.parcel}

    def allowed(self) -> np.ndarray:
        return np.int8([0 <= self.robot + move < self.shelves for move in MOVES])
