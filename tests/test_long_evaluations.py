"""An evaluation that takes long shows its progress, and can be interrupted."""

import signal
import types

import jax
import numpy as np
import probes
import pytest
from cases import Case, results

import paceline
from paceline.algorithms.pqn import PQN
from paceline.envs.actions import Discrete
from paceline.envs.observations import Observations, Part
from paceline.envs.spaces import Spaces
from paceline.runs import sitting
from paceline.runs.files import Stopped
from paceline.training import evaluation, evaluation_progress
from paceline.training.evaluation_progress import EvaluationProgress


@pytest.mark.parametrize("env", ["BreakoutNoFrameskip-v4", "envpool:Breakout-v5"])
@pytest.mark.parametrize(("algorithm", "epsilon_key"), [("dqn", "epsilon_end"), ("pqn", "eval_epsilon")])
def test_atari_is_evaluated_by_sampling_with_some_random_actions(algorithm, epsilon_key, env):
    settings = paceline.show(algorithm, env)["settings"]
    assert (settings["eval_greedy"]["value"], settings[epsilon_key]["value"]) == (False, 0.01)


@pytest.mark.parametrize(("greedy", "expected_fraction"), [(False, 0.3), (True, 0)])
def test_eval_epsilon_replaces_that_fraction_of_sampled_actions(greedy, expected_fraction):
    """The policy always takes action 0, as a quarter of the random actions do."""
    spaces, count = Spaces(Observations((Part((1,)),)), Discrete(4)), 4_000
    agent = types.SimpleNamespace(act=lambda *_: (np.zeros(count, np.int32), None))
    exam, obs = evaluation.Exam(count, count, 1, greedy, 0.4), (np.zeros((count, 1), np.float32),)
    actions = jax.jit(lambda: exam.act(PQN(), spaces, agent, 0, obs, None, 0)[0])()
    assert np.mean(actions != 0) == pytest.approx(expected_fraction, abs=0.03)


def test_progress_is_reported_only_once_an_evaluation_is_long(monkeypatch):
    messages, times = [], iter([0, 1, 4, 5, 15])
    with monkeypatch.context() as patch:
        patch.setattr(evaluation_progress, "perf_counter", lambda: next(times))
        progress = EvaluationProgress(messages.append, 10)
        for finished_count in range(4):
            progress.report([3, 7], finished_count, 1_000 * finished_count)
    assert messages == [
        f"Evaluating 2 seeds: {count} of 20 episodes have finished, and the running ones are at step {count},000."
        for count in (1, 3)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["compiled", "host"])
def test_interrupted_evaluation_resumes_to_the_same_result(kind, monkeypatch, capsys):
    request = Case("ppo", kind, "discrete").request(probes.Coin(), eval_every=400, eval_envs=4, eval_greedy=False)
    own_code = {key: request[key] for key in ("algorithm", "env")}
    expected = paceline.train(**request, out="expected")
    monkeypatch.setattr(evaluation, "_CALL_SECONDS", 0)
    monkeypatch.setattr(sitting, "_EVALUATION_GRACE_SECONDS", 0)

    stopped = paceline.train(**request, out="run", max_seconds=1e-9)
    assert stopped.summary["status"] == "stopped" and stopped.metrics.empty
    assert "max_seconds interrupted the evaluation at step 0" in capsys.readouterr().err

    reported_steps = []

    def press_ctrl_c(progress, seeds, finished_count, episode_steps):
        reported_steps.append(episode_steps)
        if episode_steps == 20:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(EvaluationProgress, "report", press_ctrl_c)
        paceline.resume("run", **own_code)
    assert reported_steps[-1] == 20

    monkeypatch.setattr(evaluation_progress, "_FIRST_MESSAGE_SECONDS", 0)
    run = paceline.resume("run", **own_code)
    assert results(run.path) == results(expected.path)
    assert "Evaluating seed 0: 0 of 10 episodes" in capsys.readouterr().err
    assert paceline.evaluate(run, **own_code)["mean"] == pytest.approx(run.score)
    assert "Evaluating seed 0: 0 of 10 episodes" in capsys.readouterr().err
