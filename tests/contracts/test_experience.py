"""One run on the counter env for each case, with every transition and every update looked at."""

import collections
import contextlib
import math
from typing import NamedTuple

import jax
import numpy as np
import probes
import pytest
from cases import CASES, LOOPS, flat, series

from paceline.algorithms.q_learning import QLearning
from paceline.training.loop import Loop

STEPS = 1_499
"""A prime."""


class Watched(NamedTuple):
    case: object
    envs: int
    run: object
    steps: object
    """Every transition, as [time, env] arrays."""
    seen: list
    """What the algorithm learnt from, normalised."""
    updates: list
    """The clock, and the algorithm's state before and after."""


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((case, envs), id=f"{case}-{envs}", marks=pytest.mark.xdist_group(f"watched-{case}-{envs}"))
        for case in CASES
        for envs in {"compiled": (1, 8) if case in LOOPS else (8,), "host": (3,)}[case.kind]
    ],
)
def watched(request, tmp_path_factory):
    (case, envs), notes = request.param, collections.defaultdict(list)
    learn, update = Loop.learn, case.algorithm.update

    def note(name, value):
        jax.debug.callback(lambda value: notes[name].append(jax.tree.map(np.array, value)), value)

    def watched_learn(self, state, steps, *others):
        note("steps", (state.iteration, steps))
        return learn(self, state, steps, *others)

    def watched_update(self, state, batch, key, clock):
        if case.off_policy:
            note("seen", batch)
        after, metrics = update(self, state, batch, key, clock)
        note("updates", (clock, state, after))
        return after, metrics

    def watched_prepare(self, state, rollout):
        note("seen", rollout)
        return prepare(self, state, rollout)

    with pytest.MonkeyPatch.context() as patch, contextlib.chdir(tmp_path_factory.mktemp("watched")):
        patch.setattr(Loop, "learn", watched_learn)
        patch.setattr(case.algorithm, "update", watched_update)
        if not case.off_policy:
            prepare = case.algorithm.prepare
            patch.setattr(case.algorithm, "prepare", watched_prepare)
        sizes = {"rollout_length": 5, "minibatches": 1, "warmup_steps": 40, "updates_per_step": 0.1}
        settings = {"normalize_obs": True, "normalize_reward": True, "lr_schedule": "linear", "log_every": 1}
        settings |= {"reward_scale": 3, "reward_shift": -1, "lr": 1e-3}
        run = case.train(probes.Counter(), steps=STEPS, envs=envs, **sizes, **settings)
    blocks = [steps for _, steps in sorted(notes["steps"], key=lambda each: each[0])]
    steps = jax.tree.map(lambda *columns: np.concatenate(columns), *blocks)
    steps = steps._replace(obs=steps.obs[0], next_obs=steps.next_obs[0])
    return Watched(case, envs, run, steps, notes["seen"], sorted(notes["updates"], key=lambda each: each[0].updates))


def test_successors_belong_to_the_same_episode(watched):
    obs, next_obs = watched.steps.obs[..., 0], watched.steps.next_obs[..., 0]
    np.testing.assert_array_equal(next_obs, obs + np.array([0, 1]))


def test_successors_stay_in_their_episode_through_the_store_and_the_normaliser(watched):
    assert len(watched.seen) > 30
    for seen in watched.seen:
        np.testing.assert_allclose(seen.next_obs.features[..., 0], seen.obs.features[..., 0], atol=1e-5)
        assert (seen.next_obs.features[..., 1] > seen.obs.features[..., 1]).all()
    assert watched.seen[-1].obs.features.min() < 0, "raw observations are never negative"


def test_no_step_is_spent_on_a_reset(watched):
    times = watched.steps.obs[..., 1, 0]
    assert (times == np.arange(len(times))[:, None] % 7).all()
    assert (watched.steps.reward == 1).all()


def test_termination_and_truncation_are_kept_apart(watched):
    start, time = watched.steps.next_obs[..., 0, 0], watched.steps.next_obs[..., 1, 0]
    np.testing.assert_array_equal(watched.steps.truncated, time == 7)
    np.testing.assert_array_equal(watched.steps.terminated, (time == 7) & (start < 0.5))


def test_every_start_is_fresh(watched):
    starts = watched.steps.obs[::7, :, 0, 0]
    assert len(np.unique(starts)) == starts.size >= 200


@pytest.mark.parametrize("metric", ["train/return", "train/length", "train/time", "eval/return", "eval/time"])
def test_logs_hold_whole_raw_episodes_only(watched, metric):
    assert set(series(watched.run, metric)) == {7}


def test_rewards_are_normalised_by_a_return_that_clears_with_each_episode_and_then_shaped(watched):
    returns = np.cumsum(0.99 ** np.arange(7))
    np.testing.assert_allclose(watched.seen[-1].reward, 3 / returns.std() - 1, atol=0.03)


def test_budget_is_rounded_up_to_a_rollout_and_logged_truly(watched):
    taken, logged = watched.steps.reward.size, np.unique(watched.run.metrics.env_steps)
    assert watched.run.summary["seeds"][0]["env_steps"] == logged[-1] == taken
    assert logged[-2] < STEPS <= taken


def test_updates_follow_the_formula(watched):
    taken = watched.steps.reward.size
    if watched.case.off_policy:
        each = {1: 10, 3: 9, 8: 8}[watched.envs]
        expected = (taken - math.ceil(40 / each) * each) // 10
    else:
        expected = 2 * taken // (5 * watched.envs)
    assert [clock.updates for clock, *_ in watched.updates] == list(range(expected))
    assert watched.run.summary["seeds"][0]["updates"] == expected


def test_learning_rate_reaches_zero_on_the_last_update(watched):
    np.testing.assert_allclose([each[0].progress for each in watched.updates], np.linspace(0, 1, len(watched.updates)))
    policy = watched.case.algorithm().policy
    moved = [np.abs(flat(policy(after)) - flat(policy(before))).max() for _, before, after in watched.updates[-3:]]
    assert max(moved[:2]) > 1e-8 > moved[2]


def test_target_networks_move_on_the_clock_of_updates(watched):
    if issubclass(watched.case.algorithm, QLearning):
        copies = [
            clock.updates + 1 for clock, old, new in watched.updates if (flat(old.target) != flat(new.target)).any()
        ]
        assert copies == list(range(10, len(watched.updates) + 1, 10))
    elif watched.case.name == "sac":
        for _, old, new in watched.updates:
            expected = 0.995 * flat(old.targets) + 0.005 * flat(new.critics.weights)
            np.testing.assert_allclose(flat(new.targets), expected, atol=2e-7)
    elif watched.case.name == "td3":
        for clock, (_, old), (critics, new) in watched.updates[:-1]:
            rate, actor_moved = 0.005 * (clock.updates % 2 == 0), (flat(new.actor) != flat(old.actor)).any()
            assert actor_moved == (rate > 0)
            expected = (1 - rate) * flat(old[1:3]) + rate * flat((new.actor.weights, critics.weights))
            np.testing.assert_allclose(flat(new[1:3]), expected, atol=2e-7)
    else:
        pytest.skip("no target network")
