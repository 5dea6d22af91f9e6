"""A run that is stopped and carried on is the run that was never stopped."""

import shutil

import numpy as np
import probes
import pytest
from cases import LOOPS, forced_placement, in_turn, over, results, stopped_at, weights

import paceline
from paceline.training import snapshots

EVERYTHING = {"normalize_obs": True, "normalize_reward": True, "lr_schedule": "linear", "seeds": [3, 1]}
EVERYTHING |= {"eval_every": 120, "eval_episodes": 2, "log_every": 50}


@over(in_turn(1))
def test_resumed_run_equals_the_unbroken_one(case, monkeypatch):
    monkeypatch.setattr(snapshots, "_SEGMENT_BYTES", 1_000)
    unbroken = case.train(**EVERYTHING)
    with stopped_at(230):
        case.train(out="run", checkpoint_every=0.01, **EVERYTHING)
    assert paceline.Run.open(unbroken.path.with_name("run")).summary["status"] == "stopped"
    resumed = case.train(out=shutil.move("run", "moved"), **EVERYTHING)
    assert results(resumed.path) == results(unbroken.path)
    assert (resumed.summary["seeds"], resumed.score) == (unbroken.summary["seeds"], unbroken.score)


@over([case for case in LOOPS if case.off_policy])
def test_ring_of_stacked_frames_is_restored_in_warm_up_with_an_evaluation_due_and_once_wrapped(case, monkeypatch):
    monkeypatch.setattr(snapshots, "_SEGMENT_BYTES", 100)
    settings = {"probe": probes.Counter(), "frame_stack": 3, "n_step": 2, "buffer_size": 60, **EVERYTHING}
    unbroken = case.train(**settings)
    for env_steps in (10, 120, 150):
        with stopped_at(env_steps):
            case.train(out="run", **settings)
    assert results(case.train(out="run", **settings).path) == results(unbroken.path)


@over(LOOPS)
def test_checkpoint_does_not_depend_on_how_seeds_are_placed(case):
    unbroken, vmapped = case.train(**EVERYTHING), case.off_policy
    with forced_placement(vmapped), stopped_at(230):
        case.train(out="run", **EVERYTHING)
    with forced_placement(not vmapped):
        resumed = case.train(out="run", **EVERYTHING)
    for seed in EVERYTHING["seeds"]:
        np.testing.assert_allclose(weights(resumed, seed), weights(unbroken, seed), atol=1e-4, rtol=1e-4)
    assert resumed.metrics.value.to_numpy() == pytest.approx(unbroken.metrics.value.to_numpy(), rel=0.01, abs=0.01)
