"""The Q-learners' targets and exploration, worked by hand with networks that are tables."""

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from cases import Case, arrays, series

from paceline.algorithms.al_dqn import ALDQN
from paceline.algorithms.clipped_al_dqn import ClippedALDQN
from paceline.algorithms.dqn import DQN
from paceline.algorithms.soft_q import SoftQ
from paceline.envs.actions import Discrete
from paceline.envs.observations import Observations, Part
from paceline.envs.spaces import Spaces
from paceline.experience.transition import Batch
from paceline.networks.inputs import Obs
from paceline.networks.layers import Dense
from paceline.networks.packing import pack

SPACES = Spaces(Observations((Part((2,)),)), Discrete(2))
HERE, THERE = (Obs(jnp.eye(2)[i : i + 1]) for i in range(2))


def state_of(algorithm, online, target):
    """Each table has a row for HERE and one for THERE."""
    state = algorithm.init(SPACES, jax.random.key(0))

    def network(table):
        layer = Dense(jnp.array(table, float), jnp.zeros(len(table[0])))
        return pack(jax.tree.unflatten(state.target.structure, jax.tree.leaves(layer)))

    return state._replace(online=state.online._replace(weights=network(online)), target=network(target))


def target(kind, table, action=0, terminated=False, allowed=None, **settings):
    """For a step from HERE to THERE that pays 1, with a discount of a half. The online network prefers action 0."""
    algorithm = kind(hidden=(), discount=0.5, **settings)
    there = THERE._replace(mask=allowed and jnp.array([allowed]))
    batch = Batch(HERE, jnp.array([action]), jnp.ones(1), there, jnp.array([terminated]), jnp.ones(1, int))
    return algorithm.targets(state_of(algorithm, [[1, 0]] * 2, table), batch).item()


@pytest.mark.parametrize(("double", "expected"), [(False, 1 + 0.5 * 8), (True, 1 + 0.5 * 2)])
def test_double_values_the_online_networks_choice(double, expected):
    assert target(DQN, [[0, 0], [2, 8]], double=double) == expected


@pytest.mark.parametrize(("kind", "settings"), [(DQN, {}), (DQN, {"double": True}), (SoftQ, {"temperature": 1})])
def test_target_passes_over_an_action_that_is_not_allowed(kind, settings):
    assert target(kind, [[0, 0], [8, 2]], allowed=[False, True], **settings) == 1 + 0.5 * 2


def test_soft_value_is_a_log_sum_that_does_not_overflow():
    assert target(SoftQ, [[0, 0], [900, 900]], temperature=0.5) == pytest.approx(1 + 0.5 * (900 + 0.5 * np.log(2)))


@pytest.mark.parametrize(("action", "terminated", "expected"), [(0, False, 5 - 3), (0, True, 1 - 3), (1, False, 5)])
def test_advantage_learning_takes_the_gap_from_the_target_even_at_the_end(action, terminated, expected):
    assert target(ALDQN, [[4, 10], [2, 8]], action, terminated, gap_weight=0.5) == expected


@pytest.mark.parametrize(
    ("values", "floor", "gap"),
    [
        pytest.param([9, 10], 0, 1, id="near"),
        pytest.param([7, 10], 0, 0, id="far"),
        pytest.param([7, 10], -10, 3, id="near-when-measured-from-the-floor"),
        pytest.param([-1, 0], 0, 0, id="best-on-the-floor"),
        pytest.param([-6, -5], 0, 0, id="best-below-the-floor"),
    ],
)
def test_clipping_drops_the_gap_of_an_action_far_from_the_best(values, floor, gap):
    assert target(ClippedALDQN, [values, [2, 8]], gap_weight=0.5, value_floor=floor) == 5 - 0.5 * gap


def test_dueling_adds_centred_advantages_to_the_value():
    dqn, heads = DQN(hidden=(), dueling=True), [[10, 1, 5]] * 2
    assert dqn.policy(state_of(dqn, heads, heads))(HERE).tolist() == [[8, 12]]


def share_of_action_one(algorithm, progress, values):
    noise = algorithm.noise(SPACES, jax.random.key(0), (20_000,), progress)
    policy = algorithm.policy(state_of(algorithm, [values] * 2, [values] * 2))
    return algorithm.act(policy, Obs(jnp.tile(HERE.arrays, (20_000, 1))), noise).mean()


@pytest.mark.parametrize(("progress", "epsilon"), [(0, 1), (0.25, 0.525), (0.5, 0.05), (1, 0.05)])
def test_each_copy_explores_with_the_scheduled_chance(progress, epsilon):
    assert share_of_action_one(DQN(hidden=()), progress, [1, 0]) == pytest.approx(epsilon / 2, abs=0.01)


def test_soft_q_samples_from_the_softmax():
    found = share_of_action_one(SoftQ(hidden=(), temperature=2), 0, [0, 2 * np.log(3)])
    assert found == pytest.approx(0.75, abs=0.01)


class Ladder(probes.Probe):
    """Two states, then the end. The actions pay 1, 0.8 and 0, so V is 1.5 and then 1 with a discount of a half."""

    def observe(self, xp, start, time):
        return xp.stack([time == 0, time == 1]) * 1.0

    def reward(self, xp, start, time, action):
        return xp.asarray([1, 0.8, 0])[action]

    def terminates(self, start, time):
        return time == 2


@pytest.mark.parametrize("weight", [0, 0.5, 0.9])
def test_advantage_learning_keeps_optimal_values_and_multiplies_the_gap(weight):
    case = Case("al-dqn", "compiled", "discrete")
    settings = {"hidden": [], "discount": 0.5, "epsilon_schedule": "constant", "lr": 0.03, "lr_schedule": "linear"}
    run = case.train(Ladder(), steps=20_000, log_every=1_000, gap_weight=weight, **settings)
    bias, table = (array for _, array in sorted(arrays(run).items()))
    gaps = np.array([0, 0.2, 1]) / (1 - weight)
    np.testing.assert_allclose(table + bias, [1.5 - gaps, 1 - gaps], atol=0.01)
    assert series(run, "critic/action_gap")[-1] == pytest.approx(gaps[1], abs=0.01)


def test_dqn_learns_with_all_its_options_at_once():
    options = {"double": True, "dueling": True, "n_step": 3, "loss": "huber", "optimizer": "centered-rmsprop"}
    case = Case("dqn", "compiled", "discrete")
    run = case.train(probes.Aim(), steps=4_000, lr=0.003, optimizer_eps=1e-4, normalize_obs=True, **options)
    assert run.score == 0


@pytest.mark.parametrize(("random_steps", "kind"), [(0, "host"), (100, "compiled"), (300, "host")])
def test_opening_random_actions_are_counted_apart_from_the_warm_up(random_steps, kind):
    """Without ε and with next to no learning, the policy's episodes all pay the same, and random ones do not."""
    settings = {"epsilon_start": 0, "epsilon_schedule": "constant", "lr": 1e-9, "warmup_steps": 200, "log_every": 100}
    run = Case("dqn", kind, "discrete").train(Ladder(), random_steps=random_steps, **settings)
    is_random = ~np.isclose(series(run, "train/return"), run.score)
    assert is_random.tolist() == [steps <= random_steps for steps in (100, 200, 300, 400)]
    assert run.summary["seeds"][0]["updates"] == 100
