"""Memory through the whole loop. Algorithms, cores, kinds of env and kinds of action take turns."""

import itertools
import os
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import probes
import pytest
from cases import (
    CORE_NAMES,
    KINDS,
    NAMES,
    Case,
    action_kinds,
    algorithm_class,
    at_random,
    forced_placement,
    results,
    series,
    small_memory,
    stopped_at,
)
from gymnasium.spaces import Box

import paceline
from paceline.algorithms.ppo import PPO
from paceline.algorithms.remembering import find_memory
from paceline.envs.spaces import Spaces
from paceline.runs.export import write_onnx
from paceline.runs.policies import SavedPolicy
from paceline.runs.policy import Policy
from paceline.training.agent import Agent

REMEMBERING = [name for name in NAMES if "memory" in algorithm_class(name).model_fields]


def small(core):
    return {"memory": {"name": core, **small_memory(core, layers=1).model_dump()}}


def pairings(names, first=0):
    turns = zip(CORE_NAMES, itertools.cycle(names), itertools.count(first))
    cases = [
        (Case(name, KINDS[i % 2], action_kinds(name)[i % len(action_kinds(name))]), core) for core, name, i in turns
    ]
    return pytest.mark.parametrize(("case", "core"), cases, ids=lambda each: str(each).rpartition(":")[2])


def train(case, core, *probe, **settings):
    return paceline.train(**case.request(*probe, **settings), **small(core), out=settings.get("out"), progress=False)


@pairings(["ppo"], first=1)
def test_ratio_is_one_until_the_weights_move(case, core):
    """Episodes end in and between rollouts, and outlast them and the window."""
    run = train(case, core, lr=1e-30, envs=4, steps=800, normalize_obs=True, clip=1e-4)
    assert series(run, "policy/clipped") == [0] and series(run, "train/length") > 1


@pairings(REMEMBERING)
def test_run_resumes_exactly_and_its_loaded_policy_plays_as_it_was_evaluated(case, core):
    settings = {"seeds": [3, 1], "eval_episodes": 1, "normalize_obs": True, "lr": 0.01, "out": "run"}
    with forced_placement(vmapped=core == "gru"):
        unbroken = train(case, core, probes.Ticking(), **settings | {"out": "unbroken"})
        with stopped_at(230):
            train(case, core, probes.Ticking(), **settings)
        assert results(train(case, core, probes.Ticking(), **settings).path) == results(unbroken.path)

    policy = paceline.load(unbroken, algorithm=case.name, memory=core if ":" in core else None)
    env = probes.Host(probes.Ticking(), case.actions)
    for _ in range(2):
        policy.reset()
        obs, total = env.reset()[0], 0
        for _ in range(probes.Ticking.limit):
            obs, reward, *_ = env.step(policy.act(obs))
            total += reward
        assert total == pytest.approx(unbroken.summary["seeds"][0]["return"], abs=1e-3)


@pytest.mark.parametrize("core", CORE_NAMES, ids=os.path.basename)
def test_onnx_graph_passes_the_carry_on(core):
    """For longer than the window, and with a batch of another size than the one that export tries."""
    spaces = Spaces.from_gymnasium("env", Box(-1, 1, (3,)), Box(-1, 1, (2,)))
    algorithm = PPO(hidden=(), memory=small(core)["memory"] | {"name": find_memory(core)})
    shapes = jax.eval_shape(lambda: Agent(algorithm.policy(algorithm.init(spaces, jax.random.key(0))), None))
    saved = SavedPolicy(algorithm, spaces, at_random(shapes), {"seed": 0, "family": None})
    carry = np.zeros((2, write_onnx(saved, Path("policy.onnx"))["inputs"][-1]["shape"][1]), np.float32)
    policy, session = Policy(saved), onnxruntime.InferenceSession("policy.onnx")
    for obs in np.random.default_rng(0).normal(size=(12, 2, 3)).astype(np.float32):
        actions, carry = session.run(["action", "next_carry"], {"observation": obs, "carry": carry})
        np.testing.assert_allclose(actions, policy.act(obs), atol=1e-4)
    assert not np.allclose(actions, session.run(["action"], {"observation": obs, "carry": 0 * carry})[0], atol=1e-4)


@pytest.mark.parametrize("case", [Case(name, KINDS[i % 2], "discrete") for i, name in enumerate(REMEMBERING)], ids=str)
def test_it_learns_what_only_memory_can_and_respects_masks(case):
    settings = {"steps": 12_000, "envs": 8, "log_every": 2_000, "lr": 0.01, "lr_schedule": "linear", "discount": 0.5}
    settings |= {"gae_lambda": 0, "q_lambda": 0, "epsilon_end": 0.2, "eval_episodes": 40, "hidden": [16]}
    run = train(case, "gru", probes.Cued(), **settings)
    assert run.score == probes.Cued.limit
