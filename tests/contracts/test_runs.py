"""Evaluation, seeds, failures and counters."""

import jax
import numpy as np
import probes
import pytest
from cases import LOOPS, flat, forced_placement, in_turn, over, series, weights

from paceline.envs import sources
from paceline.envs.compiled import CompiledCopies
from paceline.maths.random import Purpose, host_seed, stream
from paceline.runs.checkpoints import Checkpoints
from paceline.training import trainer as trainer_module


def first_starts(case, seed, envs=2):
    env = probes.build(probes.Coin(), case.kind, case.actions)
    if case.kind == "host":
        return [env.reset(seed=host_seed(seed, Purpose.FIRST_RESET, i) % 2**31)[0][0].item() for i in range(envs)]
    return CompiledCopies(sources.resolve(env, {}), envs).reset(stream(seed, Purpose.FIRST_RESET)).obs[0][:, 0].tolist()


@over(LOOPS[:2])
def test_evaluation_does_not_favour_short_episodes(case):
    run = case.train(eval_episodes=1_000)
    assert series(run, "eval/length") == pytest.approx([50.5], abs=5)


@over(LOOPS)
def test_watching_does_not_change_the_run(case, monkeypatch):
    settings = {"normalize_obs": True, "normalize_reward": True}
    unwatched = case.train(**settings)
    monkeypatch.setattr(trainer_module, "_ROUND_SECONDS", 0)
    watched = case.train(eval_every=70, log_every=30, checkpoint_every=0.05, keep_evaluations=True, **settings)
    assert len(series(watched, "eval/return")) == 7
    np.testing.assert_array_equal(weights(watched), weights(unwatched))
    assert watched.score == unwatched.score


@over(LOOPS)
def test_seed_is_the_same_alone_and_among_others(case):
    alone, among = case.train(seed=3), case.train(seeds=[1, 3, 7])
    np.testing.assert_allclose(weights(among, 3), weights(alone, 3), atol=1e-5)
    assert among.summary["seeds"][1]["return"] == pytest.approx(alone.score, abs=0.05)
    assert np.abs(weights(among, 1) - weights(among, 3)).max() > 0.1


@over(in_turn())
def test_vmapped_seed_is_close_to_its_solo_run(case):
    alone = case.train(seed=3)
    with forced_placement(vmapped=True):
        among = case.train(seeds=[1, 3, 7], eval_every=200)
    np.testing.assert_allclose(weights(among, 3), weights(alone, 3), atol=1e-5)
    assert among.summary["seeds"][1]["return"] == pytest.approx(alone.score, abs=0.05)


@over(LOOPS[:2])
def test_neighbouring_seeds_share_no_start(case):
    assert len({*first_starts(case, 0, envs=50), *first_starts(case, 1, envs=50)}) == 100


@over(sorted({*LOOPS, *in_turn()}))
def test_seed_that_meets_nan_fails_alone_and_keeps_its_last_good_policy(case):
    run = case.train(probes.Coin(poisoned_start=first_starts(case, 3)[1]), seeds=[1, 3, 7])
    assert [seed["status"] for seed in run.summary["seeds"]] == ["finished", "failed", "finished"]
    assert [seed["env_steps"] == 400 for seed in run.summary["seeds"]] == [True, False, True]
    assert (run.summary["status"], run.score) == ("failed", None)
    assert all(np.isfinite(weights(run, seed)).all() for seed in (1, 3, 7))
    assert np.isfinite(run.metrics.value).all()
    saved = Checkpoints(run.path).newest().arrays
    assert all(np.isfinite(saved[name]).all() for name in saved if name.startswith("learner."))


@over(LOOPS)
def test_counters_pass_two_to_the_thirty_first(case):
    """One update an iteration, so that both counters cross."""
    each, start = (2 if case.off_policy else 20), 2**31 - 3
    settings = {"epochs": 1, "minibatches": 1, "warmup_steps": 0, "lr_schedule": "linear"}
    with case.started(steps=(start + 6) * each, **settings) as trainer:
        (group,) = trainer.groups
        before = flat(group.state.learner)
        trainer.iteration = group.updates_logged = start
        counters = {
            name: jax.device_put(np.uint32(start), trainer.placement.device) for name in ("iteration", "updates")
        }
        group.state = group.state._replace(**counters)
        last = [report for reports in trainer.rounds() for report in reports][-1]
        assert (last.env_steps, last.updates, last.failed) == ((2**31 + 3) * each, 2**31 + 3, False)
        assert int(group.state.iteration) == int(group.state.updates) == 2**31 + 3
        assert (flat(group.state.learner) != before).any()
