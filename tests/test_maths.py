import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from paceline.maths.bundles import bundle
from paceline.maths.distributions import Categorical, Gaussian, MultiCategorical, SquashedGaussian
from paceline.maths.random import permutations
from paceline.maths.returns import generalized_advantages, lambda_returns
from paceline.maths.schedules import anneal
from paceline.maths.statistics import Moments
from paceline.networks.packing import pack

# A termination, a truncation, both at once, and an ending on the last row.
TERMINATED = np.array([0, 1, 0, 0, 0, 1, 0, 0], bool)
TRUNCATED = np.array([0, 0, 0, 1, 0, 1, 0, 1], bool)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def test_advantages_agree_with_a_plain_loop():
    reward, value, next_value = normal(3, 8)
    expected = np.zeros(8)
    for first in range(8):
        for t in range(first, 8):
            error = reward[t] + (0 if TERMINATED[t] else 0.9 * next_value[t]) - value[t]
            expected[first] += (0.9 * 0.7) ** (t - first) * error
            if TERMINATED[t] or TRUNCATED[t]:
                break
    found = generalized_advantages(reward, value, next_value, TERMINATED, TRUNCATED, 0.9, 0.7)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_gae_with_lambda_one_is_return_minus_value():
    reward, value, never = normal(5), normal(6, seed=1), np.zeros(5, bool)
    returns = [np.append(reward, value[-1])[t:] @ 0.9 ** np.arange(6 - t) for t in range(5)]
    found = generalized_advantages(reward, value[:-1], value[1:], never, never, 0.9, 1.0)
    np.testing.assert_allclose(found, returns - value[:-1], atol=1e-6)


def test_categorical_samples_and_scores_by_its_probabilities():
    chances = np.array([0.1, 0.2, 0.7])
    policy = Categorical(jnp.log(chances) + 5)
    actions = policy.sample(jax.random.gumbel(jax.random.key(0), (20_000, 3)))
    np.testing.assert_allclose(np.bincount(actions) / 20_000, chances, atol=0.01)
    assert policy.log_prob(jnp.array(1)) == pytest.approx(np.log(0.2))
    assert policy.entropy() == pytest.approx(scipy.stats.entropy(chances))


def test_gaussian_sums_over_dimensions():
    mean, log_std, action = normal(3, 4)
    policy, reference = Gaussian(mean, log_std), scipy.stats.norm(mean, np.exp(log_std))
    assert policy.log_prob(action) == pytest.approx(reference.logpdf(action).sum(), rel=1e-5)
    assert policy.entropy() == pytest.approx(reference.entropy().sum(), rel=1e-5)


def test_squashed_density_integrates_to_one():
    policy = SquashedGaussian(Gaussian(jnp.array([0.4]), jnp.array([-0.5])))
    action, log_prob = policy.sample_with_log_prob(jnp.linspace(-6, 6, 5_000)[:, None])
    assert np.trapezoid(np.exp(log_prob), action[:, 0]) == pytest.approx(1, abs=1e-3)


def test_squashed_log_probability_is_finite_on_a_bound():
    def log_prob(mean):
        action, value = SquashedGaussian(Gaussian(mean, jnp.zeros(2))).sample_with_log_prob(jnp.zeros(2))
        return value, action

    (value, action), gradient = jax.value_and_grad(log_prob, has_aux=True)(jnp.array([50.0, -50.0]))
    assert action.tolist() == [1, -1] and np.isfinite(value) and np.isfinite(gradient).all()


@pytest.mark.parametrize("offset", [0, 1_000])
@pytest.mark.parametrize("batch", [1, 50])
def test_moments_agree_with_numpy(offset, batch):
    values = offset + 0.1 * normal(500, 2)
    moments, _ = jax.lax.scan(
        lambda seen, new: (seen.add(new), None), Moments.start((2,)), values.reshape(-1, batch, 2)
    )
    np.testing.assert_allclose(moments.mean, values.mean(0, np.float64), atol=2e-3)
    np.testing.assert_allclose(moments.variance, values.var(0, np.float64), rtol=0.05)


