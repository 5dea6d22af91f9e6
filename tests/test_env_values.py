"""A value that would be altered on its way from an env to a network is refused, and every other value passes."""

import fractions

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import paceline
from paceline.algorithms.ppo import PPO
from paceline.envs import sources
from paceline.envs.banks import Origin
from paceline.envs.from_playground import is_optional_array
from paceline.envs.spaces import Spaces
from paceline.runs.metrics import MetricsFile, Row
from paceline.runs.policies import SavedPolicy
from paceline.runs.policy import Policy
from paceline.training.agent import Agent
from paceline.training.naming import by_name
from paceline.training.tally import Tally, episode_metrics

VECTOR, BYTES = Box(-1, 1, (2,)), Box(0, 255, (2,), np.uint8)
INVALID_OBSERVATIONS = [
    (BYTES, np.float32([1, 0.25]), r"observation\[1\] is 0.25.*uint8"),
    (BYTES, np.array([256, 0]), r"observation\[0\] is 256.*uint8"),
    (BYTES, np.int8([0, -1]), r"observation\[1\] is -1.*uint8"),
    (BYTES, [np.nan, 0], "is nan.*uint8"),
    (MultiBinary(2), [0.5, 1], "is 0.5"),
    (Discrete(3, start=1), 0, "is 0, outside.*1 to 3"),
    (Discrete(3), np.int64(3), "is 3, outside.*0 to 2"),
    (Discrete(3), 1.5, "is 1.5"),
    (Discrete(3), 2**32, "is 4294967296"),
    (MultiDiscrete([2, 5]), np.array([1, 5]), r"observation\[1\] is 5, outside.*0 to 4"),
    (Box(-1, 1, (3, 2)), np.zeros((1, 2), np.float32), r"shape \(1, 2\).*says \(3, 2\)"),
    (VECTOR, 0.0, r"shape \(\).*says \(2,\)"),
    (VECTOR, np.array([0, 1e300]), r"observation\[1\] is 1e\+300.*float32"),
    (Box(-1, 1, (2,), np.float16), np.float32([7e4, 0]), "is 70000.*float16"),
    (VECTOR, None, "is None"),
    (VECTOR, [0.0, None], r"is \[0.0, None\]"),
    (VECTOR, ["1", "2"], r"is \['1', '2'\]"),
    (VECTOR, np.array([1j, 0]), "not a real number"),
    (Dict(speed=VECTOR), {"speed": [0.0]}, r"shape \(1,\)"),
    (Dict(speed=VECTOR), {"sped": [0, 0]}, "not nested.*speed"),
]


class ScriptedEnv(gymnasium.Env):
    """Returns valid values, except for the `overrides` at `step_index`. Index 0 is a reset with seed=7."""

    def __init__(self, space=VECTOR, step_index=6, mask=None, action_space=None, **overrides):
        self.observation_space, self.action_space = space, action_space or Discrete(2)
        self.step_index, self.overrides = step_index, overrides
        self.info = {} if mask is None else {"action_mask": mask}

    def build_result(self, is_overridden):
        result = {"obs": self.observation_space.sample(), "reward": 0.0, "terminated": False, "truncated": False}
        return tuple((result | {"info": self.info} | (self.overrides if is_overridden else {})).values())

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        obs, *_, info = self.build_result(self.step_index == 0 and seed == 7)
        return obs, info

    def step(self, action):
        self.step_count += 1
        return self.build_result(self.step_count == self.step_index)


def run_steps(bank, step_count=6):
    bank.reset([0], [Origin(7)])
    return [bank.step([0], [0]) for _ in range(step_count)][-1]


def run_env(env):
    return run_steps(sources.resolve(env, {}).bank(1))


@pytest.mark.parametrize("step_index", [0, 6])
@pytest.mark.parametrize(("space", "obs", "message"), INVALID_OBSERVATIONS)
def test_altered_observation_is_refused_with_value_space_and_step(space, obs, message, step_index):
    with pytest.raises(paceline.InputError, match=f"step {step_index}.*seed=7.*{message}") as raised:
        run_env(ScriptedEnv(space, step_index, obs=obs))
    assert type(space).__name__ in str(raised.value)


