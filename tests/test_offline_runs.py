"""What a run on a dataset does, and claims about single algorithms."""

import json
import shlex
import shutil
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from cases import at_random, results, series, stopped_at, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

import paceline
from paceline import cli
from paceline.algorithms.fql import FQL
from paceline.algorithms.gfp import GFP
from paceline.algorithms.iq_learn import IQLearn
from paceline.algorithms.optimization import Clock
from paceline.algorithms.rebrac import ReBRAC
from paceline.algorithms.td3_bc import TD3BC
from paceline.envs.spaces import Spaces
from paceline.experience.transition import Batch
from paceline.networks.inputs import Obs
from paceline.networks.packing import pack

SMALL = {"hidden": [8], "batch_size": 16, "offline_updates": 40, "eval_every": 0, "progress": False}
CLOCK = Clock(jnp.uint32(0), jnp.float32(0), offline=True)


def box(*shape):
    return gymnasium.spaces.Box(-1, 1, shape)


def random_batch(actions):
    obs, next_obs, reward = at_random([jnp.zeros((6, 3)), jnp.zeros((6, 3)), jnp.zeros(6)])
    return Batch(
        Obs(obs), actions, reward, Obs(next_obs), np.arange(6) == 2, np.ones(6, np.uint32), -actions, np.arange(6) < 3
    )


def test_published_sizes():
    spaces = Spaces.from_gymnasium("env", box(37), box(5))
    for kind, flow_size in ((FQL, 813_061), (GFP, 845_317)):
        (actor, flow), critics = jax.eval_shape(lambda kind=kind: kind().init(spaces, jax.random.key(0)).online.network)
        sizes = [sum(leaf.size for leaf in jax.tree.leaves(each)) for each in (actor, flow, critics)]
        assert sizes == [812_549, flow_size, 1_629_186]


@pytest.mark.parametrize(
    ("guidance", "target", "use_next"), [("actor", "actor", True), ("min", "mean", False), ("vabc", "max", True)]
)
def test_gfp_is_its_equations(guidance, target, use_next):
    """Written out with nothing shared or stacked, for one update."""
    settings = {"guidance_agg": guidance, "target_agg": target, "target_use_next": use_next, "eta_temperature": 0.5}
    algorithm, key = GFP(hidden=(8, 8), flow_steps=4, alpha=0.3, q_agg="min", **settings), jax.random.key(1)
    state = algorithm.init(Spaces.from_gymnasium("env", box(3), box(2)), key)
    state = state._replace(targets=pack(at_random(state.online.network.critics)))
    batch, ((actor, flow), critics) = random_batch(at_random(jnp.zeros((6, 2)))), state.online.network
    z, next_z = jax.random.normal(jax.random.split(key)[0], (2, 6, 2))

    def phi(obs, x):
        for k in range(4):
            angles = np.full((6, 1), k / 4) * 10_000 ** (-np.arange(32) / 31)
            x = x + flow.mlp(obs, jnp.concatenate([x, np.sin(angles), np.cos(angles)], -1)) / 4
        return jnp.clip(x, -1, 1)

    def chosen(selector, obs, by_actor, by_flow):
        a, f = (state.targets.unpack()(obs, each).min(0) for each in (by_actor, by_flow))
        return {"actor": a, "vabc": f, "min": jnp.minimum(a, f), "max": jnp.maximum(a, f), "mean": (a + f) / 2}[
            selector
        ]

    mu, next_mu = actor(batch.obs, z), jnp.clip(actor(batch.next_obs, next_z), -1, 1)
    q = critics(batch.obs, jnp.clip(mu, -1, 1)).min(0)
    lead = state.targets.unpack()(batch.obs, batch.action).min(0) - chosen(
        guidance, batch.obs, jnp.clip(mu, -1, 1), phi(batch.obs, z)
    )
    onward = chosen(target, batch.next_obs, next_mu, phi(batch.next_obs if use_next else batch.obs, next_z))
    expected = {
        "guidance/weight": jax.nn.sigmoid(lead / jnp.abs(q).mean() / 0.5),
        "loss/critic": (critics(batch.obs, batch.action) - batch.reward - 0.99 * ~batch.terminated * onward) ** 2,
        "loss/policy": 0.3 * ((mu - phi(batch.obs, z)) ** 2).mean(-1) - q / jnp.abs(q).mean(),
    }
    metrics = jax.jit(lambda: algorithm.update(state, batch, key, CLOCK)[1])()
    for name, values in expected.items():
        np.testing.assert_allclose(metrics[name], values, rtol=1e-3, atol=1e-4, err_msg=name)


