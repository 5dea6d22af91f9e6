# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "stable-baselines3==2.9.2",
#     "sbx-rl==0.28.0",
#     "torch==2.13.0",
#     "gymnasium[atari,mujoco]",
#     "opencv-python-headless",
# ]
# ///
"""Prints the seconds that Stable-Baselines3 or SBX trains for. Arguments: stable_baselines3|sbx WORKLOAD 1 STEPS.

Settings not given are the same by default. A short untimed call comes first, in which SBX compiles.
"""

import importlib
import sys
import time

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

WARMUP = 256


def make_pong() -> gym.Env:
    """Uses Gymnasium's preprocessing, because that of Stable-Baselines3 always presses fire on reset."""
    env = gym.make("ale_py:ALE/Pong-v5", frameskip=1, repeat_action_probability=0.25, obs_type="grayscale")
    env = gym.wrappers.AtariPreprocessing(env, noop_max=30, frame_skip=4, screen_size=84)
    return gym.wrappers.FrameStackObservation(gym.wrappers.ClipReward(env, -1, 1), 4)


library, workload, steps = importlib.import_module(sys.argv[1]), sys.argv[2], int(sys.argv[4])
kind, common = getattr(library, workload.partition("-")[0].upper()), {"seed": 0, "device": "cpu"}
if workload == "ppo-pong":
    env = make_vec_env(make_pong, 8, seed=0)  # On two cores, one process is faster than SubprocVecEnv.
    settings = {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "ent_coef": 0.01, "policy_kwargs": {"net_arch": []}}
    model = kind("CnnPolicy", env, **settings, **common).learn(1)
elif workload == "ppo-halfcheetah":
    model = kind("MlpPolicy", VecNormalize(make_vec_env("HalfCheetah-v5", seed=0)), **common).learn(1)
elif workload == "a2c-halfcheetah":
    torch.set_num_threads(1)  # Faster for networks this small.
    model = kind("MlpPolicy", VecNormalize(make_vec_env("HalfCheetah-v5", 4, seed=0)), n_steps=32, **common).learn(1)
else:
    env = make_vec_env("HalfCheetah-v5", seed=0)
    noise = NormalActionNoise(np.zeros(env.action_space.shape), np.full(env.action_space.shape, 0.1))
    settings = {
        "sac-halfcheetah": {},
        "td3-halfcheetah": {"learning_rate": 3e-4, "action_noise": noise, "policy_kwargs": {"net_arch": [256, 256]}},
    }[workload]
    model = kind("MlpPolicy", env, learning_starts=WARMUP, **settings, **common).learn(WARMUP + 16)
    steps -= WARMUP  # The same number of updates as ours; the peer's random steps are free.
began = time.perf_counter()
model.learn(steps, reset_num_timesteps=False)
print(time.perf_counter() - began)
