"""The settings that follow from an env's spaces, action bounds, and offsets of observations."""

from pathlib import Path

import gymnasium
import h5py
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import paceline
from paceline.algorithms.dqn import DQN
from paceline.algorithms.ppo import PPO
from paceline.envs import actions
from paceline.envs.spaces import Spaces
from paceline.fields import Positive
from paceline.maths.distributions import Gaussian
from paceline.maths.statistics import ScaleFreeMoments
from paceline.training.agent import add_to_moments, first_moments, observe

VECTOR, DISCRETE, CONTINUOUS = spaces.Box(-1, 1, (1,)), spaces.Discrete(2), spaces.Box(-1, 1, (1,))


class Cue(gymnasium.Env):
    """Ten steps, each with a cue of 0 or 1 that `encode_cue` turns into the observation. The best return is 0.

    The best discrete action is the cue, and the best continuous one is `optima[cue]`.
    """

    def __init__(self, observation_space=VECTOR, action_space=DISCRETE, encode_cue=None, optima=(-0.5, 0.5)):
        self.observation_space, self.action_space, self.optima = observation_space, action_space, optima
        self.encode_cue = encode_cue or (lambda cue: np.full(observation_space.shape, cue, observation_space.dtype))

    def draw_observation(self):
        self.cue = int(self.np_random.integers(2))
        return self.encode_cue(self.cue)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.draw_observation(), {}

    def step(self, action):
        error = abs(action[0] - self.optima[self.cue]) if np.ndim(action) else action != self.cue
        self.step_count += 1
        return self.draw_observation(), -float(error), False, self.step_count == 10, {}


def get_values(algorithm, env, **settings):
    return {key: row["value"] for key, row in paceline.show(algorithm, env, **settings)["settings"].items()}


def train(algorithm, env, **settings):
    return paceline.train(algorithm, env, eval_every=0, progress=False, **settings)


@pytest.mark.parametrize(
    ("env", "kinds"),
    [
        (Cue(), "discrete actions and vector observations"),
        (Cue(spaces.Box(0, 255, (7, 7, 3), np.uint8), CONTINUOUS), "continuous actions and grid observations"),
        (Cue(spaces.Box(0, 255, (40, 40, 1), np.uint8)), "discrete actions and pixel observations"),
        ("Pendulum-v1", "continuous actions and vector observations"),
    ],
)
def test_show_says_that_settings_follow_from_the_spaces(env, kinds):
    shown = paceline.show("ppo", env)
    assert shown["remarks"] == [
        f"No preset is tuned for this algorithm and env, so the settings follow from its spaces: {kinds}."
    ]
    assert shown["settings"]["normalize_obs"]["origin"] == "spaces preset"
    assert shown["settings"]["shared_network"]["value"] == ("pixel" in kinds)
    assert ("bounds_weight" in shown["settings"] and shown["settings"]["bounds_weight"]["value"] == 1) == (
        "continuous" in kinds
    )


@pytest.mark.parametrize(("env", "settings"), [("CartPole-v1", {}), (Cue(), {"preset": "published"})])
def test_published_settings_are_kept(env, settings):
    values = get_values("ppo", env, **settings)
    assert (values["lr"], values["epochs"], values["normalize_obs"]) == (2.5e-4, 4, False)


def test_spaces_preset_replaces_a_family_preset_on_request():
    values = get_values("pqn", "CartPole-v1", preset="spaces")
    assert values["normalize_reward"] and values["reward_scale"] == 1


@pytest.mark.parametrize("settings", [{"normalize_reward": False}, {"reward_shift": -1}, {"reward_clip": 1}])
def test_setting_in_the_units_of_the_reward_keeps_those_units(settings):
    values = get_values("soft-q", Cue(), **settings)
    assert (values["normalize_reward"], values["temperature"], values["normalize_obs"]) == (False, 0.01, True)


def test_defaults_of_a_subclass_win_over_the_spaces_preset():
    class Careful(PPO):
        lr: Positive = 1e-5

    class Variant(DQN):
        pass

    assert get_values(Careful, Cue())["lr"] == 1e-5
    assert get_values(Variant, Cue())["n_step"] == 1 < get_values("dqn", Cue())["n_step"]


