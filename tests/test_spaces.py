"""Every kind of observation and action, from the env through the store to a loaded policy."""

import json

import gymnasium
import jax
import numpy as np
import probes
import pytest
from cases import Case
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple

import paceline
from paceline.envs.spaces import Spaces
from paceline.training.placement import size_in_bytes

QUIET = {"eval_every": 0, "progress": False, "hidden": [32]}
VECTOR = Box(0, 1, (1,))


class Quiz(gymnasium.Env):
    """One step. Each of three bits is shown in a part of another kind, and `answer` says what an action claims."""

    observation_space = Dict(
        camera=Box(0, 255, (2, 6, 6), np.uint8),
        panel=Tuple((Discrete(2, start=-1), Dict(dials=MultiDiscrete([2, 3], start=[4, 0]), lamps=MultiBinary(2)))),
        distance=Box(0, 1, (), np.float64),
    )

    def __init__(self, action_space, answer):
        self.action_space, self.answer = action_space, answer

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = first, second, third = self.np_random.integers(2, size=3)
        panel = (second - 1, {"dials": np.array([4 + third, 2]), "lamps": np.int8([0, 1])})
        self.obs = {"camera": np.full((2, 6, 6), 255 * first, np.uint8), "panel": panel, "distance": np.array(0.5)}
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.obs, np.mean(np.ravel(self.answer(action)) == self.bits), True, False, {}


ON_POLICY, OFF_POLICY = {"rollout_length": 32, "steps": 6_000}, {"warmup_steps": 300, "steps": 1_500, "batch_size": 32}
QUIZZES = {
    "multi-binary": ("ppo", MultiBinary([3, 1]), lambda action: action, ON_POLICY),
    "discrete": (
        "dqn",
        Discrete(8, start=8),
        lambda action: [action >> i & 1 for i in range(3)],
        OFF_POLICY | {"updates_per_step": 1},
    ),
    "integer-box": ("ppo", Box(-1, 0, (3,), np.int16), lambda action: action + 1, ON_POLICY | {"normalize_obs": True}),
}


@pytest.mark.parametrize("name", QUIZZES)
def test_agent_reads_every_part_of_a_nested_observation(name):
    algorithm, space, answer, settings = QUIZZES[name]
    env = Quiz(space, answer)
    policy = paceline.load(paceline.train(algorithm, env, lr=3e-3, preset="published", **settings, **QUIET))
    assert [env.step(policy.act(obs))[1] for obs in (env.reset(seed=seed)[0] for seed in range(20))] == [1] * 20
    batch = jax.tree.map(lambda x: np.stack([x, x]), env.obs)
    np.testing.assert_array_equal(policy.act(batch), [policy.act(env.obs)] * 2)


def encoded(space, obs):
    spaces = Spaces.from_gymnasium("env", space, Discrete(2))
    assert Spaces.from_json(json.loads(json.dumps(spaces.to_json()))) == spaces
    each = zip(spaces.obs.split(obs, {}), spaces.obs.layout, strict=True)
    return spaces.encode(tuple(jax.numpy.asarray(value, dtype) for value, (_, dtype) in each)).features


@pytest.mark.parametrize(
    ("space", "obs", "expected"),
    [
        (Discrete(3, start=-1), 0, [0, 1, 0]),
        (MultiDiscrete([[2], [3]], start=[[1], [0]]), [[2], [0]], [0, 1, 1, 0, 0]),
        (MultiBinary([1, 2]), [[1, 0]], [1, 0]),
        (Box(0, 255, (2,), np.uint8), [255, 51], [1, 0.2]),
        (Box(0, 9, (2,), np.uint8), [9, 1], [9, 1]),
        (Box(0, 1, (2,), bool), [True, False], [1, 0]),
        (Box(-9, 9, (2, 1), np.int64), [[-9], [1]], [-9, 1]),
        (Box(0, 60_000, (), np.uint16), 60_000, [60_000]),
    ],
    ids=str,
)
def test_observation_becomes_a_vector(space, obs, expected):
    np.testing.assert_allclose(encoded(space, obs), expected, rtol=1e-6)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)], ids=["channels-last", "channels-first"])
def test_image_gets_its_channels_last(axes):
    image = np.random.default_rng(0).integers(256, size=(8, 6, 3), dtype=np.uint8)
    given = image.transpose(axes)
    np.testing.assert_allclose(encoded(Box(0, 255, given.shape, np.uint8), given), image / 255, rtol=1e-6)


def test_actions_stay_inside_bounds_that_float32_cannot_hold():
    space = Box(np.array([[-0.1], [0.3]]), np.array([[0.1], [0.7]]), dtype=np.float64)
    action = Spaces.from_gymnasium("env", space, space).action
    for value in (-5.0, -1.0, 1.0, np.nan):
        assert space.contains(action.natives(np.asarray(action.to_env(np.full((1, 2), value, np.float32))))[0])
    np.testing.assert_allclose(action.to_env(np.array([0.5, -0.5])), [[0.05], [0.4]], atol=1e-6)


