"""Trains until an evaluation reaches a score, and prints the seconds that evaluating took.

Arguments: stable_baselines3|sbx ENV SCORE SEED. The settings are RL Baselines3 Zoo's, but for HalfCheetah, where they
are PPO's defaults with normalisation.
"""

import importlib
import sys
import time

from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

library, name, score, seed = importlib.import_module(sys.argv[1]), sys.argv[2], float(sys.argv[3]), int(sys.argv[4])
exam, common = make_vec_env(name, 10, seed=seed + 1), {"seed": seed, "device": "cpu"}
if name == "CartPole-v1":
    settings = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
    model, interval = library.PPO("MlpPolicy", make_vec_env(name, 8), learning_rate=1e-3, **settings, **common), 2_048
elif name == "Pendulum-v1":
    model, interval = library.SAC("MlpPolicy", make_vec_env(name), learning_rate=1e-3, **common), 500
else:
    model, interval = library.PPO("MlpPolicy", VecNormalize(make_vec_env(name)), **common), 20_480
    exam = VecNormalize(exam, training=False, norm_reward=False)
evaluating, mean = 0.0, -float("inf")
while mean < score:
    model.learn(interval, reset_num_timesteps=False)
    began = time.perf_counter()
    sync_envs_normalization(model.env, exam)
    mean = evaluate_policy(model, exam, 10)[0]
    evaluating += time.perf_counter() - began
print(evaluating)
