"""Estimates of the return. Only termination stops bootstrapping; any ending stops a sum."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int


def generalized_advantages(
    reward: Float[Array, "time *env"],
    value: Float[Array, "time *env"],
    next_value: Float[Array, "time *env"],
    terminated: Bool[Array, "time *env"],
    truncated: Bool[Array, "time *env"],
    discount: ArrayLike,
    trace_decay: ArrayLike,
) -> Float[Array, "time *env"]:
    """Generalised advantage estimation. `next_value` is that of the true successor, before any reset.

        δₜ = rₜ + γ(1 − dₜ)V(s′ₜ) − V(sₜ),   Aₜ = δₜ + γλ(1 − dₜ)(1 − uₜ)Aₜ₊₁

    Schulman et al. (2016). https://arxiv.org/abs/1506.02438

    >>> ones, no = jnp.ones(2), jnp.zeros(2, bool)
    >>> generalized_advantages(ones, 0 * ones, 2 * ones, no, no, 0.5, 1.0).tolist()
    [3.0, 2.0]
    """
    error = reward + discount * jnp.where(terminated, 0, next_value) - value
    decay = jnp.where(terminated | truncated, 0, discount * trace_decay)

    def look_back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = step[0] + step[1] * later
        return advantage, advantage

    return jax.lax.scan(look_back, jnp.zeros_like(error[0]), (error, decay), reverse=True)[1]


def n_step_return(
    rewards: Float[Array, "time *batch"],
    steps: Int[Array, "*batch"],
    terminated: Bool[Array, "*batch"],
    next_value: Float[Array, "*batch"],
    discount: ArrayLike,
) -> Float[Array, "*batch"]:
    """The first m = `steps` rewards, then the value of the state that they lead to.

        y = Σ_{i<m} γⁱ rᵢ + γᵐ(1 − d)V(s′)

    >>> n_step_return(jnp.array([1.0, 2.0, 9.0]), jnp.array(2), jnp.array(False), jnp.array(8.0), 0.5).item()
    4.0
    """
    total = jnp.where(terminated, 0, next_value)
    for i in reversed(range(len(rewards))):
        total = jnp.where(i < steps, rewards[i] + discount * total, total)
    return total


def lambda_returns(
    reward: Float[Array, "time *env"],
    next_value: Float[Array, "time *env"],
    terminated: Bool[Array, "time *env"],
    truncated: Bool[Array, "time *env"],
    discount: ArrayLike,
    trace_decay: ArrayLike,
) -> Float[Array, "time *env"]:
    """A mixture of all n-step returns. It is the generalised advantage plus the value that it is measured from.

        Gₜ = rₜ + γ(1 − dₜ)[V(s′ₜ) + λ(1 − uₜ)(Gₜ₊₁ − V(s′ₜ))]

    >>> ones, no = jnp.ones(2), jnp.zeros(2, bool)
    >>> lambda_returns(ones, 4 * ones, no, no, 0.5, 0.5).tolist()
    [2.75, 3.0]
    """
    # Within an episode a step's value is the last step's next value. At an episode's start, it cancels.
    value = jnp.roll(next_value, 1, 0)
    return value + generalized_advantages(reward, value, next_value, terminated, truncated, discount, trace_decay)
