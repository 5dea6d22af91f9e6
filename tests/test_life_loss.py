"""terminal_on_life_loss, on real Atari games."""

import contextlib

import numpy as np
import pytest
from cases import series

import paceline
from paceline.algorithms.pqn import PQN
from paceline.envs import sources
from paceline.envs.host import HostCopies
from paceline.envs.workers import Workers

FIRE = 1


@pytest.mark.parametrize(
    ("name", "worker_count"),
    [("ALE/Breakout-v5", 0), ("envpool:Breakout-v5", 0), pytest.param("ALE/Breakout-v5", 1, marks=pytest.mark.slow)],
)
def test_each_game_of_five_lives_reports_four_lost_lives(name, worker_count):
    env = sources.resolve(name, {})
    with contextlib.closing(Workers(env, worker_count)) as workers:
        copies = HostCopies(workers.bank(1, 1) if worker_count else env.bank(1), env.spaces)
        copies.seed([0])
        for _ in range(2):
            outcomes = [copies.step(np.array([FIRE]))]
            while not outcomes[-1].endings:
                outcomes.append(copies.step(np.array([FIRE])))
            assert sum(outcome.life_lost[0] for outcome in outcomes) == 4
            assert sum(outcome.terminated[0] for outcome in outcomes) == 1


class TerminationCounter(PQN):
    """Its loss metric is the fraction of a rollout's steps that the algorithm sees as terminal."""

    def prepare(self, state, rollout):
        return rollout.terminated

    def update(self, state, batch, key, clock):
        return state, {"loss/critic": batch.mean()}


@pytest.mark.slow
def test_lost_life_is_terminal_for_targets_and_returns_are_of_whole_games():
    settings = {"steps": 800, "envs": 1, "rollout_length": 800, "epochs": 1, "minibatches": 1, "encoder": "flatten"}
    settings |= {"epsilon_end": 1, "eval_every": 0, "eval_episodes": 1, "eval_greedy": False, "progress": False}
    env = {"name": "ALE/Breakout-v5", "screen_size": 8}
    with_loss = paceline.train(TerminationCounter, env, **settings)
    without_loss = paceline.train(TerminationCounter, env, **settings, terminal_on_life_loss=False)
    for metric in ("train/return", "train/length", "eval/return", "eval/length"):
        assert series(with_loss, metric).tolist() == series(without_loss, metric).tolist() != []
    game_count, life_count = (round(800 * series(run, "loss/critic")[0]) for run in (without_loss, with_loss))
    assert game_count > 0 and life_count // 5 == game_count


@pytest.mark.parametrize(
    ("algorithm", "env", "cause"), [("dqn", "envpool:Pong-v5", "on-policy"), ("pqn", "gym:CartPole-v1", "Atari")]
)
def test_setting_is_refused_where_it_has_no_effect(algorithm, env, cause):
    with pytest.raises(paceline.InputError, match=f"terminal_on_life_loss does nothing .* {cause}"):
        paceline.show(algorithm, env, terminal_on_life_loss=True)