@pytest.mark.parametrize("step_index", [1, 6], ids=["start-up", "later"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reward": np.float32([1, 0.5])}, r"reward is \[1.0, 0.5\], of shape \(2,\)"),
        ({"reward": None}, "reward is None"),
        ({"reward": "1"}, "reward is '1'"),
        ({"reward": 1e39}, r"reward is 1e\+39.*float32"),
        ({"reward": -(10**40)}, r"reward is -1e\+40"),
        ({"terminated": np.array([False, False])}, r"terminated is.*shape \(2,\)"),
        ({"terminated": "False"}, "terminated is 'False'"),
        ({"truncated": None}, "truncated is None"),
        ({"truncated": 0.5}, "truncated is 0.5"),
        ({"info": None}, "info is None"),
        ({"extra": 0}, r"must return \(obs, reward"),
        ({"info": {"action_mask": [1, 0]}}, "not after a reset"),
        ({"mask": [1, 1], "info": {}}, "'action_mask'] is missing"),
        ({"mask": [1, 1], "info": {"action_mask": [1]}}, r"action_mask has shape \(1,\)"),
        ({"mask": [1, 1], "info": {"action_mask": np.int8([1, -1])}}, r"action_mask\[1\] is -1"),
        ({"mask": [1, 1], "info": {"action_mask": None}}, "action_mask is None"),
        ({"mask": [1, 1], "info": {"action_mask": [0, -np.inf]}}, r"action_mask\[1\] is -inf"),
        ({"mask": [2, 2], "action_space": MultiBinary(2), "info": {"action_mask": [3, 0]}}, "is 3, not 0, 1 or 2"),
        (
            {"mask": [1] * 5, "action_space": MultiDiscrete([2, 3]), "info": {"action_mask": ([1, 1, 1], [1, 1])}},
            r"\(3,\) and \(2,\).*\[2, 3\] options",
        ),
    ],
)
def test_invalid_reward_flag_or_mask_is_refused(arguments, message, step_index):
    with pytest.raises(paceline.InputError, match=f"step {step_index} .*{message}"):
        env = sources.resolve(ScriptedEnv(step_index=step_index, **arguments), {})
        assert step_index > 1, "the start-up check missed it"
        run_steps(env.bank(1))


@pytest.mark.parametrize(
    ("space", "obs", "expected"),
    [
        (VECTOR, np.array([0.1, 1e-300]), np.float32([0.1, 0])),
        (VECTOR, [50, -np.inf], [50, -np.inf]),
        (VECTOR, np.array([np.nan, 0]), [np.nan, 0]),
        (VECTOR, np.ones(2, jnp.bfloat16), [1, 1]),
        (BYTES, np.array([255.0, 0.0]), [255, 0]),
        (Discrete(3, start=-1), np.array(-1.0), -1),
        (Discrete(2), True, 1),
    ],
)
def test_rounding_and_values_past_box_bounds_pass(space, obs, expected):
    np.testing.assert_array_equal(run_env(ScriptedEnv(space, obs=obs)).next_obs[0][0], expected)


@pytest.mark.parametrize("reward", [np.array([2.0]), np.int8(2), np.float32(2), fractions.Fraction(2)])
def test_scalar_reward_and_flags_of_any_type_pass(reward):
    outcome = run_env(ScriptedEnv(reward=reward, terminated=np.array([1]), truncated=0.0))
    assert (outcome.reward.tolist(), outcome.terminated.tolist(), outcome.truncated.tolist()) == ([2], [True], [False])


@pytest.mark.parametrize("action_space", [Discrete(2), MultiBinary(2), Box(-1, 1, (2,), np.float64)], ids=str)
def test_start_up_check_passes_the_action_type_that_training_does(action_space):
    actions = []

    class RecordingEnv(ScriptedEnv):
        def step(self, action):
            actions.append(action)
            return super().step(action)

    space = sources.resolve(RecordingEnv(action_space=action_space), {}).spaces.action
    expected = space.natives(np.zeros((1, *space.shape), space.dtype))[0]
    assert {(type(action), np.asarray(action).dtype) for action in actions} == {
        (type(expected), np.asarray(expected).dtype)
    }


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_start_up_check_passes_small_actions_where_bounds_stand_for_none(dtype):
    actions, high = [], (np.iinfo if dtype is np.int64 else np.finfo)(dtype).max

    class RecordingEnv(ScriptedEnv):
        def step(self, action):
            actions.append(action)
            return super().step(action)

    sources.resolve(RecordingEnv(action_space=Box(-high, high, (2,), dtype)), {})
    assert np.abs(actions).max() <= 1 and {(action.shape, action.dtype.type) for action in actions} == {((2,), dtype)}


