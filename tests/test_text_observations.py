"""Text entries of an observation, and the preset family of a wrapped env."""

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple

import paceline
from paceline.envs import sources
from paceline.envs.banks import Origin


class MissionEnv(gymnasium.Env):
    observation_space = Dict(goal=Tuple((Text(9), Discrete(3))), position=Box(0, 1, (2,)))
    action_space = Discrete(2)

    def __init__(self, varies_at="never"):
        self.varies_at = varies_at

    def reset(self, *, seed=None, options=None):
        self.mission = f"door{seed % 2 if self.varies_at == 'reset' else 0}"
        return {"goal": (self.mission, 2), "position": np.ones(2, np.float32)}, {}

    def step(self, action):
        mission = "key" if self.varies_at == "step" else self.mission
        return {"goal": (mission, 1), "position": np.ones(2, np.float32)}, 0.0, False, False, {}


def test_constant_text_is_left_out_with_a_remark():
    env = sources.resolve(MissionEnv, {})
    assert [part.name for part in env.spaces.obs.parts] == ["goal/1", "position"]
    assert [array.tolist() for array in env.bank(1).reset([0], [Origin(0)])] == [[2], [[1, 1]]]
    assert "goal/0 is text" in paceline.show("ppo", MissionEnv)["remarks"][-1]


@pytest.mark.parametrize("varies_at", ["reset", "step"])
def test_varying_text_is_refused_unless_hidden(varies_at):
    with pytest.raises(paceline.InputError, match=r"varies \('door0', then .*hide=\[goal/0\]"):
        paceline.show("ppo", MissionEnv(varies_at))
    assert paceline.show("ppo", MissionEnv(varies_at), hide=["goal/0"])["settings"]["hide"]["value"] == ["goal/0"]


@pytest.mark.parametrize("name", ["MiniGrid-Empty-5x5-v0", "gym:minigrid:MiniGrid-Empty-5x5-v0"])
def test_minigrid_needs_no_wrapper(name):
    pytest.importorskip("minigrid")
    env = sources.resolve(name, {})
    assert [part.name for part in env.spaces.obs.parts] == ["direction", "image"]
    assert env.text_values == {"mission": ("get to the green goal square",)}


@pytest.mark.parametrize(
    ("wrap", "family"),
    [
        (wrappers.RecordEpisodeStatistics, "classic"),
        (lambda env: wrappers.TransformReward(env, lambda reward: 1e6 * reward), None),
        (lambda env: wrappers.TimeLimit(wrappers.NormalizeObservation(env), 5), None),
        (lambda env: wrappers.TransformAction(env, lambda action: 1 - action, None), None),
    ],
)
def test_family_applies_only_behind_transparent_wrappers(wrap, family):
    assert sources.resolve(lambda: wrap(gymnasium.make("CartPole-v1")), {}).family == family
