"""ReBRAC. Tarasov et al. (2023). https://arxiv.org/abs/2305.09836

TD3 that is held near the data twice. With ã the target's next action and a′ the data's:

    y = r + γ(1 − d)(Q̄(s′, ã) − α_c‖ã − a′‖²),   L_π = −λQ(s, π(s)) + α_a‖π(s) − a‖²
"""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from paceline.algorithms.from_data import SMALL_HEAD, FromData, inverse_size
from paceline.algorithms.td3 import TD3
from paceline.envs.spaces import Spaces
from paceline.experience.transition import Batch
from paceline.fields import NonNegative
from paceline.networks.ensemble import Aggregate, Ensemble, aggregate
from paceline.networks.mlp import MLP


class ReBRAC(FromData, TD3):
    actor_alpha: NonNegative = 0.01
    """α_a: the weight of cloning in the actor's loss."""
    critic_alpha: NonNegative = 0.01
    """α_c: the penalty, in a critic's target, for straying from the data's next action."""
    q_agg: Aggregate = "mean"
    """How the two critics are combined: mean or min."""
    exploration_noise: NonNegative = 0.2

    def actor(self, spaces: Spaces, key: PRNGKeyArray) -> MLP:
        return self.mlp(key, spaces, spaces.action.size, head=SMALL_HEAD)

    def noise(self, spaces: Spaces, key: PRNGKeyArray, batch: tuple[int, ...], progress: ArrayLike) -> Array:
        return jnp.clip(TD3.noise(self, spaces, key, batch, progress), -self.target_noise_clip, self.target_noise_clip)

    def next_value(self, targets: Ensemble, batch: Batch, action: Array) -> Array:
        straying = jnp.where(batch.knows_next, ((action - batch.next_action) ** 2).sum(-1), 0)
        return aggregate(targets(batch.next_obs, action), self.q_agg) - self.critic_alpha * straying

    def actor_loss(self, critics: Ensemble, batch: Batch, action: Array) -> Array:
        value = aggregate(critics(batch.obs, action), self.q_agg)
        return self.actor_alpha * ((action - batch.action) ** 2).sum(-1) - inverse_size(value) * value
