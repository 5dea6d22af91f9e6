# /// script
# requires-python = ">=3.12"
# dependencies = ["ajax-rl==0.4.0", "gymnax>=1.1"]
# ///
"""Prints the seconds that Ajax trains for, compilation apart. Arguments: WORKLOAD SEEDS STEPS [with-cache | worker].

With `worker`, it trains once to compile, and then repeats the run as gpu.py requests.
"""

import functools
import importlib.metadata
import os
import sys

# Ajax compiles and trains in one call, so training is timed from the end of that compilation, which must happen.
if not {"with-cache", "worker"} & {*sys.argv}:
    os.environ["AJAX_NO_COMPILE_CACHE"] = "1"

import ajax
from stopwatch import after_compiling
from worker import send_result, wait_for_turn

SETTINGS = {
    "ppo-cartpole": {
        "n_envs": 4,
        "n_steps": 128,
        "batch_size": 128,
        "n_epochs": 4,
        "ent_coef": 0.01,
        "actor_architecture": ("64", "tanh", "64", "tanh"),
        "critic_architecture": ("64", "tanh", "64", "tanh"),
    },
    "dqn-cartpole": {
        "n_envs": 10,
        "batch_size": 128,
        "buffer_size": 10_000,
        "learning_starts": 10_000,
        "target_update_interval": 50,
        "architecture": ("64", "relu", "64", "relu"),
    },
    "sac-pendulum": {
        "buffer_size": 100_000,
        "learning_starts": 256,
        "policy_update_start": 256,
        "alpha_update_start": 256,
    },
    "td3-pendulum": {"buffer_size": 100_000, "learning_starts": 256},
    "pqn-cartpole": {
        "n_envs": 32,
        "n_steps": 64,
        "n_epochs": 4,
        "num_minibatches": 16,
        "architecture": ("256", "relu", "256", "relu"),
    },
    # Ajax gives the actor and the critic a GRU each. Two of 90 units make as many products as one of 128.
    "ppo-cartpole-gru": {
        "n_envs": 16,
        "n_steps": 128,
        "num_minibatches": 4,
        "n_epochs": 4,
        "ent_coef": 0.01,
        "memory": {"kind": "gru", "hidden_size": 90},
        "actor_architecture": ("90", "relu"),
        "critic_architecture": ("90", "relu"),
    },
    "dqn-breakout": {
        "batch_size": 32,
        "buffer_size": 100_000,
        "learning_starts": 1_000,
        "target_update_interval": 1_000,
        "cnn_image_shape": (10, 10, 4),  # Selects MinAtar's network: an unpadded 16 x 3 x 3 convolution, then 128.
    },
    "ppo-breakout": {
        "n_envs": 64,
        "n_steps": 128,
        "n_epochs": 4,
        "num_minibatches": 8,
        "cnn_image_shape": None,
        "ent_coef": 0.01,
        "actor_learning_rate": 5e-3,
        "critic_learning_rate": 5e-3,
        "actor_architecture": ("64", "relu", "64", "relu"),
        "critic_architecture": ("64", "relu", "64", "relu"),
    },
}
NETWORKS = ("actor_architecture", "critic_architecture")
SETTINGS["ppo-mountaincar"] = SETTINGS["ppo-cartpole"] | dict.fromkeys(NETWORKS, ("256", "tanh") * 2)
SETTINGS["dqn-mountaincar"] = SETTINGS["dqn-cartpole"]
SETTINGS["sac-continuouscar"] = SETTINGS["sac-pendulum"] | dict.fromkeys(NETWORKS, ("64", "relu") * 2)
ENVS = {
    "cartpole": "CartPole-v1",
    "pendulum": "Pendulum-v1",
    "breakout": "Breakout-MinAtar",
    "mountaincar": "MountainCar-v0",
    "continuouscar": "MountainCarContinuous-v0",
}

workload, seeds, steps = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
name, task, *_ = workload.split("-")
settings = SETTINGS[workload]
if name == "ppo":
    settings |= {"normalize_observations": False, "normalize_rewards": False}
if importlib.metadata.version("ajax-rl") == "0.4.0":
    if "n_steps" in settings:
        steps -= settings["n_envs"] * settings["n_steps"]  # This version makes one rollout more than requested.
elif workload == "dqn-breakout":
    settings |= {"train_frequency": 1, "architecture": ()}
agent = getattr(ajax, name.upper())(ENVS[task], **settings)
seed = [*range(seeds)] if seeds > 1 else 0
train = functools.partial(agent.train, seed=seed, n_timesteps=steps, logging_config=None)
_, seconds = after_compiling(train)
while "worker" in sys.argv:
    wait_for_turn()
    (state, _), seconds = after_compiling(train)
    send_result(seconds, state.collector_state.episodic_mean_return.ravel().tolist())
print(seconds)
