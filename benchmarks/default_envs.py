"""The envs of defaults.py. None has a preset. The list was fixed before any default was tuned."""

import os
from typing import NamedTuple

import gymnasium
import numpy as np


class Task(NamedTuple):
    env_id: str
    off_policy_algorithm: str
    is_held_out: bool
    """True if no default was tuned on this env."""
    obs_scale: float = 1.0
    obs_offset: float = 0.0
    reward_scale: float = 1.0


TASKS = {
    "cartpole-units": Task("CartPole-v1", "dqn", False, obs_scale=1e3, obs_offset=5e3, reward_scale=1e-4),
    "pendulum-units": Task("Pendulum-v1", "sac", False, obs_scale=1e-2, obs_offset=20, reward_scale=1e4),
    "lunar-lander": Task("LunarLander-v3", "dqn", False),
    "minigrid-empty": Task("minigrid:MiniGrid-Empty-Random-6x6-v0", "dqn", False),
    "taxi": Task("Taxi-v4", "dqn", False),
    "dmc-cartpole-swingup": Task("shimmy:dm_control/cartpole-swingup-v0", "sac", False),
    "acrobot-units": Task("Acrobot-v1", "dqn", True, obs_scale=1e-3, obs_offset=1, reward_scale=1e6),
    "inverted-pendulum-units": Task("InvertedPendulum-v5", "sac", True, obs_scale=1e2, reward_scale=1e-2),
    "frozen-lake": Task("FrozenLake-v1", "dqn", True),
    "minigrid-door-key": Task("minigrid:MiniGrid-DoorKey-5x5-v0", "dqn", True),
    "highway-lane-keeping": Task("highway_env:lane-keeping-v0", "sac", True),
    "dmc-finger-spin": Task("shimmy:dm_control/finger-spin-v0", "sac", True),
}


def make_env(task_name: str) -> gymnasium.Env:
    """Make the env of `TASKS[task_name]`, with its observations and rewards converted to the task's units."""
    os.environ.setdefault("MUJOCO_GL", "disable")
    task = TASKS[task_name]
    env = gymnasium.make(task.env_id, disable_env_checker=True)
    if task.reward_scale == 1:
        return env
    space = gymnasium.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float32)
    env = gymnasium.wrappers.TransformObservation(
        env, lambda obs: np.float32(task.obs_offset + task.obs_scale * np.float64(obs)), space
    )
    return gymnasium.wrappers.TransformReward(env, lambda reward: task.reward_scale * float(reward))
