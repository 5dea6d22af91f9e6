"""Guided Flow Policy. Nguimatsia Tiofack et al. (2025). https://arxiv.org/abs/2512.03973

FQL whose flow clones the data's actions by how much better they are than a reference R, the value of its own:

    w = σ(λ(Q̄(s, a) − R)/η)
"""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from paceline.algorithms.distillation import Distillation, Draft, Guidance
from paceline.algorithms.optimization import Clock
from paceline.experience.transition import Batch
from paceline.fields import NonNegative
from paceline.networks.ensemble import Ensemble, aggregate

Selector = Literal["actor", "vabc", "min", "mean", "max"]
_THRESHOLDS = (0.01, 0.1, 0.25, 0.4, 0.5, 0.75)
_LARGEST_EXPONENT = np.log(1e6)


class GFP(Distillation):
    time_features = 64

    eta_temperature: NonNegative = 1e-3
    """η: the lower, the more sharply the flow clones good actions alone; 0 clones all alike."""
    eta_temperature_online: NonNegative | None = None
    """η once env steps begin; null keeps it."""
    guidance_agg: Selector = "actor"
    """Whose action gives R: actor, vabc (the flow), or the min, mean or max of the two values."""
    target_agg: Selector = "actor"
    """Likewise for the value that the critics bootstrap from."""
    target_use_next: bool = True
    """Draw the flow's action for that at the next state; the authors' code draws it at the current one."""
    guidance_fn: Literal["sigmoid", "advantage"] = "sigmoid"
    """advantage takes exp in place of σ, and wants an η of 0.1 to 3."""
    alpha: NonNegative = 1.0
    normalize_q_loss: bool = True

    def unused(self) -> dict[str, str]:
        return super().unused() | ({"target_use_next": "target_agg=actor"} if self.target_agg == "actor" else {})

    def actor_value(self, values: Array) -> Array:
        return aggregate(values, self.q_agg)

    def guidance(self, draft: Draft, targets: Ensemble, batch: Batch, clock: Clock) -> Guidance:
        contexts, noises = [draft.context], [draft.noise]
        if self.target_agg != "actor":
            contexts.append(draft.flow.context(batch.next_obs) if self.target_use_next else draft.context)
            noises.append(draft.next_noise)
        flowed = draft.flow.sample(jnp.stack(contexts), jnp.stack(noises))

        # All that the targets are asked goes through them at once.
        rivals = _selected(self.guidance_agg, draft.action, flowed[0])
        successors = _selected(self.target_agg, draft.next_action, flowed[-1])
        encoded = [targets.encode(batch.obs)] * (1 + len(rivals)) + [targets.encode(batch.next_obs)] * len(successors)
        actions = [batch.action, *rivals, *successors]
        values = aggregate(targets.values(jnp.stack(encoded), jnp.stack(actions)), self.q_agg)
        reference = _combined(self.guidance_agg, values[1 : 1 + len(rivals)])
        next_value = _combined(self.target_agg, values[1 + len(rivals) :])

        keeps_eta = clock.offline or self.eta_temperature_online is None
        eta = jnp.float32(self.eta_temperature if keeps_eta else self.eta_temperature_online)
        lead = (values[0] - reference) * draft.scale / eta
        if self.guidance_fn == "sigmoid":
            weight = jax.nn.sigmoid(lead)
        else:
            weight = jnp.exp(jnp.minimum(lead, _LARGEST_EXPONENT))
        weight = jnp.where(eta > 0, weight, 1)
        shares = {f"guidance/above_{threshold}": weight > threshold for threshold in _THRESHOLDS}
        return Guidance(flowed[0], next_value, weight, {"guidance/weight": weight, **shares})


def _selected(selector: Selector, by_actor: Array, by_flow: Array) -> list[Array]:
    return {"actor": [by_actor], "vabc": [by_flow]}.get(selector, [by_actor, by_flow])


def _combined(selector: Selector, values: Array) -> Array:
    return values[0] if len(values) == 1 else aggregate(values, selector)
