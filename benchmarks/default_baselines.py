"""Stable-Baselines3 with its default settings, for defaults.py."""

import gymnasium
import stable_baselines3
import torch
from default_envs import make_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor


def make_supported_env(task_name: str) -> gymnasium.Env:
    """Stable-Baselines3 takes no text, and its CNN no 7×7 image, so MiniGrid's other parts become one vector."""
    env = make_env(task_name)
    if task_name.startswith("minigrid"):
        env = gymnasium.wrappers.FlattenObservation(gymnasium.wrappers.FilterObservation(env, ["direction", "image"]))
    return Monitor(env)


def train_baseline(algorithm: str, task_name: str, steps: int, seed: int, episode_count: int) -> float:
    """Train `algorithm` for `steps` env steps, and return its greedy policy's mean over `episode_count` episodes."""
    torch.set_num_threads(1)
    env, eval_env = make_supported_env(task_name), make_supported_env(task_name)
    policy = "MultiInputPolicy" if isinstance(env.observation_space, gymnasium.spaces.Dict) else "MlpPolicy"
    model = getattr(stable_baselines3, algorithm.upper())(policy, env, seed=seed, device="cpu").learn(steps)
    eval_env.reset(seed=seed + 1_000_000)
    return float(evaluate_policy(model, eval_env, episode_count)[0])
