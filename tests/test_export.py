"""ONNX for each kind of observation and encoder. The contract tests cover each algorithm and kind of action."""

import dataclasses
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import paceline
from paceline.algorithms.pqn import PQN
from paceline.envs.spaces import Spaces
from paceline.runs.export import write_onnx
from paceline.runs.policies import SavedPolicy
from paceline.runs.policy import Policy
from paceline.training.agent import Agent

NESTED = Dict(a=Discrete(4, start=1), b=Tuple([MultiDiscrete([2, 3]), Box(-1, 1, (2,))]), action_mask=MultiBinary(9))


def untrained(space, algorithm, stack=1):
    spaces = Spaces.from_gymnasium("env", space, Discrete(9, start=-2))
    spaces = spaces._replace(obs=dataclasses.replace(spaces.obs, stack=stack))
    agent = jax.jit(lambda: Agent(algorithm.policy(algorithm.init(spaces, jax.random.key(0))), None))()
    return SavedPolicy(algorithm, spaces, agent, {"seed": 0, "family": None})


@pytest.mark.parametrize(
    ("space", "encoder", "stack"),
    [
        (NESTED, "auto", 1),
        (Box(0, 255, (6, 6, 3), np.uint8), "minatar", 1),
        (Box(0, 255, (36, 36), np.uint8), "nature", 2),
        (Box(0, 255, (3, 9, 8), np.uint8), "impala-small", 1),
    ],
)
def test_graph_acts_as_the_policy_does(space, encoder, stack):
    saved = untrained(space, PQN(encoder=encoder, hidden=(16,)), stack)
    names = [each["name"] for each in write_onnx(saved, Path("policy.onnx"))["inputs"]]
    assert names == (["a", "b/0", "b/1", "action_mask"] if space is NESTED else ["observation"])
    space.seed(0)
    policy, session, actions = Policy(saved), onnxruntime.InferenceSession("policy.onnx"), set()
    for obs in (space.sample() for _ in range(40)):
        policy.reset()
        frame = zip(saved.spaces.obs.split(obs, {}), saved.spaces.obs.layout, strict=True)
        arrays = [np.broadcast_to(array, (1, *shape)).astype(dtype) for array, (shape, dtype) in frame]
        actions.add(action := policy.act(obs))
        assert session.run(None, dict(zip(names, arrays, strict=True)))[0].tolist() == [action]
    assert len(actions) > 1


def test_jax_is_left_as_it_was():
    write_onnx(untrained(Box(-1, 1, (2,)), PQN(hidden=())), Path("policy.onnx"))
    assert jax.numpy.cumsum(np.ones(2), 0).tolist() == [1, 2]


def test_what_onnx_cannot_hold_is_refused_and_nothing_is_written():
    class Chatty(PQN):
        def act(self, policy, obs, noise):
            action = super().act(policy, obs, noise)
            return jax.pure_callback(lambda x: x, jax.ShapeDtypeStruct(action.shape, action.dtype), action)

    with pytest.raises(paceline.InputError, match="cannot be written as ONNX"):
        write_onnx(untrained(Box(-1, 1, (2,)), Chatty(hidden=())), Path("policy.onnx"))
    assert not Path("policy.onnx").exists()


@pytest.mark.parametrize(("out", "message"), [("mine.onnx", "already exists"), ("policy.pt", r"ends in \.onnx")])
def test_file_to_write_is_checked_first(out, message):
    Path("mine.onnx").touch()
    with pytest.raises(paceline.InputError, match=message):
        paceline.export("run", out)