def test_rebrac_penalises_only_known_next_actions():
    algorithm, batch = ReBRAC(hidden=(8,), critic_alpha=2.0), random_batch(np.full((6, 2), 0.5, np.float32))
    critics = algorithm.init(Spaces.from_gymnasium("env", box(3), box(2)), jax.random.key(0)).critics.network
    penalty = critics(batch.next_obs, batch.action).mean(0) - algorithm.next_value(critics, batch, batch.action)
    np.testing.assert_allclose(penalty, [4, 4, 4, 0, 0, 0], atol=1e-5)


def test_iq_learn_without_its_regulariser_is_cloning():
    algorithm, batch = IQLearn(temperature=0.5, regularize="none", batch_size=6), random_batch(np.arange(6) % 3)
    state = algorithm.init(Spaces.from_gymnasium("env", box(3), gymnasium.spaces.Discrete(3)), jax.random.key(0))
    log_policy = jax.nn.log_softmax(state.critics.network.members[0](batch.obs) / 0.5)
    loss = algorithm.update(state, batch, jax.random.key(0), CLOCK)[1]["loss/critic"]
    np.testing.assert_allclose(loss, -0.5 * log_policy[np.arange(6), batch.action].mean(), rtol=1e-4)


@pytest.mark.slow
def test_flow_keeps_both_modes_and_guidance_prefers_the_better():
    """Actions lie near ±0.6, and those above pay more. With no env."""
    random = np.random.default_rng(0)
    side = random.choice([-1, 1], (2_000, 1))
    data = {"observations": np.zeros((2_000, 1)), "actions": 0.6 * side + random.normal(0, 0.03, side.shape)}
    data |= {"rewards": 1 + 0.5 * side, "terminals": np.ones(2_000), "timeouts": np.zeros(2_000)}
    settings = SMALL | {"hidden": [32, 32], "batch_size": 128, "offline_updates": 2_000, "lr": 0.005, "alpha": 10}
    shares = {}
    for eta in (0, 0.05):
        run = paceline.train("gfp", "none", data=data, eta_temperature=eta, lr_schedule="linear", **settings)
        actions = paceline.load(run, policy="flow").act(np.zeros((1_000, 1)))
        shares[eta] = [(np.abs(actions - mode) < 0.2).mean() for mode in (-0.6, 0.6)]
    assert min(shares[0]) > 0.35 and shares[0.05][1] > 0.8
    assert run.score is None and run.summary["status"] == "finished"


class Steady(probes.Ticking):
    def reward(self, xp, start, time, action):
        return 1.0 * time


class Noisy(probes.Counter):
    def reward(self, xp, start, time, action):
        return 50 * xp.sin(1e3 * start * time)


@pytest.mark.parametrize("actions", ["discrete", "continuous"])
@pytest.mark.slow
def test_iq_learn_reads_no_reward_stays_bounded_and_recovers_one(actions):
    settings = SMALL | {"steps": 3_000, "warmup_steps": 20, "lr": 0.01, "discount": 0.9, "log_every": 500}
    plain, noisy = (
        paceline.train("iq-learn", probes.Compiled(probe, actions), data=probes.recorded(probe, actions), **settings)
        for probe in (probes.Counter(), Noisy())
    )
    np.testing.assert_array_equal(weights(plain), weights(noisy))
    assert np.abs(series(plain, "critic/value")).max() < 20

    data = probes.recorded(probes.Aim(), actions, episodes=100, expert=True)
    settings = SMALL | {
        "offline_updates": 1_000,
        "lr": 0.01,
        "temperature": 0.1,
        "normalize_obs": True,
        "discount": 0.5,
    }
    policy = paceline.load(paceline.train("iq-learn", probes.Compiled(probes.Aim(), actions), data=data, **settings))
    tried = probes.recorded(probes.Aim(), actions, episodes=100)
    recovered = policy.reward(*map(tried.get, ("observations", "actions", "next_observations", "terminals")))
    assert np.corrcoef(recovered, tried["rewards"])[0, 1] > 0.5


def test_offline_and_online_steps_reach_the_algorithm_alike(monkeypatch):
    """Each step that is played is in the dataset too. Online, the second half of a batch is from the ring."""
    seen, update = {True: set(), False: set()}, TD3BC.update

    def watched(self, state, batch, key, clock):
        rows = jnp.column_stack([batch.obs.features, batch.next_obs.features, batch.reward, batch.terminated])[8:]
        jax.debug.callback(lambda rows: seen[clock.offline].update(map(tuple, np.round(rows, 4).tolist())), rows)
        return update(self, state, batch, key, clock)

    monkeypatch.setattr(TD3BC, "update", watched)
    env, data = probes.Host(Steady(), "continuous"), probes.recorded(Steady(), "continuous")
    settings = {"normalize_reward": True, "reward_shift": -1, "frame_stack": 2, "balanced_sampling": True}
    run = paceline.train("td3-bc", env, data=data, steps=60, **settings, **SMALL)
    assert seen[True] == seen[False] and sorted(row[-2] for row in seen[True]) == list(range(9))
    evaluated = run.metrics.query("metric == 'eval/return'")
    assert evaluated[["env_steps", "updates"]].values.tolist() == [[0, 40], [60, 100]] and set(evaluated.value) == {45}


