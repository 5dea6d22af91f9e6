"""What an algorithm reads from a batch, and the targets that it makes, for any `n_step`."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import Case

import paceline
from paceline.algorithms.dqn import DQN
from paceline.algorithms.optimization import Clock
from paceline.experience.transition import Batch
from paceline.training.one_step_targets import run_update

EXPECTED_REWARDS = np.array([1 + 0.5 * 2 + 0.25 * 4, 1 + 0.5 * 2, 1, 1 + 0.5 * 2])
EXPECTED_TARGETS = EXPECTED_REWARDS + np.array([0.125, 0.25, 0.5, 0]) * 8


def make_batch(transform_reward=jnp.asarray):
    """Windows of 3, 2, 1 and 2 steps with γ = 0.5. The last terminates, and `next_obs` holds the next value."""
    batch = Batch.from_step_rewards(
        np.tile(np.float32([[1], [2], [4]]), 4),
        obs=None,
        action=None,
        next_obs=np.full(4, 8, np.float32),
        terminated=np.arange(4) == 3,
        steps=np.uint32([3, 2, 1, 2]),
    )
    return batch.apply_discount(0.5, transform_reward)


def compute_targets(formula):
    class Recorder(DQN):
        def update(self, state, batch, key, clock):
            return formula(self, batch), {}

    algorithm, clock = Recorder(discount=0.5, n_step=3), Clock(0, 0.0)
    return jax.jit(lambda: run_update(algorithm, None, make_batch(), None, clock)[0])()


def test_reward_is_the_discounted_sum_of_transformed_rewards():
    assert make_batch().reward.tolist() == EXPECTED_REWARDS.tolist()
    assert make_batch(jnp.sign).reward.tolist() == [1.75, 1.5, 1, 1.5]
    assert make_batch().discount.tolist() == [0.125, 0.25, 0.5, 0.25]


@pytest.mark.parametrize(
    "formula",
    [
        lambda self, batch: batch.target(batch.next_obs, self.discount),
        lambda self, batch: batch.target(batch.next_obs, batch.discount),
        lambda self, batch: batch.reward + batch.discount * ~batch.terminated * batch.next_obs,
        lambda self, batch: batch.reward + self.discount * ~batch.terminated * batch.next_obs,
        lambda self, batch: batch.reward + self.discount**batch.steps * ~batch.terminated * batch.next_obs,
        lambda self, batch: batch.reward + self.discount**self.n_step * ~batch.terminated * batch.next_obs,
        lambda self, batch: batch._replace(reward=batch.reward + 1).target(batch.next_obs, self.discount) - 1,
        lambda self, batch: batch._replace(reward=jnp.zeros(4)).target(batch.next_obs, 0.5) + EXPECTED_REWARDS,
    ],
)
def test_each_way_to_write_a_target_gives_the_n_step_return(formula):
    np.testing.assert_allclose(compute_targets(formula), EXPECTED_TARGETS)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda self, batch: batch.reward + 0.5 * batch.next_obs, "n_step=3.* without self.discount"),
        (lambda self, batch: batch.reward[0] + self.discount * batch.next_obs, r"batch.reward\[0\]"),
        (lambda self, batch: batch.target(batch.next_obs[:, None], self.discount), r"\(4, 1\).*\(4,\)"),
        (lambda self, batch: batch.target(jnp.ones((2, 4)), self.discount), r"\(2, 4\).*\(4,\)"),
        (
            lambda self, batch: batch.reward + (self.discount * batch.next_obs[:, None] * jnp.ones(2)).max(-1),
            r"discount of shape \(4,\)",
        ),
    ],
)
def test_target_that_would_be_wrong_is_refused(formula, message):
    with pytest.raises(paceline.InputError, match=message):
        compute_targets(formula)


class ColumnTargets(DQN):
    reward_shapes: ClassVar[set] = set()

    def targets(self, state, batch):
        self.reward_shapes.add(batch.reward.shape)
        return super().targets(state, batch)[:, None]


@pytest.mark.parametrize("n_step", [1, 3])
def test_targets_of_another_shape_are_refused_before_training(n_step):
    request = Case("dqn", "host", "discrete").request(n_step=n_step) | {"algorithm": ColumnTargets}
    with pytest.raises(paceline.InputError, match=r"ColumnTargets.targets has shape \(16, 1\).*\(16,\)"):
        paceline.train(**request)
    assert ColumnTargets.reward_shapes == {(16,)}
