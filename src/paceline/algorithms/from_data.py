"""What every algorithm that learns from a dataset shares. The defaults are those of Park et al. (2025)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from paceline.algorithms.base import Activation, OffPolicy
from paceline.envs.spaces import Spaces
from paceline.experience.mixture import Mixture
from paceline.experience.transition import Batch
from paceline.fields import Count, CountOrZero, Share
from paceline.networks import crops
from paceline.networks.ensemble import Ensemble
from paceline.networks.layers import glorot
from paceline.networks.mlp import MLP

SMALL_HEAD = glorot(0.01)
REWARD_SETTINGS = ("reward_clip", "reward_scale", "reward_shift", "n_step")


class FromData(OffPolicy):
    """`update` gets batches of the dataset and then, if the run has env steps, of that and a replay ring."""

    run_defaults: ClassVar[Mapping[str, Any]] = {"steps": 0, "offline_updates": 1_000_000}
    reads_rewards: ClassVar[bool] = True
    goes_online: ClassVar[bool] = True
    structural = (*OffPolicy.structural, "crop_chance")

    balanced_sampling: bool = False
    """Online, take half of each batch from the dataset; with false, as much as its share of all the steps."""
    layer_norm: bool = True
    """Normalise after each hidden activation of the critics."""
    crop_chance: Share = 0.0
    """Chance that a batch's images are shifted at random, by up to 3 pixels."""
    hidden: tuple[Count, ...] = (512, 512, 512, 512)
    activation: Activation = "gelu"
    buffer_size: Count = 2_000_000
    warmup_steps: CountOrZero = 0

    def experience(self, spaces: Spaces, envs: int) -> Mixture:
        replay = super().experience(spaces, envs)
        return Mixture(**vars(replay), mixing="halves" if self.balanced_sampling else "by size")

    def unused_with(self, spaces: Spaces) -> dict[str, str]:
        return {} if spaces.obs.has_images else {"crop_chance": "observations that are no images"}

    def noise(self, spaces: Spaces, key: PRNGKeyArray, batch: tuple[int, ...], progress: ArrayLike) -> Array:
        return spaces.action.noise(key, batch)

    def augmented(self, batch: Batch, key: PRNGKeyArray) -> Batch:
        """One coin for the batch, and one shift for both observations of a row."""
        if not self.crop_chance:
            return batch
        coin, key = jax.random.split(key)
        offsets = jax.random.randint(key, (len(batch.action), 2), -crops.PADDING, crops.PADDING + 1)
        offsets = jnp.where(jax.random.bernoulli(coin, self.crop_chance), offsets, 0)
        return batch._replace(obs=crops.shifted(batch.obs, offsets), next_obs=crops.shifted(batch.next_obs, offsets))

    def mlp(self, key: PRNGKeyArray, spaces: Spaces, outputs: int, **options: Any) -> MLP:
        return super().mlp(key, spaces, outputs, **{"body": glorot(), "head": glorot(), **options})

    def ensemble(self, key: PRNGKeyArray, spaces: Spaces, count: int, **options: Any) -> Ensemble:
        usual = {"body": glorot(), "head": glorot(), "norm_after": self.layer_norm}
        return super().ensemble(key, spaces, count, **usual | options)


def inverse_size(values: Array) -> Array:
    """λ = 1/⟨|q|⟩, which makes a loss's weight independent of the rewards' scale. It passes no gradient."""
    return jax.lax.stop_gradient(1 / jnp.maximum(jnp.abs(values).mean(), 1e-6))
