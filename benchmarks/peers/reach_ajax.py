"""Trains with Ajax's defaults, and prints the seconds that came after it reached a score. Arguments: ENV SCORE SEED.

Its compilation cache is on, as it is by default. It prints nothing if the score is not reached.
"""

import sys

import ajax
import numpy as np
from ajax.logging.wandb_logging import LoggingConfig
from stopwatch import after_compiling

PLANS = {"CartPole-v1": (ajax.PPO, 57_344, 8_192), "Pendulum-v1": (ajax.SAC, 6_000, 500)}
"""The agent, its steps, and those between evaluations."""
name, score, seed = sys.argv[1], float(sys.argv[2]), int(sys.argv[3])
kind, steps, interval = PLANS[name]
logging = LoggingConfig(config={}, log_frequency=interval, use_wandb=False)
agent = kind(name)
(_, evaluations), training = after_compiling(
    lambda: agent.train(seed=[seed], n_timesteps=steps, logging_config=logging)
)
for reached_at in np.asarray(evaluations["timestep"])[evaluations["Eval/episodic mean reward"] >= score][:1]:
    print(training * max(1 - reached_at / steps, 0))
