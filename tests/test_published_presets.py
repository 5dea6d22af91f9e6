"""Presets against the values in their authors' code and papers."""

import dataclasses

import jax
import pytest

import paceline
from paceline.algorithms.rlpd import RLPD
from paceline.envs import sources
from paceline.envs.interface import Env
from paceline.settings.layers import Layer
from paceline.settings.resolution import resolve
from paceline.training.trainer import sizes_of

ORIGINAL_RESOLVE = sources.resolve


@pytest.fixture
def resolve_with_fake_env(monkeypatch):
    """Presets depend on an env's name and family, so a small env stands in for those that are slow to make."""

    def resolve_settings(algorithm, name, family=None, **settings):
        env = ORIGINAL_RESOLVE("gym:CartPole-v1" if family else "gym:Pendulum-v1", {})
        env = Env(name=name, spaces=env.spaces, family=family, task=name.partition(":")[2], score=lambda means: 0)
        monkeypatch.setattr(sources, "resolve", lambda *_: dataclasses.replace(env))
        return resolve([Layer.of_user("argument", {"algorithm": algorithm, "env": name, **settings})])

    return resolve_settings


PQN_ON_CRAFTAX = {"epsilon_end": 0.005, "envs": 1024, "normalize_obs": True, "lr_schedule": "linear"}
FEED_FORWARD = {"lr": 1e-4, "max_grad_norm": 1, "q_lambda": 0, "rollout_length": 1, "epochs": 1, "minibatches": 1}
RECURRENT = {"lr": 3e-4, "max_grad_norm": 0.5, "q_lambda": 0.5, "rollout_length": 128, "epochs": 4, "minibatches": 4}


@pytest.mark.parametrize(
    ("algorithm", "memory", "expected"),
    [
        ("pqn", "none", PQN_ON_CRAFTAX | FEED_FORWARD | {"hidden": [1024] * 4, "epsilon_start": 0.1}),
        ("pqn", "lstm", PQN_ON_CRAFTAX | RECURRENT | {"memory.width": 512, "hidden": [], "epsilon_start": 1}),
        ("pqn", "gtrxl", PQN_ON_CRAFTAX | RECURRENT),
        ("ppo", "gru", {"memory.width": 512, "hidden": [512, 512], "eval_greedy": False}),
    ],
)
def test_craftax_preset(algorithm, memory, expected, resolve_with_fake_env):
    values = resolve_with_fake_env(algorithm, "craftax:Craftax-Symbolic-v1", "craftax", memory=memory).values()
    assert {key: values[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("env", "data", "offline_alpha", "online_alpha"),
    [
        ("ogbench:humanoidmaze-medium-navigate-singletask-v0", None, 30, 100),
        ("ogbench:antsoccer-arena-navigate-singletask-v0", None, 10, 30),
        ("ogbench:cube-double-play-singletask-v0", None, 300, 300),
        ("minari:D4RL/door/cloned-v2", None, 30_000, 1_000),
        ("gym:AdroitHandPen-v1", "pen-cloned-v1.hdf5", 10_000, 1_000),
        ("gym:AdroitHandDoor-v1", "door-cloned-v1.hdf5", 30_000, 1_000),
        ("gym:AdroitHandHammer-v1", "hammer-cloned-v1.hdf5", 10_000, 1_000),
        ("gym:AdroitHandRelocate-v1", "relocate-cloned-v1.hdf5", 30_000, 10_000),
    ],
)
def test_fql_alpha_depends_on_an_online_phase(env, data, offline_alpha, online_alpha, resolve_with_fake_env, tmp_path):
    settings = {}
    if data:
        settings["data"] = tmp_path / data
        settings["data"].touch()
    experiments = [resolve_with_fake_env("fql", env, steps=steps, **settings) for steps in (0, 1000)]
    assert [each.algorithm.alpha for each in experiments] == [offline_alpha, online_alpha]


def test_visual_ogbench_is_scored_at_300k_400k_and_500k_updates(resolve_with_fake_env):
    experiment = resolve_with_fake_env("gfp", "ogbench:visual-scene-play-singletask-task1-v0", frame_stack=1)
    budget = sizes_of(experiment)[1]
    assert [*map(budget.step, budget.marks(experiment.settings.score_fractions))] == [300_000, 400_000, 500_000]


@pytest.mark.parametrize(("algorithm", "expected"), [("pqn", True), ("ppo", False)])
def test_only_pqn_has_life_loss_on_atari(algorithm, expected):
    assert paceline.show(algorithm, "envpool:Pong-v5")["settings"]["terminal_on_life_loss"]["value"] is expected


@pytest.mark.parametrize("is_before", [False, True])
def test_rlpd_layer_norm_is_on_one_side_of_the_activation(is_before):
    algorithm = RLPD(hidden=(4, 4), norm_before_activation=is_before)
    spaces = sources.resolve("gym:Pendulum-v1", {}).spaces
    critic = jax.eval_shape(lambda: algorithm.init_critics(spaces, jax.random.key(0)).network).members[0]
    assert len(critic.norms) == (0 if is_before else 2)
    assert [hasattr(layer, "norm") for layer in critic.layers] == [is_before, is_before, False]
