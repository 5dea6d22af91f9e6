"""What every learner of discrete action values shares: the network, its metrics, and ε-greedy exploration."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from paceline.algorithms.base import Algorithm, Metrics
from paceline.envs.spaces import Spaces
from paceline.fields import PositiveShare, Share
from paceline.maths.distributions import IMPOSSIBLE
from paceline.maths.schedules import Schedule, anneal
from paceline.networks.inputs import Obs
from paceline.networks.mlp import MLP


class QNetwork(eqx.Module):
    """An action that is not allowed has an impossibly low value, so acting and targets both pass it over."""

    mlp: MLP
    dueling: bool = eqx.field(static=True, default=False)

    def __call__(self, obs: Obs) -> Float[Array, "*batch action"]:
        heads = self.mlp(obs)
        if not self.dueling:
            return obs.masked(heads)
        value, advantages = heads[..., :1], heads[..., 1:]
        return obs.masked(value + advantages - advantages.mean(-1, keepdims=True))


def value_metrics(values: Float[Array, "batch action"], taken: Array, error: Array) -> Metrics:
    """The action gap is the best value less the second best; 0 where there is no choice.

    >>> values = jnp.array([[1.0, 7.0, 4.0], [2.0, 2.0, 0.0], [IMPOSSIBLE, 5.0, IMPOSSIBLE]])
    >>> value_metrics(values, values[:, 0], values[:, 0])["critic/action_gap"].tolist()
    [3.0, 0.0, 0.0]
    """

    def best_two(one: tuple[Array, Array], other: tuple[Array, Array]) -> tuple[Array, Array]:
        runner_up = jnp.maximum(jnp.minimum(one[0], other[0]), jnp.maximum(one[1], other[1]))
        return jnp.maximum(one[0], other[0]), runner_up

    values, lowest = jax.lax.stop_gradient(values), jnp.float32(IMPOSSIBLE)
    best, second = jax.lax.reduce(
        (values, jnp.full_like(values, lowest)), (lowest, lowest), best_two, (values.ndim - 1,)
    )
    gap = jnp.where(second > IMPOSSIBLE, best - second, 0)
    return {"loss/critic": error, "critic/value": taken, "critic/action_gap": gap}


class EpsilonGreedy(Algorithm):
    epsilon_start: Share = 1.0
    """Chance of a random action at the start."""
    epsilon_end: Share = 0.05
    """Chance of a random action once it has fallen."""
    epsilon_schedule: Schedule = "linear"
    """How that chance falls: constant, linear, cosine or exponential."""
    exploration_fraction: PositiveShare = 0.5
    """Share of the run's env steps over which it falls."""

    def unused(self) -> dict[str, str]:
        idle = ("epsilon_end", "exploration_fraction") if self.epsilon_schedule == "constant" else ()
        return super().unused() | dict.fromkeys(idle, "epsilon_schedule=constant")

    def noise(self, spaces: Spaces, key: PRNGKeyArray, batch: tuple[int, ...], progress: ArrayLike) -> Array:
        """Random scores for the actions where the env's own coin says to explore, and −1 elsewhere."""
        time = progress / self.exploration_fraction
        draws = jax.random.uniform(key, (*batch, 1 + spaces.action.size))
        explore = draws[..., :1] < anneal(self.epsilon_schedule, self.epsilon_start, self.epsilon_end, time)
        return jnp.where(explore, draws[..., 1:], -1)

    def act(self, policy: QNetwork, obs: Obs, noise: Array | None) -> Array:
        values = policy(obs)
        return (values if noise is None else jnp.where(noise < 0, values, obs.masked(noise))).argmax(-1)