@pytest.mark.parametrize(
    ("settings", "expected"), [({"envs": 3, "rollout_length": 20}, 4), ({"envs": 2, "memory": "gru"}, 2)]
)
def test_default_minibatches_divide_the_rollout_that_the_user_gives(settings, expected):
    assert get_values("ppo", Cue(), **settings)["minibatches"] == expected


def test_default_rollout_is_shorter_for_more_envs():
    env = Cue(action_space=CONTINUOUS)
    assert [get_values("ppo", env, envs=count)["rollout_length"] for count in (1, 3, 256)] == [512, 256, 128]


def test_scale_free_moments_give_zero_for_a_constant_and_keep_a_rare_reward_whole():
    constant = jnp.full((1_000, 1), 123_456.7)
    assert not ScaleFreeMoments.start((1,)).add(constant).add(constant[:7]).standardize(constant).any()
    rewards = jnp.zeros(10_000).at[0].set(3.0)
    assert ScaleFreeMoments.start(()).add(rewards).scale(rewards)[0] == pytest.approx(100, rel=1e-3)


def test_scale_free_moments_give_zero_for_constant_pixels_in_a_compiled_program():
    env_spaces = Spaces.from_gymnasium("env", spaces.Box(0, 255, (256,), np.uint8), DISCRETE)
    raw, moments = (np.tile(np.arange(256, dtype=np.uint8), (8, 1)),), first_moments(env_spaces, "scale-free")
    moments = jax.jit(lambda *arguments: add_to_moments(env_spaces, *arguments))(moments, raw)
    assert not jax.jit(lambda *arguments: observe(env_spaces, *arguments).arrays)(moments, raw).any()


def test_bounds_loss_is_the_weighted_square_of_the_excess_and_sigma_starts_as_set():
    algorithm = PPO(bounds_weight=2, initial_log_std=-1, hidden=())
    env_spaces = Spaces.from_gymnasium("env", VECTOR, spaces.Box(0, 10, (2,)))
    networks = algorithm.init(env_spaces, jax.random.key(0)).network
    policy = Gaussian(jnp.array([[0.9, -1.0], [1.5, -3.0]]), networks.actor.log_std)
    assert algorithm.compute_bounds_loss(networks, policy).tolist() == [0, 2 * (0.5**2 + 2**2)]
    assert policy.log_std.tolist() == [-1, -1]


def test_unbounded_elements_are_in_the_units_of_the_env():
    low, high = np.array([-np.inf, -1e10, 5, 0, 2e6]), np.array([np.inf, 1e10, np.inf, 4, 3e6])
    space = actions.from_gymnasium(spaces.Box(low, high, dtype=np.float64), "env")
    assert space.to_env(jnp.full(5, 0.5)).tolist() == [0.5, 0.5, 5.5, 3, 2.75e6]
    assert space.to_env(jnp.full(5, -30.0)).tolist() == [-30, -30, 5, 0, 2e6]
    assert space.compute_excess(jnp.full(5, -30.0)).tolist() == [0, 0, -30, -29, -29]


def test_action_bounds_may_repeat_a_float64_bound_that_float32_rounds_outwards():
    space = actions.from_gymnasium(spaces.Box(0.7, np.inf, (1,), np.float64), "env")
    assert isinstance(space, actions.Continuous)
    assert 0.7 <= space.with_bounds((0.7, 5), "env").low[0] < 0.700001


@pytest.mark.parametrize(
    ("algorithm", "high", "settings", "message"),
    [
        ("sac", np.inf, {}, r"sac needs bounded actions.*action_bounds=\[-10,10\]"),
        ("td3", 1e10, {}, r"from -1e\+10 to 1e\+10"),
        ("ppo", np.inf, {"action_bounds": "declared"}, "declares infinite action bounds"),
        ("sac", 1, {"action_bounds": [-2, 1]}, "has -2 to 1 for element 0, and .* allows -1 to 1"),
        ("sac", 1, {"action_bounds": [[0, 0], 1]}, "should be one number or 1"),
        ("sac", 1, {"action_bounds": 3}, r"finite bounds such as \[-5,5\]"),
    ],
)
def test_unusable_action_bounds_are_refused(algorithm, high, settings, message):
    with pytest.raises(paceline.InputError, match=message):
        paceline.show(algorithm, Cue(action_space=spaces.Box(-high, high, (1,))), **settings)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "a2c"])
