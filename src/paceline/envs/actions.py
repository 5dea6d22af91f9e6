"""Action spaces, and the conversions at the env's edge.

Inside, a discrete choice counts from 0 and a continuous action is a flat vector, in [−1, 1] where it has bounds.
`size` is how many numbers a network needs to choose one. `draw` is random, and `random` makes a uniformly random
action of it.
"""

import dataclasses
import math
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from paceline.errors import InputError
from paceline.maths.distributions import Categorical, MultiCategorical, masked

LARGEST_BOUND = 1e6
"""A bound of a Box past this stands for none."""


class _Choices:
    dtype = "int32"

    def distribution(self, logits: Array) -> Categorical | MultiCategorical:
        return Categorical(logits)

    def draw(self: Any, key: PRNGKeyArray, batch: tuple[int, ...]) -> Array:
        return jax.random.uniform(key, (*batch, self.size))

    def noise(self: Any, key: PRNGKeyArray, batch: tuple[int, ...]) -> Array:
        """What its distribution samples from."""
        return jax.random.gumbel(key, (*batch, self.size))

    def random(self, draw: Array, mask: Array | None) -> Array:
        return self.distribution(masked(draw, mask)).sample(None)


@dataclasses.dataclass(frozen=True)
class Discrete(_Choices):
    """One of `size` integers from `start`."""

    size: int
    start: int = 0

    kind = "discrete"
    shape = ()

    def to_env(self, action: Array) -> Array:
        return action + self.start

    def natives(self, env_actions: np.ndarray) -> Any:
        """A batch, each in the type that the env takes."""
        return env_actions.tolist()

    def __str__(self) -> str:
        return f"{self.size} discrete ones"


@dataclasses.dataclass(frozen=True)
class MultiDiscrete(_Choices):
    """Several choices at once, listed flat. In a MultiBinary space each is between two."""

    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    env_shape: tuple[int, ...]
    env_dtype: str = "int64"

    kind = "multi-discrete"

    @property
    def size(self) -> int:
        return sum(self.sizes)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.sizes),)

    def distribution(self, logits: Array) -> MultiCategorical:
        return MultiCategorical(logits, self.sizes)

    def to_env(self, action: Array) -> Array:
        return (action + np.array(self.starts, np.int32)).reshape((*action.shape[:-1], *self.env_shape))

    def natives(self, env_actions: np.ndarray) -> Any:
        return env_actions.astype(self.env_dtype)

    def __str__(self) -> str:
        return f"{len(self.sizes)} discrete choices at once, among {list(self.sizes)}"