class Still(gymnasium.Env):
    """Shows samples of its space, with an `info` that never changes."""

    def __init__(self, observation_space=VECTOR, action_space=None, **info):
        self.observation_space, self.action_space, self.info = observation_space, action_space or Discrete(2), info

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), self.info

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, self.info


@pytest.mark.parametrize(
    ("space", "mask", "allowed"),
    [
        (MultiDiscrete([3, 2]), (np.int8([1, 0, 1]), np.int8([0, 1])), {(0, 1), (2, 1)}),
        (MultiDiscrete([3, 2]), np.array([True, False, True, False, True]), {(0, 1), (2, 1)}),
        (MultiBinary(3), np.int8([0, 1, 2]), {(0, 1, 0), (0, 1, 1)}),
    ],
    ids=["a-mask-for-each-choice", "one-flat-mask", "bits"],
)
def test_masks_of_several_choices_hold_in_training_and_after(space, mask, allowed):
    class Strict(Still):
        def step(self, action):
            assert tuple(action) in allowed
            return super().step(action)

    policy = paceline.load(paceline.train("a2c", Strict(VECTOR, space, action_mask=mask), steps=200, **QUIET))
    assert {tuple(policy.act([0], greedy=False, action_mask=mask)) for _ in range(200)} == allowed
    with pytest.warns(UserWarning, match="action_mask="):
        policy.act([0])


def test_mask_from_a_method_holds_and_a_choice_outside_the_space_is_refused():
    class Strict(Still):
        def action_masks(self):
            return [False, False, True]

        def step(self, action):
            assert action == 2
            return super().step(action)

    policy = paceline.load(paceline.train("a2c", Strict(Discrete(2, start=1), Discrete(3)), steps=200, **QUIET))
    assert policy.act(2, action_mask=[0, 1, 0]) == 1
    with pytest.raises(paceline.InputError, match=r"is 0, outside its space.s range of 1 to 2"):
        policy.act(0, action_mask=[0, 1, 0])


def test_loaded_policy_respects_the_mask_in_its_observation():
    policy = paceline.load(Case("dqn", "compiled", "discrete").train(probes.Fenced()))
    assert policy.act({"seen": np.ones((3, 1)), "action_mask": np.eye(3)}).tolist() == [0, 1, 2]


class Recall(probes.Probe):
    """The first observation says which action pays on the third step."""

    def observe(self, xp, start, time):
        return xp.stack([(time == 0) * (2 * (start < 0.5) - 1), time * 1.0])

    def reward(self, xp, start, time, action):
        return 1.0 * ((time == 3) & (action == (start < 0.5)))

    def terminates(self, start, time):
        return time == 3


def test_stack_that_is_made_from_replay_is_the_one_that_a_loaded_policy_keeps():
    run = Case("dqn", "compiled", "discrete").train(Recall(), frame_stack=3, steps=4_000, lr=0.01, hidden=[16])
    policy = paceline.load(run)
    assert run.score == 1
    for cue, best in ((1, 1), (-1, 0)):
        policy.reset()
        assert [policy.act(obs) for obs in ([cue, 0], [0, 1], [0, 2])][-1] == best


def test_a_million_frames_fit_in_eight_gigabytes(monkeypatch):
    monkeypatch.setattr("paceline.training.placement.Placement.check_fits", lambda *_: None)
    env = Still(Box(0, 255, (84, 84), np.uint8))
    trainer = Case("dqn", "host", "discrete").trainer(frame_stack=4, buffer_size=10**6, env=env)
    assert 7e9 < size_in_bytes(trainer.driver.state_shapes) < 8e9


class MaskComesLate(Still):
    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "message"),
    [
        ("ppo", Still(Dict(seen=Dict(mission=Text(5)))), {}, "no numbers in its observation space"),
        ("ppo", Still(Dict(seen=Dict(route=Sequence(VECTOR)))), {}, "Sequence space at seen/route"),
        ("ppo", Still(VECTOR, Dict(move=Discrete(2))), {}, "Dict actions"),
        ("sac", Still(VECTOR, Box(-np.inf, 0, (1,))), {}, "needs bounded actions"),
        ("dqn", Still(VECTOR, MultiBinary(2)), {}, "needs discrete actions.*Try ppo or a2c"),
        ("ppo", Still(action_mask=[1, 1, 1]), {}, "3 flags.*2 options"),
        ("ppo", Still(VECTOR, MultiBinary(2), action_mask=[True, True]), {}, "can mean two things"),
        ("ppo", MaskComesLate(action_mask=[1, 1]), {}, "not after a reset"),
        ("ppo", Still(), {"encoder": "nature"}, "is for images"),
        ("ppo", Still(Box(0, 1, (9, 9, 3))), {"encoder": "nature"}, "36 pixels"),
        ("ppo", Still(), {"encoder": "resnet"}, "impala-large or FILE.py:Name"),
        ("ppo", Still(), {"encoder": lambda key, shape: jax.nn.relu}, "would not be trained"),
        ("ppo", Still(), {"encoder": lambda: None}, r"made from \(key, shape\)"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(algorithm, env, settings, message):
    with pytest.raises(paceline.InputError, match=message):
        paceline.show(algorithm, env, **settings)