@pytest.mark.parametrize(("high", "optima"), [(1, (-0.9, 0.6)), (np.inf, (-1.5, 2))])
def test_greedy_policy_finds_an_interior_optimum(algorithm, high, optima):
    env = Cue(action_space=spaces.Box(-high, high, (1,)), optima=optima)
    run = train(algorithm, env, steps=80_000)
    np.testing.assert_allclose(paceline.load(run).act([[0.0], [1.0]]).ravel(), optima, atol=0.08)


@pytest.mark.slow
def test_action_bounds_hold_in_training_and_in_a_later_evaluation():
    env = Cue(action_space=spaces.Box(-np.inf, np.inf, (1,)), optima=(20, 28))
    run = train("sac", env, action_bounds=[10, 30], steps=3_000, hidden=[32])
    assert run.score > -20 and paceline.evaluate(run, env=env, progress=False)["mean"] == pytest.approx(run.score)
    with pytest.raises(paceline.InputError, match=r"something else \(action_bounds"):
        train("sac", env, action_bounds=[0, 30], steps=3_000, hidden=[32], init_from=run.path)


@pytest.mark.slow
def test_grid_of_small_codes_is_learnt():
    def encode_cue(cue):
        grid = np.ones((7, 7, 3), np.uint8)
        grid[1 + 3 * cue, 2, 0] = 2
        return grid

    assert train("ppo", Cue(spaces.Box(0, 255, (7, 7, 3), np.uint8), encode_cue=encode_cue), steps=4_096).score == 0


@pytest.mark.slow
def test_offset_that_float32_would_round_away_is_learnt_loaded_exported_and_collected():
    env = Cue(spaces.Box(0, np.inf, (2,), np.float64), encode_cue=lambda cue: np.array([1.7e9 + cue, 0.5]))
    run, observations = train("ppo", env, steps=4_096), np.array([[1.7e9, 0.5], [1.7e9 + 1, 0.5]])
    assert run.score == 0 == paceline.evaluate(run, env=env, progress=False)["mean"]
    assert paceline.load(run).act(observations).tolist() == [0, 1]
    paceline.export(run, "policy.onnx")
    assert onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": observations})[0].tolist() == [0, 1]
    paceline.collect(run, env, episodes=2, out="data.h5", progress=False)
    with h5py.File("data.h5") as file:
        np.testing.assert_array_equal(file["observations"][:, 0], 1.7e9 + file["actions"][:])


def test_float64_observations_near_zero_get_no_offset():
    env = Cue(spaces.Box(-2, 2, (2,), np.float64), encode_cue=lambda cue: np.array([cue + 1.0, 1.0]))
    assert get_values("ppo", env)["obs_offset"] == []


def test_atari_ram_is_evaluated_by_sampling():
    assert get_values("ppo", "ALE/Breakout-v5", **{"env.obs_type": "ram"})["eval_greedy"] is False


def test_config_of_a_stored_run_gets_no_newer_defaults():
    config = Path(__file__).with_name("stored") / "format-1/ppo/config.yaml"
    assert paceline.show(config=config)["settings"]["reset_seed_bits"]["value"] == 32
    assert paceline.show(env="gym:CartPole-v1", config=config)["settings"]["reset_seed_bits"]["value"] == 31


def test_ranges_of_a_dataset_leave_out_padding():
    steps = np.arange(4.0)[:, None]
    arrays = {"observations": steps, "next_observations": steps + 1, "actions": 3 + steps, "rewards": -1 - steps[:, 0]}
    shown = paceline.show(arrays | {"terminals": np.arange(4) == 3})["arrays"]
    assert (shown["actions"]["min"], shown["rewards"]["max"]) == (3, -1)
