"""Atari, EnvPool and MuJoCo Playground, each against the real package."""

import sys

import gymnasium
import jax
import numpy as np
import pytest
from cases import arrays, series

import paceline
from paceline.envs import sources
from paceline.envs.compiled import CompiledCopies
from paceline.envs.host import HostCopies
from paceline.maths.random import Purpose, stream

SHORT = {"eval_every": 0, "eval_episodes": 1, "progress": False}


def copies_of(name, seeds, **options):
    env = sources.resolve(name, options)
    copies = HostCopies(env.bank(len(seeds)), env.spaces)
    copies.seed(seeds)
    return copies


@pytest.mark.parametrize("name", ["ALE/Pong-v5", "gym:PongNoFrameskip-v4", "envpool:Pong-v5"])
def test_atari_gives_single_grey_frames_and_its_preset_stacks_them(name):
    copies = copies_of(name, [0], max_episode_steps=3)
    outcomes = [copies.step(np.zeros(1, int)) for _ in range(3)]
    assert (copies.obs[0].shape, copies.obs[0].dtype) == ((1, 84, 84), np.uint8)
    assert [outcome.truncated[0] for outcome in outcomes] == [False, False, True]
    settings = paceline.show("dqn", name)["settings"]
    assert [settings[key]["value"] for key in ("frame_stack", "reward_clip")] == [4, 1]


