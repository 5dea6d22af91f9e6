"""Probe envs whose values and best actions are known."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import probes
import pytest
from cases import CASES, in_turn, over, series

import paceline

NO_BONUS = {"entropy_weight": 0, "temperature": 1e-6, "learn_temperature": False}
ONE_STEP = {"gae_lambda": 0, "q_lambda": 0, "lr": 0.02, "lr_schedule": "linear", "target_rate": 0.1, "gap_weight": 0.5}


@over(in_turn())
@pytest.mark.parametrize(
    ("also_terminates", "value"),
    # With a fifth of the steps terminal: V = 1 + 0.9 × ⅘ V.
    [pytest.param(False, 10, id="time-limit-bootstraps"), pytest.param(True, 1 / 0.28, id="termination-wins")],
)
def test_critic_settles_on_the_true_value(case, also_terminates, value):
    probe = probes.OneState(also_terminates)
    run = case.train(probe, steps=6_000, log_every=1_000, discount=0.9, **ONE_STEP, **NO_BONUS)
    assert series(run, "critic/value")[-1] == pytest.approx(value, rel=0.05)


@over([case for case in in_turn(1) if case.actions == "discrete"])
def test_masks_hold_in_warm_up_exploration_targets_and_evaluation(case):
    """One forbidden step would fail the run. A target that saw the untrained action would settle near −1."""
    settings = {"hidden": [], "discount": 0.75, "eval_every": 3_000, "eval_greedy": case.kind == "host"}
    run = case.train(probes.Fenced(), steps=6_000, log_every=1_000, **settings, **ONE_STEP, **NO_BONUS)
    assert run.score == -5
    assert series(run, "critic/value")[-1] == pytest.approx(-4, rel=0.05)


@pytest.fixture(scope="module")
def aimed():
    runs = {}

    def run(case):
        if case not in runs:
            settings = {"hidden": [16], "lr": 0.01, "lr_schedule": "linear", "discount": 0, "temperature": 0.01}
            settings |= {"steps": 4_000} if case.off_policy else {"steps": 24_000, "lr": 0.003, "entropy_weight": 0}
            runs[case] = case.train(probes.Aim(), rollout_length=32, normalize_obs=True, **settings)
        return runs[case]

    return run


AIMING = [
    pytest.param(case, marks=pytest.mark.xdist_group(f"aim-{case}"))
    for case in (*CASES, *in_turn(actions=slice(1, None)))
]
AFRESH = {CASES[0], CASES[-1]}
OBSERVATIONS = [[1000.0], [1001.0]]


@over(AIMING)
def test_finds_the_best_action_and_never_leaves_the_space(case, aimed):
    assert aimed(case).summary["status"] == "finished"
    actions = case.load(aimed(case)).act(OBSERVATIONS)
    if case.actions == "discrete":
        np.testing.assert_array_equal(actions, probes.Aim.best_discrete)
    elif case.actions == "multi-discrete":
        np.testing.assert_array_equal(actions, probes.Aim.best_choices)
    else:
        assert (np.abs(actions - probes.Aim.best_continuous) < 0.06 * (probes.HIGH - probes.LOW)).all()


@over(AIMING)
def test_loaded_policy_scores_what_its_evaluation_did(case, aimed):
    policy, env = case.load(aimed(case)), probes.Host(probes.Aim(), case.actions)
    obs, total = env.reset()[0], 0
    for _ in range(2):
        action = policy.act(obs)
        assert env.action_space.contains(action)
        obs, reward, *_ = env.step(action)
        total += reward
    assert total == pytest.approx(aimed(case).score, abs=1e-5)


@over([each for each in AIMING if each.values[0] in in_turn(actions=slice(None)) or each.values[0] not in CASES])
def test_export_acts_as_the_loaded_policy_does(case, aimed):
    paceline.export(aimed(case), "policy.onnx", algorithm=case.name)
    session, policy = onnxruntime.InferenceSession("policy.onnx"), case.load(aimed(case))
    for batch in (np.float32(OBSERVATIONS[:1]), np.linspace([998], [1003], 37, dtype=np.float32)):
        np.testing.assert_allclose(session.run(["action"], {"observation": batch})[0], policy.act(batch), atol=1e-5)


@over([each for each in AIMING if each.values[0] in AFRESH])
def test_policy_acts_alike_in_a_fresh_process(case, aimed):
    code = (
        f"import paceline, sys; print(paceline.load(sys.argv[1], algorithm=sys.argv[2]).act({OBSERVATIONS}).tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, aimed(case).path, case.name])
    assert json.loads(printed) == case.load(aimed(case)).act(OBSERVATIONS).tolist()
