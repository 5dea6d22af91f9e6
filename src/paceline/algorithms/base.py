"""What an algorithm is: settings, and pure functions of a state that the loop never looks into."""

import abc
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from pydantic import Field, PlainSerializer, PlainValidator, PrivateAttr, field_validator

from paceline import plugins
from paceline.algorithms.optimization import Clock, Optimization
from paceline.envs.actions import Actions, Continuous
from paceline.envs.spaces import Spaces
from paceline.errors import InputError, listing
from paceline.experience.replay import Replay
from paceline.experience.rollout import Rollout
from paceline.experience.transition import Transition
from paceline.fields import MAX_WIDTH, Count, CountOrZero, Positive, Real, Share
from paceline.networks import encoders
from paceline.networks.ensemble import Ensemble
from paceline.networks.inputs import Obs
from paceline.networks.layers import uniform
from paceline.networks.mlp import MLP

Activation = Literal["tanh", "relu", "elu", "gelu", "silu"]
UpdateRatio = Annotated[Real, Field(ge=1e-4, le=1e3)]
Metrics = dict[str, Array]
"""Arrays of any shape. The loop logs the mean of each over its elements and over updates."""


def _find_encoder(choice: Any) -> str | plugins.Plugin:
    """A FILE.py:Name is imported beforehand, by `load_encoder`: stored settings pass through validation."""
    if isinstance(choice, plugins.Plugin):
        return choice
    if callable(choice):
        return plugins.load(choice)
    if choice not in encoders.NAMES:
        raise ValueError(f"should be {listing([*encoders.NAMES, 'FILE.py:Name'], 'or')}")
    return choice


EncoderChoice = Annotated[
    str | plugins.Plugin, PlainValidator(_find_encoder), PlainSerializer(lambda it: getattr(it, "name", it))
]


class Algorithm(Optimization):
    """Subclass `OnPolicy` or `OffPolicy`.

    Observations arrive as an `Obs`, and continuous actions lie in [−1, 1]. While the functions run, float
    settings are traced arrays, so they can be computed with but not branched on.
    """

    action_spaces: ClassVar[tuple[type[Actions], ...]]
    run_defaults: ClassVar[Mapping[str, Any]] = {}
    """Where the algorithm's published settings differ from the defaults in `RunSettings`."""
    structural: ClassVar[tuple[str, ...]] = ()
    """Float settings that shape the program, and so are not traced."""
    defaults_by_action: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Other defaults for a kind of action, such as "continuous"."""
    needs_noise: ClassVar[bool] = False
    """Even its greedy actions are made from noise."""
    supports_unbounded_actions: ClassVar[bool] = False
    """Its continuous actions are not confined to [−1, 1], so it can act in a Box that has no bounds."""
    policies: ClassVar[tuple[str, ...]] = ()
    """The names of its ways of acting, if it has several. All are evaluated, and the first is the usual one."""
    _acting: str | None = PrivateAttr(None)

    discount: Share = 0.99
    """Weight of the next step's value."""
    reward_clip: Positive | None = None
    """Limit on the size of each reward that is learnt from; null for none. Logged returns stay raw."""
    reward_scale: Positive = 1.0
    """Multiplies each reward that is learnt from, after normalising and clipping."""
    reward_shift: Real = 0.0
    """Added to each reward that is learnt from, last of all."""
    encoder: EncoderChoice = "auto"
    """For images: minatar, nature, impala, impala-small, impala-large or flatten, or auto by size. Or FILE.py:Name."""
    hidden: tuple[Count, ...] = (64, 64)
    """Widths of each network's hidden layers, which follow the encoder."""
    activation: Activation = "relu"
    """Nonlinearity after each hidden layer."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Of the operands of wide layers' products in updates. bfloat16 is faster only where the hardware has it."""

    @field_validator("hidden")
    @classmethod
    def _check_hidden_widths(cls, hidden: tuple[int, ...]) -> tuple[int, ...]:
        if max(hidden, default=0) > MAX_WIDTH:
            raise ValueError(f"should have no width above {MAX_WIDTH:,}")
        return hidden

    @abc.abstractmethod
    def experience(self, spaces: Spaces, envs: int) -> Rollout | Replay:
        """What the algorithm learns from."""

    @abc.abstractmethod
    def init(self, spaces: Spaces, key: PRNGKeyArray) -> Any:
        """The state: a pytree of arrays."""

    @abc.abstractmethod
    def policy(self, state: Any) -> Any:
        """The part of the state that acting needs. It is what a policy file holds."""

    @abc.abstractmethod
    def noise(self, spaces: Spaces, key: PRNGKeyArray, batch: tuple[int, ...], progress: ArrayLike) -> Array:
        """Randomness for `batch` actions, once the share `progress` of the run's env steps has passed.

        It is apart from `act` so that the loop can draw for many steps at once.
        """

    @abc.abstractmethod
    def act(self, policy: Any, obs: Obs, noise: Array | None) -> Array:
        """Actions for a batch of observations; the greedy ones without noise."""

    @abc.abstractmethod
    def update(self, state: Any, batch: Any, key: PRNGKeyArray, clock: Clock) -> tuple[Any, Metrics]:
        """One gradient step."""

    def unused(self) -> dict[str, str]:
        return super().unused() | ({} if self.hidden else {"activation": "hidden=[]"})

    def unused_with(self, spaces: Spaces) -> dict[str, str]:
        """Settings that do nothing in these spaces, each with what it is about them."""
        return {}

    def needing_env_steps(self) -> list[str]:
        """Settings that are on, and would do nothing with a dataset alone."""
        return []

    @property
    def acting(self) -> str | None:
        """Which of `policies` `act` is to use."""
        return self._acting or next(iter(self.policies), None)

    def acting_with(self, policy: str | None) -> Self:
        if policy is not None and policy not in self.policies:
            choice = (
                f"Give {listing(self.policies, 'or')}." if self.policies else "This algorithm has one; leave it out."
            )
            raise InputError(f"There is no policy={policy}. {choice}")
        copy = self.model_copy()
        copy._acting = policy
        return copy

    def implied_reward(
        self, policy: Any, obs: Obs, action: Array, next_obs: Obs, terminated: Array, noise: Array
    ) -> Array:
        raise InputError("This policy has recovered no reward. Train one with iq-learn.")

    def augmented(self, batch: Any, key: PRNGKeyArray) -> Any:
        """A batch as it is learnt from."""
        return batch

    def floats(self) -> dict[str, float]:
        return {name: value for name, value in self if isinstance(value, float) and name not in self.structural}

    def with_floats(self, floats: Mapping[str, ArrayLike]) -> Self:
        return self.model_copy(update=floats)

    def shaped(self, reward: Array) -> Array:
        """The reward that is learnt from."""
        if self.reward_clip is not None:
            reward = jnp.clip(reward, -self.reward_clip, self.reward_clip)
        return self.reward_scale * reward + self.reward_shift

    def mlp(self, key: PRNGKeyArray, spaces: Spaces, outputs: int, **options: Any) -> MLP:
        blank = spaces.blank_features()
        return MLP(key, blank, outputs, hidden=self.hidden, activation=self.activation, encoder=self.encoder, **options)

    def ensemble(self, key: PRNGKeyArray, spaces: Spaces, count: int, **options: Any) -> Ensemble:
        """Critics, with an output for each action if those are discrete."""
        first, *keys = jax.random.split(key, count + 1)
        blank, size = spaces.blank_features(), spaces.action.size
        encoder = encoders.build(first, blank, self.encoder, options.get("body", uniform), layer_norm=False)
        encoded = jnp.zeros(jax.eval_shape(lambda: encoder(blank)).shape)
        outputs, inputs = (1, size) if isinstance(spaces.action, Continuous) else (size, 0)
        options |= {"hidden": self.hidden, "activation": self.activation, "encoder": "flatten", "action_size": inputs}
        return Ensemble(encoder, tuple(MLP(each, encoded, outputs, **options) for each in keys))


