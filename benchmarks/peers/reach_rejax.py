"""Trains with Rejax until an evaluation reaches a score, and prints 0. Arguments: PPO|SAC ENV SCORE SEED.

The settings are those in its configs/gymnax. It has none for MinAtar that go so far, so those are PureJaxRL's.
"""

import os
import sys

import jax
import rejax
from rejax.evaluate import evaluate

SETTINGS = {
    "CartPole-v1": {
        "num_envs": 5,
        "num_steps": 100,
        "num_epochs": 5,
        "num_minibatches": 5,
        "learning_rate": 7.5e-4,
        "max_grad_norm": 0.5,
        "agent_kwargs": {"activation": "tanh"},
        "eval_freq": 1_000,
    },
    "Pendulum-v1": {
        "num_envs": 100,
        "num_steps": 100,
        "num_epochs": 10,
        "num_minibatches": 10,
        "learning_rate": 1e-3,
        "max_grad_norm": 10,
        "gamma": 0.995,
        "ent_coef": 0.0,
        "normalize_observations": True,
        "agent_kwargs": {"activation": "swish"},
        "eval_freq": 10_000,
    },
    "Breakout-MinAtar": {
        "num_envs": 64,
        "num_steps": 128,
        "num_epochs": 4,
        "num_minibatches": 8,
        "learning_rate": 5e-3,
        "max_grad_norm": 0.5,
        "agent_kwargs": {"activation": "relu"},
        "eval_freq": 131_072,
    },
}
SAC = {
    "buffer_size": 10_000,
    "fill_buffer": 256,
    "batch_size": 256,
    "learning_rate": 1e-2,
    "polyak": 0.98,
    "normalize_observations": True,
    "agent_kwargs": {"activation": "swish"},
    "eval_freq": 250,
}
kind, name, score, seed = sys.argv[1], sys.argv[2], float(sys.argv[3]), int(sys.argv[4])


def leave_if_reached(mean: float) -> None:
    if mean >= score:
        print(0, flush=True)
        os._exit(0)


def check(algorithm: rejax.Algorithm, state: object, key: jax.Array) -> None:
    env, params = algorithm.env, algorithm.env_params
    returns = evaluate(algorithm.make_act(state), key, env, params, 10, params.max_steps_in_episode)[1]
    jax.debug.callback(leave_if_reached, returns.mean())


settings = SAC if kind == "SAC" else SETTINGS[name]
agent = getattr(rejax, kind).create(env=name, **settings, total_timesteps=10_000_000, skip_initial_evaluation=True)
jax.block_until_ready(jax.jit(agent.replace(eval_callback=check).train)(jax.random.PRNGKey(seed)))