def test_moments_keep_moving_after_a_million_values():
    values = 1_000 + normal(1_000_000) + np.repeat(np.float32([0, 2]), 500_000)
    moments, _ = jax.lax.scan(lambda seen, new: (seen.add(new), None), Moments.start(()), values)
    assert (moments.mean, moments.variance) == pytest.approx((1_001, 2), abs=0.03)
    assert Moments.start(())._replace(weight=jnp.float32(2**24)).add(values[0]).add(values[1]).weight == 2**24 + 2


@pytest.mark.parametrize("size", [2, 7, 512])
def test_shuffles_are_permutations(size):
    assert (np.sort(permutations(jax.random.key(0), 20, size)) == np.arange(size)).all()


def test_shuffles_treat_every_pair_of_rows_alike():
    first, second = np.array(permutations(jax.random.key(0), 30_000, 12))[:, :2].T
    counts = np.bincount(12 * first + second, minlength=144).reshape(12, 12)
    assert scipy.stats.chisquare(counts[~np.eye(12, dtype=bool)]).pvalue > 0.001


def test_bundling_and_packing_change_no_bit():
    floats = {"odd": jnp.array([np.nan, -0.0, np.inf, 1e-30]), "large": jnp.array(normal(200, 100))}
    mixed = {**floats, "count": jnp.array([[-(2**31)], [2**31 - 1]]), "flag": jnp.array(True), "byte": jnp.uint8(7)}
    for tree, back in [(mixed, bundle(mixed).unbundle()), (floats, pack(floats).unpack())]:
        for key, leaf in tree.items():
            assert (back[key].shape, back[key].dtype, back[key].tobytes()) == (leaf.shape, leaf.dtype, leaf.tobytes())


def test_lambda_returns_agree_with_a_plain_loop():
    (reward, next_value), expected = normal(2, 8), np.zeros(9)
    for t in reversed(range(8)):
        trace = 0 if TRUNCATED[t] or t == 7 else 0.7 * (expected[t + 1] - next_value[t])
        expected[t] = reward[t] + (0 if TERMINATED[t] else 0.9 * (next_value[t] + trace))
    np.testing.assert_allclose(
        lambda_returns(reward, next_value, TERMINATED, TRUNCATED, 0.9, 0.7), expected[:8], atol=1e-6
    )


@pytest.mark.parametrize("chances", [([0.25, 0.75], [0.1, 0.2, 0.7]), ([0.25, 0.75], [0.4, 0.6])])
def test_several_choices_are_independent(chances):
    policy = MultiCategorical(jnp.log(np.concatenate(chances)) - 50, tuple(map(len, chances)))
    actions = policy.sample(jax.random.gumbel(jax.random.key(0), (20_000, len(policy.logits))))
    assert (actions == np.array([1, 0])).all(1).mean() == pytest.approx(0.75 * chances[1][0], abs=0.01)
    assert policy.log_prob(jnp.array([1, 0])) == pytest.approx(np.log(0.75 * chances[1][0]), rel=1e-4)
    assert policy.entropy() == pytest.approx(sum(map(scipy.stats.entropy, chances)), rel=1e-4)


@pytest.mark.parametrize(
    ("schedule", "values"),
    [
        ("constant", [3, 3, 3, 3]),
        ("linear", [3, 2.5, 1, 1]),
        ("cosine", [3, 2 + 0.5**0.5, 1, 1]),
        ("exponential", [3, 1 + 2 * (np.exp(-1.25) - np.exp(-5)) / (1 - np.exp(-5)), 1, 1]),
    ],
)
def test_schedule_arrives_on_time_and_stays(schedule, values):
    assert [anneal(schedule, 3.0, 1.0, time) for time in (0.0, 0.25, 1.0, 7.0)] == pytest.approx(values, rel=1e-5)
