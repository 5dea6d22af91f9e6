# /// script
# requires-python = ">=3.12"
# dependencies = ["rejax==0.1.3", "gymnax==0.0.9"]
# ///
"""Prints the seconds that Rejax trains for, compilation apart. Arguments: WORKLOAD SEEDS STEPS [worker].

With `worker`, it repeats the run as gpu.py requests.
"""

import sys
import time
from typing import Any

import jax
import rejax
from flax import linen as nn
from rejax.evaluate import evaluate
from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy
from worker import send_result, wait_for_turn

SETTINGS = {
    "ppo-cartpole": {
        "env": "CartPole-v1",
        "num_envs": 4,
        "num_steps": 128,
        "num_epochs": 4,
        "num_minibatches": 4,
        "learning_rate": 2.5e-4,
        "max_grad_norm": 0.5,
        "agent_kwargs": {"activation": "tanh"},
    },
    "dqn-cartpole": {
        "env": "CartPole-v1",
        "num_envs": 10,
        "batch_size": 128,
        "buffer_size": 10_000,
        "fill_buffer": 10_000,
        "learning_rate": 2.5e-4,
        "target_update_freq": 500,
        "polyak": 0.0,
        "ddqn": False,
        "exploration_fraction": 0.5,
        "agent_kwargs": {"activation": "relu"},
    },
    "sac-pendulum": {
        "env": "Pendulum-v1",
        "num_envs": 1,
        "batch_size": 256,
        "buffer_size": 100_000,
        "fill_buffer": 256,
        "hidden_layer_sizes": (256, 256),
    },
    "td3-pendulum": {
        "env": "Pendulum-v1",
        "num_envs": 1,
        "batch_size": 256,
        "buffer_size": 4_000,  # Holds the whole run. Rejax draws a random number for every slot at each update.
        "fill_buffer": 256,
        "polyak": 0.995,
        "exploration_noise": 0.1,
        "actor_kwargs": {"activation": "relu"},
        "critic_kwargs": {"activation": "relu"},
    },
    "pqn-cartpole": {
        "env": "CartPole-v1",
        "num_envs": 32,
        "num_steps": 64,
        "num_epochs": 4,
        "num_minibatches": 16,
    },
    "dqn-breakout": {
        "env": "Breakout-MinAtar",
        "num_envs": 1,
        "batch_size": 32,
        "buffer_size": 100_000,
        "fill_buffer": 1_000,
        "learning_rate": 2.5e-4,
        "target_update_freq": 1_000,
        "polyak": 0.0,
        "ddqn": False,
    },
    "ppo-breakout": {
        "env": "Breakout-MinAtar",
        "num_envs": 64,
        "num_steps": 128,
        "num_epochs": 4,
        "num_minibatches": 8,
        "learning_rate": 5e-3,
        "max_grad_norm": 0.5,
        "agent_kwargs": {"activation": "relu"},
    },
}
SETTINGS["ppo-mountaincar"] = SETTINGS["ppo-cartpole"] | {
    "env": "MountainCar-v0",
    "agent_kwargs": {"activation": "tanh", "hidden_layer_sizes": (256, 256)},
}
SETTINGS["dqn-mountaincar"] = SETTINGS["dqn-cartpole"] | {"env": "MountainCar-v0"}
SETTINGS["sac-continuouscar"] = SETTINGS["sac-pendulum"] | {
    "env": "MountainCarContinuous-v0",
    "hidden_layer_sizes": (64, 64),
}


class ConvQNetwork(DiscreteQNetwork):
    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        return super().__call__(self.activation(nn.Conv(16, (3, 3), padding="VALID")(obs)))


class DoneFlagEnv:
    """Rejax expects one done flag from `step`, where gymnax 1.0 and later return `terminated` and `truncated`."""

    def __init__(self, env: Any) -> None:
        self._env, self.reset = env, env.reset
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def step(self, *arguments: Any) -> tuple[Any, ...]:
        obs, state, reward, *flags, info = self._env.step(*arguments)
        return obs, state, reward, flags[0] | flags[-1], info


def evaluate_state(state: Any) -> jax.Array:
    """The mean return over 10 episodes of the policy in one seed's training `state`."""
    return evaluate(algorithm.make_act(state), state.rng, algorithm.env, algorithm.env_params, 10)[1].mean()


def time_training() -> tuple[Any, float]:
    """The final training state, and the seconds that the compiled program took."""
    began = time.perf_counter()
    state, _ = jax.block_until_ready(program(keys))
    return state, time.perf_counter() - began


workload, seeds, steps = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
kind = getattr(rejax, workload.partition("-")[0].upper())
algorithm = kind.create(**SETTINGS[workload], total_timesteps=steps, eval_freq=steps, skip_initial_evaluation=True)
algorithm = algorithm.replace(env=DoneFlagEnv(algorithm.env))
is_worker = "worker" in sys.argv
if is_worker and "buffer_size" in SETTINGS[workload]:  # Sampling costs time for every slot, filled or not.
    algorithm = algorithm.replace(buffer_size=min(algorithm.buffer_size, steps))
# These algorithms fix their hidden layers at 64, 64, so the networks are swapped afterwards.
if workload == "td3-pendulum":
    actor, critic = (net.clone(hidden_layer_sizes=(256, 256)) for net in (algorithm.actor, algorithm.critic))
    algorithm = algorithm.replace(actor=actor, critic=critic)
elif workload == "pqn-cartpole":
    algorithm = algorithm.replace(agent=algorithm.agent.clone(hidden_layer_sizes=(256, 256)))
elif workload == "dqn-breakout":
    algorithm = algorithm.replace(agent=EpsilonGreedyPolicy(ConvQNetwork)((128,), nn.relu, algorithm.action_dim))
train = algorithm.replace(eval_callback=lambda *_: None).train
keys = jax.random.split(jax.random.PRNGKey(0), seeds)
if seeds == 1:
    keys = keys[0]
else:
    train, evaluate_state = jax.vmap(train), jax.vmap(evaluate_state)
program = jax.jit(train).lower(keys).compile()
if is_worker:
    evaluation = jax.jit(evaluate_state).lower(program.out_info[0]).compile()
    while True:
        wait_for_turn()
        state, seconds = time_training()
        send_result(seconds, evaluation(state).ravel().tolist())
print(time_training()[1])