class CompiledEnv(probes.Compiled):
    """`observe_time` gives the observation for the step count, and `overrides` replace what a step returns."""

    def __init__(self, space=VECTOR, observe_time=lambda time: jnp.zeros(2), **overrides):
        super().__init__(probes.Probe(), "discrete")
        self.space, self.observe_time, self.overrides = space, observe_time, overrides

    def observation_space(self, params):
        return self.space

    def observe(self, state):
        return self.observe_time(state.time)

    def step_env(self, key, state, action, params):
        result = super().step_env(key, state, action, params)
        return tuple(
            (dict(zip(("obs", "state", "reward", "terminated", "info"), result, strict=True)) | self.overrides).values()
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reward": jnp.zeros(2)}, r"reward is an array of shape \(2,\)"),
        ({"reward": None}, "reward is None"),
        ({"reward": 1e39}, r"reward is 1e\+39"),
        ({"terminated": jnp.zeros(2, bool)}, r"terminated is an array of shape \(2,\)"),
        ({"obs": jnp.zeros(1)}, r"shape \(1,\).*says \(2,\)"),
        ({"space": BYTES, "observe_time": lambda time: jnp.full(2, time / 2)}, r"step 1 .*is 0\.5.*uint8"),
        ({"space": Discrete(8), "observe_time": lambda time: time}, "step 8 .*is 8, outside"),
    ],
)
def test_compiled_env_is_refused_at_start_up(arguments, message):
    with pytest.raises(paceline.InputError, match=message):
        sources.resolve(CompiledEnv(**arguments), {})


def test_compiled_env_may_give_whole_floats_in_a_byte_space():
    env = sources.resolve(CompiledEnv(BYTES, lambda time: jnp.full(2, 3.0)), {})
    assert env.reset(jax.random.key(0)).obs[0].tolist() == [3, 3]


INFO = {"cost": {"fuel": np.array([2.0]), "toll": {"bridge": np.array(3)}}, "a\rb": np.True_, "path": np.zeros(2)}
INFO |= {"cost/fuel": 4, "name": "text", "label": np.array("x"), "nothing": None}
SCALARS = {"cost/fuel": 2, "cost/toll/bridge": 3, "a\\rb": 1, "cost/fuel_": 4}


def test_nested_and_array_scalars_in_info_are_kept():
    assert run_env(ScriptedEnv(terminated=True, info=INFO)).endings == {0: SCALARS}
    env, key = sources.resolve(CompiledEnv(info=INFO), {}), jax.random.key(0)
    assert jax.tree.map(float, env.step(key, env.reset(key).state, 0).info) == SCALARS


def test_checkpoint_may_lack_the_sum_of_a_nested_info_scalar():
    (name,) = by_name({"tally": Tally(None, {"cost/fuel": np.zeros(2)}, {})})
    assert is_optional_array(name, is_saved=False) and not is_optional_array("tally.episodes", is_saved=False)


def test_random_key_in_info_is_not_a_metric():
    key = jax.random.key(0)
    env = sources.resolve(CompiledEnv(info={"debug": {"key": key, "cost": 2.0}}), {})
    assert list(env.step(key, env.reset(key).state, 0).info) == ["debug/cost"]


def test_no_info_key_replaces_a_metric_or_corrupts_the_file(tmp_path):
    keys = ["return", "info_return", "length", "unfinished", "a\rb", "a\nb", 'a,"b', "\0", "\ud800", "x" * 200_000]
    info = run_env(ScriptedEnv(terminated=True, info=dict.fromkeys(keys, -1))).endings[0]
    metrics, file = episode_metrics("eval", 5, 6, info), MetricsFile(tmp_path)
    assert (metrics["eval/return"], metrics["eval/length"], len(metrics)) == (5, 6, len(keys) + 2)
    assert "eval/unfinished" not in metrics
    file.cut_back(0, 0, evaluation_due=True)
    file.append([Row(0, 1, 1, *item) for item in metrics.items()])
    assert {row.metric: row.value for row in file.rows()} == metrics


@pytest.mark.parametrize(("space", "obs", "message"), INVALID_OBSERVATIONS)
def test_policy_refuses_an_altered_observation(space, obs, message):
    with pytest.raises(paceline.InputError, match=message):
        build_policy(space).act(obs)


def build_policy(space):
    """Its weights are never read, so it has none."""
    spaces = Spaces.from_gymnasium("env", space, Discrete(2))
    return Policy(SavedPolicy(PPO(), spaces, Agent(None, None), {"seed": 0, "family": None}))