@pytest.mark.parametrize(
    ("algorithm", "actions", "changes"),
    [
        ("rlpd", "continuous", {"critics": 3, "target_critics": 1, "policy_delay": 3, "updates_per_step": 3}),
        ("iq-learn", "discrete", {"observations_only": True, "divergence": "js", "target_rate": 0.1}),
        ("iq-learn", "continuous", {"observations_only": True, "bounded": True, "critics": 2, "value_term": "v0"}),
    ],
)
@pytest.mark.slow
def test_options_train_and_log_at_every_step(algorithm, actions, changes):
    env, data = probes.Compiled(probes.Counter(), actions), probes.recorded(probes.Counter(), actions)
    run = paceline.train(algorithm, env, data=data, steps=20, warmup_steps=0, log_every=1, **SMALL, **changes)
    assert run.summary["status"] == "finished" and np.ptp(series(run, "critic/value")) > 0
    np.testing.assert_allclose(series(run, "policy/temperature"), 1, atol=0.05)


def test_resume_refuses_more_offline_updates_with_a_command_that_works():
    np.savez("a.npz", **probes.recorded(probes.Counter(), "discrete"))
    paceline.train("bc", "none", data="a.npz", hidden=[4], offline_updates=5, out="my run", progress=False)
    with pytest.raises(paceline.InputError, match="cannot change offline_updates") as refusal:
        paceline.resume("my run", offline_updates=12)
    _, *words = shlex.split(str(refusal.value).split("`")[1].replace("=N", "=7"))
    done = CliRunner().invoke(cli.app, [*words, "--json"], catch_exceptions=False)
    assert json.loads(done.stdout)["seeds"][0]["updates"] == 7


def test_finished_offline_run_goes_online_and_notices_other_data():
    Path("here").mkdir()
    paceline.collect("random", "Pendulum-v1", episodes=2, out="here/a.h5", progress=False)
    settings = SMALL | {"data": "here/a.h5", "log_every": 20, "eval_episodes": 1, "buffer_size": 100, "frame_stack": 2}
    both = paceline.train("td3-bc", "Pendulum-v1", steps=30, out="both", track="tensorboard", **settings)
    with stopped_at(10):
        paceline.train("td3-bc", "Pendulum-v1", out="here/run", **settings)
    shutil.move("here", "there")
    paceline.collect("random", "Pendulum-v1", episodes=2, episode_seed=1, out="b.h5", progress=False)
    with pytest.raises(paceline.InputError, match=r"b\.h5 is not the data"):
        paceline.resume("there/run", data="b.h5")
    assert paceline.resume("there/run").summary["seeds"][0]["env_steps"] == 0
    with pytest.raises(paceline.InputError, match=r"b\.h5 is not the data"):
        paceline.resume("there/run", data="b.h5")
    resumed = paceline.resume("there/run", steps=30)
    assert results(resumed.path)["metrics.csv"] == results(both.path)["metrics.csv"]
    assert [each.step for each in EventAccumulator("both/tensorboard/seed-0").Reload().Scalars("loss/critic")] == [
        20,
        40,
        60,
        70,
    ]


def test_pixels_stay_bytes_and_are_stacked_and_cropped():
    frames = np.random.default_rng(0).integers(256, size=(30, 8, 8, 3), dtype=np.uint8)
    data = {
        "observations": frames,
        "actions": np.zeros((30, 2)),
        "rewards": np.ones(30),
        "dones": np.arange(30) % 10 == 9,
    }
    settings = SMALL | {
        "data": data,
        "frame_stack": 3,
        "encoder": "impala-small",
        "offline_updates": 2,
        "batch_size": 2,
    }
    plain, cropped = (
        paceline.train("bc", "none", crop_chance=chance, **settings | {"data": data}) for chance in (0, 1)
    )
    assert not np.array_equal(weights(plain), weights(cropped))
    assert paceline.load(cropped).act(frames[0]).shape == (2,)


def test_run_with_no_env_plays_in_one_whose_bounds_hold_the_datas():
    paceline.collect("random", "Pendulum-v1", episodes=1, out="a.h5", progress=False)
    run = paceline.train("iq-learn", "none", data="a.h5", **SMALL)
    assert paceline.evaluate(run, env="Pendulum-v1", episodes=1)["mean"] < 0
    with pytest.raises(paceline.InputError, match="the env's own actions"):
        paceline.load(run).reward(np.zeros((2, 3)), [0, 5], np.zeros((2, 3)), np.zeros((2, 1)))