class OnPolicy(Algorithm):
    """Learns from the latest rollout. `update` gets minibatches of what `prepare` returns."""

    rollout_length: Count = 128
    """Steps of each env copy between rounds of learning."""
    epochs: Count = 4
    """Passes over each rollout."""
    minibatches: Count = 4
    """Gradient steps in each pass."""

    def experience(self, spaces: Spaces, envs: int) -> Rollout:
        return Rollout(envs, self.rollout_length, self.epochs, self.minibatches)

    @abc.abstractmethod
    def prepare(self, state: Any, rollout: Transition) -> Any:
        """All that is computed once for a rollout, as a pytree of [time, env, ...] arrays."""


class OffPolicy(Algorithm):
    """Learns from a replay ring. `update` gets a `Batch`."""

    structural = ("updates_per_step",)

    batch_size: Count = 256
    """Transitions in each gradient step."""
    buffer_size: Count = 1_000_000
    """Transitions that each seed's replay ring keeps."""
    warmup_steps: CountOrZero = 5_000
    """Env steps before the first update."""
    random_steps: CountOrZero | None = None
    """Opening env steps whose actions are uniformly random; null for as many as warmup_steps."""
    updates_per_step: UpdateRatio = 1.0
    """Gradient steps for each env step; 0.1 is one for every ten."""
    n_step: Annotated[Count, Field(le=100)] = 1
    """Rewards summed before bootstrapping."""

    def experience(self, spaces: Spaces, envs: int) -> Replay:
        return Replay(
            spaces,
            envs,
            buffer_size=self.buffer_size,
            batch_size=self.batch_size,
            warmup_steps=self.warmup_steps,
            random_steps=self.warmup_steps if self.random_steps is None else self.random_steps,
            updates_per_step=self.updates_per_step,
            n_step=self.n_step,
        )
