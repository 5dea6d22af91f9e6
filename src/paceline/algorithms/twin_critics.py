"""What SAC and TD3 share: two critics of continuous actions, and targets that trail them."""

from jaxtyping import Array, Float, PRNGKeyArray

from paceline.algorithms.base import Metrics, OffPolicy
from paceline.algorithms.optimization import Clock
from paceline.envs.actions import Continuous
from paceline.envs.spaces import Spaces
from paceline.experience.transition import Batch
from paceline.fields import Count, Positive, PositiveShare
from paceline.networks.ensemble import Ensemble
from paceline.networks.trainable import Trainable


class TwinCritics(OffPolicy):
    action_spaces = (Continuous,)

    actor_lr: Positive = 3e-4
    """Learning rate of the actor."""
    critic_lr: Positive = 3e-4
    """Learning rate of the critics."""
    target_rate: PositiveShare = 0.005
    """How far a target network moves towards its network each time."""
    hidden: tuple[Count, ...] = (256, 256)

    def init_critics(self, spaces: Spaces, key: PRNGKeyArray) -> Trainable[Ensemble]:
        return self.trainable(self.ensemble(key, spaces, 2))

    def update_critics(
        self, critics: Trainable[Ensemble], batch: Batch, next_value: Float[Array, " batch"], clock: Clock
    ) -> tuple[Trainable[Ensemble], Metrics]:
        target = batch.target(next_value, self.discount)

        def loss(critics: Ensemble) -> tuple[Array, Metrics]:
            values = critics(batch.obs, batch.action)
            error = ((values - target) ** 2).sum(0)
            return error.mean(), {"loss/critic": error, "critic/value": values}

        return critics.descend(loss, self.descent(self.critic_lr, clock))