@dataclasses.dataclass(frozen=True)
class Continuous:
    """An action within bounds, which are listed flat. For a Box of integers it is rounded."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    env_shape: tuple[int, ...]
    env_dtype: str = "float32"
    unbounded: tuple[int, ...] = ()
    """Indices of the elements that lack a bound. They are in the env's units, from the allowed value nearest to 0."""
    declared_bounds: tuple[tuple[float, ...], ...] = dataclasses.field(default=(), compare=False)
    """The env's own `low` and `high`, if `action_bounds` has narrowed them."""

    kind = "continuous"
    dtype = "float32"

    @property
    def size(self) -> int:
        return math.prod(self.env_shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    def draw(self, key: PRNGKeyArray, batch: tuple[int, ...]) -> Array:
        return jax.random.uniform(key, (*batch, self.size), minval=-1)

    def noise(self, key: PRNGKeyArray, batch: tuple[int, ...]) -> Array:
        return jax.random.normal(key, (*batch, self.size))

    def random(self, draw: Array, mask: Array | None) -> Array:
        return draw

    def to_env(self, action: Array) -> Array:
        low, high = np.array(self.low, np.float32), np.array(self.high, np.float32)
        centre, half_range = self._compute_affine_map()
        # A seed that has diverged is stopped at the next check; until then it must not break the simulator.
        action = jnp.where(jnp.isnan(action), 0, action)
        scaled = jnp.clip(centre + half_range * action, low, high)
        scaled = jnp.round(scaled).astype(jnp.int32) if self._is_integer else scaled
        return scaled.reshape((*action.shape[:-1], *self.env_shape))

    def from_env(self, flat: np.ndarray) -> np.ndarray:
        """The inverse of `to_env`, but for its clipping and its shape."""
        centre, half_range = self._compute_affine_map()
        return (flat - centre) / np.where(half_range > 0, half_range, 1)

    def compute_excess(self, action: Array) -> Array:
        """Return how far each element of `action`, as algorithms see it, lies outside its bounds."""
        is_unbounded = np.isin(np.arange(self.size), self.unbounded)
        low, high = (self.from_env(np.array(bound, np.float32)) for bound in (self.low, self.high))
        return action - jnp.clip(action, np.where(is_unbounded, low, -1), np.where(is_unbounded, high, 1))

    def with_bounds(self, bounds: str | tuple[Any, Any], env_name: str) -> "Continuous":
        """Return the space as the setting `action_bounds=bounds` has it. Errors name `env_name`."""
        if bounds == "auto":
            return self
        if bounds == "declared":
            if not np.isfinite([self.low, self.high]).all():
                raise InputError(f"{env_name} declares infinite action bounds. Give action_bounds=[LOW,HIGH] instead.")
            return dataclasses.replace(self, unbounded=())
        if any(np.size(bound) not in (1, self.size) for bound in bounds):
            raise InputError(f"Each of action_bounds should be one number or {self.size}, as {env_name} has {self}.")
        low, high = (np.broadcast_to(np.array(bound, np.float32), self.size) for bound in bounds)
        own_low, own_high = np.array(self.low, np.float32), np.array(self.high, np.float32)
        # A float64 Box's bounds were rounded inwards, so the same numbers in `bounds` may be one ulp outside them.
        is_valid = (own_low <= np.nextafter(low, np.inf)) & (low <= high) & (np.nextafter(high, -np.inf) <= own_high)
        if not is_valid.all():
            i = int(is_valid.argmin())
            raise InputError(
                f"action_bounds has {low[i]:g} to {high[i]:g} for element {i}, and {env_name} allows {self.low[i]:g} "
                f"to {self.high[i]:g}. Give [LOW,HIGH] within that."
            )
        low, high = np.clip([low, high], own_low, own_high)
        return dataclasses.replace(
            self,
            low=tuple(low.tolist()),
            high=tuple(high.tolist()),
            unbounded=(),
            declared_bounds=(self.low, self.high),
        )

    @property
    def _is_integer(self) -> bool:
        return not np.issubdtype(self.env_dtype, np.floating)

    def _compute_affine_map(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the env's action for 0, and how far it moves for 1."""
        low, high = np.array(self.low, np.float32), np.array(self.high, np.float32)
        unbounded = list(self.unbounded)
        low[unbounded] = high[unbounded] = np.clip(0, low, high)[unbounded]
        # Half a step past each bound gives every integer an equal share of the range.
        centre, half_range = low / 2 + high / 2, high / 2 - low / 2 + self._is_integer / 2
        half_range[unbounded] = 1
        return centre, half_range

    def natives(self, env_actions: np.ndarray) -> Any:
        return env_actions.astype(self.env_dtype)

    def __str__(self) -> str:
        return (
            f"{self.size} continuous {'one' if self.size == 1 else 'ones'} from {min(self.low):g} to {max(self.high):g}"
        )


Actions = Discrete | MultiDiscrete | Continuous


def from_gymnasium(space: gymnasium.Space, env: str) -> Actions:
    def flat(array: np.ndarray) -> tuple[Any, ...]:
        return tuple(array.ravel().tolist())

    match space:
        case gymnasium.spaces.Discrete():
            return Discrete(int(space.n), int(space.start))
        case gymnasium.spaces.MultiDiscrete():
            return MultiDiscrete(flat(space.nvec), flat(space.start), space.shape, str(space.dtype))
        case gymnasium.spaces.MultiBinary():
            count = math.prod(space.shape)
            return MultiDiscrete((2,) * count, (0,) * count, space.shape, str(space.dtype))
        case gymnasium.spaces.Box():
            # Rounding to float32 must not carry a bound outside the env's own.
            with np.errstate(over="ignore"):
                low, high = space.low.astype(np.float32), space.high.astype(np.float32)
            low, high = (
                np.where(low < space.low, np.nextafter(low, high), low),
                np.where(high > space.high, np.nextafter(high, low), high),
            )
            # A finite range that lies wholly past the limit, such as 2e6 to 3e6, is meant as it stands.
            is_far = (low > LARGEST_BOUND) | (high < -LARGEST_BOUND)
            is_wide = (low < -LARGEST_BOUND) | (high > LARGEST_BOUND)
            unbounded = np.flatnonzero((is_wide & ~is_far) | np.isinf(low) | np.isinf(high))
            return Continuous(flat(low), flat(high), space.shape, str(space.dtype), flat(unbounded))
    raise InputError(
        f"{env} has {type(space).__name__} actions, which no algorithm here can choose. Give it a Discrete, "
        "MultiDiscrete, MultiBinary or Box space."
    )
