"""The Playground adapter, on a small env with Playground's interface."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import pytest
from cases import series
from ml_collections import config_dict

import paceline
from paceline.envs import from_playground, sources
from paceline.maths.random import Purpose, stream
from paceline.training import snapshots

NAME = "playground:Counter"


class State(NamedTuple):
    data: Any
    obs: jax.Array
    reward: jax.Array
    done: jax.Array
    metrics: dict


class Counter:
    """Its metric `term` is the step's number. It diverges at step 5 if `diverges` is set."""

    observation_size, action_size = 2, 1

    def __init__(self, config):
        self.diverges = config.diverges

    def reset(self, key):
        zero = jnp.float32(0)
        return State({"time": zero}, jnp.eye(2) @ jnp.ones(2), zero, zero, {"term": zero})

    def step(self, state, action):
        time = state.data["time"] + 1
        done = self.diverges & (time == 5)
        term = jnp.where(done, jnp.nan, time)
        return State({"time": time}, jnp.eye(2) @ state.obs, term, jnp.float32(done), {"term": term})


@pytest.fixture(autouse=True)
def fake_registry(monkeypatch):
    """As AeroCubeRotateZAxis does, the env has a locked config with no `impl` key."""

    def get_default_config(task):
        return config_dict.create(episode_length=6, action_repeat=2, diverges=False).lock()

    def load(task, config_overrides):
        config = get_default_config(task)
        config.update_from_flattened_dict(config_overrides)
        return Counter(config)

    registry = SimpleNamespace(ALL_ENVS=["Counter"], get_default_config=get_default_config, load=load)
    monkeypatch.setattr(from_playground, "_registry", lambda: registry)


@pytest.mark.parametrize(("diverges", "expected_sums"), [(False, [3, 10, 21]), (True, [3, 10, 10])])
def test_metrics_are_summed_over_steps_and_repeats_until_the_episode_ends(diverges, expected_sums):
    env, key = sources.resolve(NAME, {"diverges": diverges}), stream(0, Purpose.ENV)
    position, outcomes = env.reset(key), []
    for _ in range(3):
        outcomes.append(env.step(key, position.state, jnp.zeros(1)))
        position = outcomes[-1].position
    assert [outcome.info["term"] for outcome in outcomes] == expected_sums
    assert sum(outcome.reward for outcome in outcomes) == expected_sums[-1]


def test_only_physics_has_the_highest_precision():
    env, key = sources.resolve(NAME, {}), stream(0, Purpose.ENV)

    def run_step():
        return jnp.eye(2) @ env.step(key, env.reset(key).state, jnp.zeros(1)).position.obs[0]

    products = [line for line in jax.jit(run_step).lower().as_text().splitlines() if "dot_general" in line]
    assert sorted("HIGHEST" in line for line in products) == [False, True, True, True]


@pytest.mark.slow
def test_checkpoint_with_no_metric_sums_and_another_mjx_field_resumes(monkeypatch):
    take_snapshot = snapshots.take

    def take_older_snapshot(*arguments):
        arrays = {name: x for name, x in take_snapshot(*arguments).items() if from_playground.METRIC_SUMS not in name}
        return arrays | {"position.state.0.data.plastic": arrays["position.state.0.data.time"]}

    settings = {"envs": 2, "rollout_length": 3, "hidden": [4], "eval_every": 0, "eval_episodes": 1, "log_every": 6}
    with monkeypatch.context() as patch:
        patch.setattr(snapshots, "take", take_older_snapshot)
        paceline.train("a2c", NAME, steps=6, out="run", progress=False, **settings)
    assert series(paceline.resume(Path("run"), steps=18, progress=False), "train/term").tolist() == [21] * 3