@pytest.mark.parametrize(
    ("name", "limit"), [("ALE/Breakout-v5", 70), ("ALE/SpaceInvaders-v5", 70), ("envpool:Pendulum-v1", 7)]
)
def test_copies_are_rebuilt_in_the_middle_of_a_later_episode(name, limit):
    original, rebuilt = (copies_of(name, seeds, max_episode_steps=limit) for seeds in ([5, 6], [0, 0]))
    shape, dtype = ((2,), int) if "ALE" in name else ((2, 1), np.float32)
    actions = np.random.default_rng(0).integers(3, size=(4 * limit, *shape)).astype(dtype)
    for action in actions[: 2 * limit + limit // 2]:
        original.step(action)
    assert not rebuilt.retrace(original.trail()).any()
    for action in actions[2 * limit + limit // 2 :]:
        np.testing.assert_equal(rebuilt.step(action)[:4], original.step(action)[:4])


@pytest.mark.parametrize(("name", "sticky"), [("ALE/Pong-v5", True), ("gym:PongNoFrameskip-v4", False)])
def test_atari_actions_stick_as_the_id_says(name, sticky):
    copies = copies_of(name, [1, 2], noop_max=0)
    screens = [copies.step(np.full(2, 2 + step % 2)).next_obs[0] for step in range(40)]
    assert any((first != second).any() for first, second in screens) == sticky


def test_atari_repeats_each_action_four_times():
    copies = copies_of("ALE/Pong-v5", [0], max_episode_steps=10, noop_max=0)
    assert [copies.step(np.zeros(1, int)) for _ in range(10)][-1].endings[0]["episode_frame_number"] == 40


def test_atari_policy_learns_from_clipped_rewards_logs_raw_ones_and_plays_the_games_own_screen():
    env = {"name": "ALE/SpaceInvaders-v5", "max_episode_steps": 150, "screen_size": 36}
    sizes = {"steps": 320, "warmup_steps": 300, "buffer_size": 400, "batch_size": 4, "log_every": 0}
    run = paceline.train("dqn", env, **sizes, **SHORT)
    assert series(run, "train/return")[0] >= 5
    assert arrays(run)["policy.mlp.encoder.networks.0.convolutions.0.filters.weight"].shape == (8 * 8 * 4, 32)
    game = gymnasium.make(env["name"])
    assert game.action_space.contains(paceline.load(run).act(game.reset()[0]))


def test_envpool_spends_no_step_on_a_reset_and_keeps_the_last_observation():
    copies, starts = copies_of("envpool:CartPole-v1", [1, 2, 2**32 - 1], max_episode_steps=11), []
    for _ in range(60):
        before = copies.obs[0]
        # The first copy keeps its pole up until the time limit; the others push until theirs falls.
        outcome = copies.step(np.array([before[0, 2] + before[0, 3] > 0, 1, 0], int))
        assert (outcome.reward == 1).all() and not outcome.terminated[0]
        np.testing.assert_allclose(outcome.next_obs[0][:, 0], before[:, 0] + 0.02 * before[:, 1], atol=1e-6)
        starts += [(row, *copies.obs[0][row]) for row in outcome.endings]
    assert [row for row, *_ in starts].count(0) == 5
    assert len(set(starts)) == len(starts) > 15 and np.abs(np.array(starts)[:, 1:]).max() <= 0.05


def test_envpool_copy_depends_on_its_own_seed_alone():
    alone, among = copies_of("envpool:Pendulum-v1", [7]), copies_of("envpool:Pendulum-v1", [1, 7, 9])
    actions = np.float32([[0], [1], [2]])
    np.testing.assert_array_equal(
        among.step_only([1, 2], actions).next_obs[0][0], alone.step(actions[1:2]).next_obs[0][0]
    )


@pytest.mark.parametrize(("task", "parts", "is_masked"), [("Taxi-v3", 1, True), ("CheetahRun-v1", 2, False)])
def test_envpool_trains_with_masks_and_dict_observations(task, parts, is_masked):
    if is_masked and "info:action_mask" not in pytest.importorskip("envpool").make_spec(task).state_array_spec:
        pytest.skip("the EnvPool for Python 3.11 gives Taxi no mask")
    env = {"name": f"envpool:{task}", "max_episode_steps": 20}
    space = sources.resolve(env["name"], {}).spaces.obs
    assert (len(space.parts), space.mask is not None) == (parts, is_masked)
    run = paceline.train("a2c", env, steps=400, **SHORT)
    # In Taxi, an action that is not allowed can cost 10.
    assert series(run, "train/return").min() >= -20 and series(run, "train/length").max() == 20


@pytest.mark.slow
def test_playground_truncates_at_its_length_and_starts_afresh():
    env = sources.resolve("playground:PendulumSwingup", {"episode_length": 4, "action_repeat": 2})
    copies, key = CompiledCopies(env, 2), stream(0, Purpose.ENV)

    def step(position, chance):
        following, outcome = copies.step(position, np.ones((2, 1), np.float32), chance)
        return following, (following.obs[0], outcome.position.obs[0], outcome.terminated, outcome.truncated)

    following, reached, terminated, truncated = jax.jit(
        lambda: jax.lax.scan(step, copies.reset(key), copies.draw(key, 4))[1]
    )()
    assert not terminated.any() and truncated.all(1).tolist() == [False, True] * 2
    assert (following == reached).all((1, 2)).tolist() == [True, False] * 2
    assert len(np.unique(following[1::2, :, 0])) == 4


@pytest.mark.slow
def test_playground_trains_and_its_policy_takes_the_envs_observation():
    env = {"name": "playground:PendulumSwingup", "episode_length": 20}
    run = paceline.train("ppo", env, steps=200, envs=4, minibatches=2, hidden=[8], **SHORT)
    assert set(series(run, "train/length")) == {20}
    assert paceline.load(run).act(np.zeros(3)).shape == (1,)
    assert paceline.resume(run, steps=400, env=env).summary["seeds"][0]["env_steps"] >= 400


@pytest.mark.parametrize(
    ("name", "package", "extra"),
    [
        ("ALE/Pong-v5", "ale_py", "atari"),
        ("envpool:Pong-v5", "envpool", "envpool"),
        ("playground:CheetahRun", "mujoco_playground", "playground"),
    ],
)
def test_missing_package_gives_the_install_command(name, package, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(paceline.InputError, match=f"needs the {extra} extra. Run: pip install"):
        paceline.show("ppo", name)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("envpool:Pong-v4", "Did you mean envpool:Pong-v5"),
        ({"name": "envpool:Pong-v5", "num_envs": 2}, "no setting env.num_envs"),
        ({"name": "playground:CheetahRun", "episode_len": 2}, "Did you mean env.episode_length"),
        ({"name": "ALE/Pong-v5", "noops_max": 2}, "Did you mean env.noop_max"),
    ],
)
def test_mistake_gets_a_suggestion(env, message):
    with pytest.raises(paceline.InputError, match=message):
        paceline.show("ppo", env)
