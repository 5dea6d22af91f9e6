"""What an env gives, and what a replay ring gives back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from paceline.errors import InputError
from paceline.maths.returns import n_step_return


class Transition(NamedTuple):
    """`next_obs` is always the true successor, never the first observation after a reset.

    Observations are `Raw` in a store, and an `Obs` by the time an algorithm sees them.
    """

    obs: Any
    action: Array
    reward: Float[Array, "time env"]
    next_obs: Any
    terminated: Bool[Array, "time env"]
    truncated: Bool[Array, "time env"]

    @property
    def ended(self) -> Bool[Array, "time env"]:
        return self.terminated | self.truncated

    @property
    def cut_off(self) -> Bool[Array, "time env"]:
        """Where an episode ended and its last observation still has a value."""
        return self.truncated & ~self.terminated


class Window(NamedTuple):
    """The terms of an n-step return."""

    rewards: Float[Array, "batch time"]
    """Entries from index `length` on are padding."""
    length: Int[Array, " batch"]
    total: Float[Array, " batch"]
    """The array that `Batch.reward` was set to, so that `Batch.target` can tell if it has been replaced."""


class Batch(NamedTuple):
    """Windows of `steps` consecutive transitions, each within one episode; of one, unless `n_step` is set.

    `obs` and `action` belong to a window's first transition, `next_obs` and `terminated` to its last.
    """

    obs: Any
    action: Array
    reward: Float[Array, " batch"]
    """The window's discounted sum, Σ γⁱ rᵢ. In a store, which has no γ, it is r₀ until `apply_discount`."""
    next_obs: Any
    terminated: Bool[Array, " batch"]
    steps: Int[Array, " batch"]
    next_action: Any = None
    """Only with a dataset: the action taken at `next_obs`, where `knows_next` is set."""
    knows_next: Any = None
    first_obs: Any = None
    """Only if asked for: the first observations of other episodes of the dataset."""
    discount: Any = None
    """γ to the power of `steps`: the weight of the value of `next_obs`. It is not zeroed where `terminated`."""
    window: Window | None = None
    """Only if `n_step` is above 1."""

    @classmethod
    def from_step_rewards(cls, rewards: Float[Array, "time batch"], **fields: Any) -> "Batch":
        """Return a batch with the other `fields`, whose windows have those `rewards`."""
        reward = rewards[0]
        return cls(
            reward=reward, window=Window(rewards.T, fields["steps"], reward) if len(rewards) > 1 else None, **fields
        )

    def apply_discount(self, discount: ArrayLike, transform_reward: Callable[[Array], Array]) -> "Batch":
        """Set `reward` and `discount` from the one-step `discount`, after `transform_reward` on each step's reward."""
        if self.window is None:
            return self._replace(reward=transform_reward(self.reward), discount=jnp.full(self.steps.shape, discount))
        rewards = transform_reward(self.window.rewards)
        total = n_step_return(rewards.T, self.steps, self.terminated, jnp.zeros(self.steps.shape), discount)
        window = Window(rewards, self.steps, total)
        return self._replace(reward=total, discount=jnp.power(discount, self.steps), window=window)

    def target(self, next_value: Float[Array, " batch"], discount: ArrayLike) -> Float[Array, " batch"]:
        """Return the window's discounted rewards plus the discounted `next_value`, unless the episode terminated.

        `discount` is either the scalar γ of one step, or that of each whole window, such as `batch.discount`.
        """
        self.check_shape("next_value", next_value)
        if jnp.ndim(discount):
            self.check_shape("discount", discount)
        if self.window is None or jnp.ndim(discount):
            return n_step_return(self.reward[None], self.steps, self.terminated, next_value, discount)
        rewards, length, total = self.window
        target = n_step_return(rewards.T, length, self.terminated, next_value, discount)
        return target if self.reward is total else target + (self.reward - total)

    def check_shape(self, name: str, values: ArrayLike) -> None:
        """Raise `InputError`, with `name` in its message, unless `values` has one entry for each row."""
        if jnp.shape(values) != self.terminated.shape:
            raise InputError(
                f"{name} has shape {jnp.shape(values)}, but must have the shape of batch.reward, "
                f"{self.terminated.shape}: one value for each row. Remove or reduce its other axes."
            )
