"""TD3+BC. Fujimoto and Gu (2021). https://arxiv.org/abs/2106.06860

L_π = −αλ Q₁(s, π(s)) + (π(s) − a)²
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from jaxtyping import Array, ArrayLike, PRNGKeyArray

from paceline.algorithms.base import Activation
from paceline.algorithms.from_data import FromData, inverse_size
from paceline.algorithms.td3 import TD3
from paceline.envs.spaces import Spaces
from paceline.experience.transition import Batch
from paceline.fields import Count, NonNegative
from paceline.networks.ensemble import Ensemble


class TD3BC(FromData, TD3):
    run_defaults: ClassVar[Mapping[str, Any]] = {**FromData.run_defaults, "normalize_obs": True}

    alpha: NonNegative = 2.5
    """α: the weight of the value, against that of cloning."""
    hidden: tuple[Count, ...] = (256, 256)
    activation: Activation = "relu"
    layer_norm: bool = False

    def noise(self, spaces: Spaces, key: PRNGKeyArray, batch: tuple[int, ...], progress: ArrayLike) -> Array:
        return TD3.noise(self, spaces, key, batch, progress)

    def actor_loss(self, critics: Ensemble, batch: Batch, action: Array) -> Array:
        value = critics.value(0, critics.encode(batch.obs), action)
        return ((action - batch.action) ** 2).mean(-1) - self.alpha * inverse_size(value) * value
