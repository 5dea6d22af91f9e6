"""Every algorithm that learns from a dataset, through the whole loop."""

import functools
import itertools

import numpy as np
import onnxruntime
import probes
import pytest
from cases import (
    DATA_NAMES,
    KINDS,
    Case,
    action_kinds,
    flat,
    forced_placement,
    over,
    results,
    series,
    stopped_at,
    weights,
)

import paceline

TURNS = [Case(name, kind, action_kinds(name)[0]) for name, kind in zip(DATA_NAMES, itertools.cycle(KINDS))]
OTHER_ACTIONS = [Case(name, "compiled", each) for name in DATA_NAMES for each in action_kinds(name)[1:]]
VALUING = [case for case in (*TURNS, *OTHER_ACTIONS) if case.algorithm.reads_rewards]


def request(case, probe, data=None, **changes):
    """Offline and then, if the algorithm can, online."""
    settings = {
        "offline_updates": 60,
        "steps": 120 * case.algorithm.goes_online,
        "warmup_steps": 0,
        "flow_steps": 3,
        "candidates": 4,
        **changes,
    }
    given = case.request(probe, **settings) | {"data": data or probes.recorded(probe, case.actions)}
    return {key: value for key, value in given.items() if key not in case.algorithm().unused()}


def train(case, probe, data=None, out=None, **changes):
    return paceline.train(**request(case, probe, data, **changes), out=out, progress=False)


@over(VALUING)
def test_critic_bootstraps_at_a_time_limit_and_stops_at_a_termination(case):
    """A tenth of the steps terminate, so V = 1 + 0.9 × 0.9 V. If the time limits did too, it would be 3.6."""
    data = probes.recorded(probes.OneState(False), case.actions, episodes=40)
    data["terminals"] = data["timeouts"] & (np.arange(200) < 100)
    data["actions"] = np.tile(data["actions"][:20].repeat(5, 0).T, 2).T  # So that none is luckier than another.
    settings = {"lr": 0.02, "lr_schedule": "linear", "target_rate": 0.1, "discount": 0.9, "batch_size": 64}
    settings |= {"critic_alpha": 0, "expectile": 0.5, "q_agg": "mean", "offline_updates": 3_000, "log_every": 500}
    run = train(case, probes.OneState(False), data, steps=0, **settings)
    assert series(run, "critic/value")[-1] == pytest.approx(1 / 0.19, rel=0.05)


@functools.cache
def aimed(case, folder):
    """Those that read rewards get random actions, and the others mostly the best."""
    data = probes.recorded(probes.Aim(), case.actions, episodes=300, expert=not case.algorithm.reads_rewards)
    settings = {"hidden": [32], "lr": 0.01, "lr_schedule": "linear", "discount": 0, "normalize_obs": True}
    settings |= {"batch_size": 64, "offline_updates": 2_500, "temperature": 0.01, "candidates": 64, "flow_steps": 5}
    settings |= {"alpha": {"iql": 30, "td3-bc": 20}.get(case.name, 0.03), "normalize_q_loss": True, "eval_episodes": 1}
    return train(case, probes.Aim(), data, folder / str(case), steps=0, **settings)


AIMING = [pytest.param(case, marks=pytest.mark.xdist_group(f"offline-{case}")) for case in (*TURNS, *OTHER_ACTIONS)]
OBSERVATIONS = np.float32([[1000], [1001]])


@over(AIMING)
def test_finds_the_best_action_in_the_envs_own_units(case, tmp_path_factory):
    actions = case.load(aimed(case, tmp_path_factory.getbasetemp())).act(OBSERVATIONS)
    if case.actions == "continuous":
        assert (np.abs(actions - probes.Aim.best_continuous) < 0.15 * (probes.HIGH - probes.LOW)).all()
    else:
        np.testing.assert_array_equal(
            actions, getattr(probes.Aim, {"discrete": "best_discrete"}.get(case.actions, "best_choices"))
        )


@over(AIMING)
def test_export_acts_as_the_loaded_policy_does(case, tmp_path_factory):
    run = aimed(case, tmp_path_factory.getbasetemp())
    for name in case.algorithm.policies or [None]:
        inputs = paceline.export(run, f"{name}.onnx", algorithm=case.name, policy=name)["inputs"]
        noise = {
            each["name"]: np.random.default_rng(0).standard_normal((2, *each["shape"][1:]), np.float32)
            for each in inputs[1:]
        }
        assert list(noise) == ["noise"] * case.algorithm.needs_noise
        (actions,) = onnxruntime.InferenceSession(f"{name}.onnx").run(
            ["action"], {"observation": OBSERVATIONS, **noise}
        )
        np.testing.assert_allclose(
            actions, paceline.load(run, algorithm=case.name, policy=name).act(OBSERVATIONS, **noise), atol=1e-4
        )


@over(TURNS)
def test_run_resumes_exactly_in_either_phase(case):
    settings = {"seeds": [3, 1], "eval_every": 25, "eval_episodes": 1, "log_every": 20, "normalize_obs": True}
    settings |= {"lr_schedule": "linear", "validation_episodes": 2}
    unbroken = train(case, probes.Counter(), out="unbroken", **settings)
    for step in (25, 110)[: 1 + case.algorithm.goes_online]:
        with stopped_at(step):
            train(case, probes.Counter(), out="run", **settings)
    assert results(train(case, probes.Counter(), out="run", **settings).path) == results(unbroken.path)
    assert unbroken.metrics.query(
        "metric == 'validation/loss/policy' or metric == 'validation/loss/critic'"
    ).updates.unique().tolist() == [20, 40, 60]


@over([case for case in TURNS if case.name in ("rebrac", "iq-learn")] or TURNS)
def test_streamed_data_and_vmapped_seeds_give_the_same_run(case, monkeypatch):
    monkeypatch.setattr("paceline.training.feed._LONGEST_BLOCK", 7)
    settings = {"seeds": [3, 1], "frame_stack": 2, "updates_per_step": 0.75, "log_every": 25, "value_term": "initial"}
    held = train(case, probes.Counter(), **settings)
    assert results(train(case, probes.Counter(), stream_data=True, **settings).path) == results(held.path)
    with forced_placement(vmapped=True):
        together = train(case, probes.Counter(), stream_data=True, **settings)
    np.testing.assert_allclose(weights(together, 1), weights(held, 1), atol=1e-4)


IN_USE = {"eta_temperature": 0.5, "eta_temperature_online": 0.2, "target_noise_clip": 0.1, "gradient_penalty": 1.0}


@over([*TURNS, *(case for case in OTHER_ACTIONS if case.name == "iq-learn")])
def test_every_float_changes_the_policy(case):
    idle = {"actor_lr"} if case.actions == "discrete" else set()
    with case.started_with(
        request(case, probes.Coin(), lr=0.02, temperature=0.5, target_rate=0.1, alpha=1, **IN_USE)
    ) as trainer:
        driver, floats = trainer.driver, trainer.driver.loop.algorithm.floats()

        def policy(**changes):
            group = driver.start(trainer.placement.lanes, [[*(floats | changes).values()]])
            for span in ((-trainer.budget.offline, 0), (0, trainer.budget.iterations)):
                driver.advance(group, *span)
            return flat(driver.inspect(group)[0])

        usual, unused = policy(), driver.loop.algorithm.unused().keys() | idle
        others = {key: np.float32(value / 2 or -1) for key, value in floats.items() if key not in unused}
        assert others and [key for key, value in others.items() if np.array_equal(policy(**{key: value}), usual)] == []
