"""Flow Q-Learning. Park, Li and Levine (2025). https://arxiv.org/abs/2502.02538

The flow clones every action of the data alike, and y = r + γ(1 − d)Q̄(s′, μ(s′, z′)).
"""

from jaxtyping import Array

from paceline.algorithms.distillation import Distillation, Draft, Guidance
from paceline.algorithms.optimization import Clock
from paceline.experience.transition import Batch
from paceline.networks.ensemble import Ensemble, aggregate


class FQL(Distillation):
    def actor_value(self, values: Array) -> Array:
        return values.mean(0)

    def guidance(self, draft: Draft, targets: Ensemble, batch: Batch, clock: Clock) -> Guidance:
        next_value = aggregate(targets(batch.next_obs, draft.next_action), self.q_agg)
        return Guidance(draft.flow.sample(draft.context, draft.noise), next_value, 1.0, {})
