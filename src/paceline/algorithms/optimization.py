"""How every algorithm descends its losses: the optimiser, gradient clipping and the learning rate's schedule."""

from typing import Annotated, Literal, NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, UInt32
from pydantic import Field

from paceline.fields import Positive, Settings, Share
from paceline.maths.schedules import Schedule, anneal
from paceline.networks.packing import Network, pack
from paceline.networks.trainable import Trainable

Optimizer = Literal["adam", "radam", "rmsprop", "centered-rmsprop", "sgd"]


class Clock(NamedTuple):
    """The same for every seed."""

    updates: UInt32[Array, ""]
    """Gradient steps before this one."""
    progress: Float[Array, ""]
    """0 on the run's first update and 1 on its last."""
    offline: bool = False
    """No env step has been taken yet. It is a plain flag, which can be branched on."""


class Optimization(Settings):
    optimizer: Optimizer = "adam"
    """adam, radam, rmsprop, centered-rmsprop or sgd."""
    optimizer_eps: Positive = 1e-8
    """Added to the optimiser's denominator: outside the root for Adam, inside for RMSprop."""
    rmsprop_decay: Annotated[Share, Field(lt=1)] = 0.99
    """Weight of the past in RMSprop's averages."""
    lr_schedule: Schedule = "constant"
    """How every learning rate falls over the run: constant, linear, cosine or exponential."""
    lr_end_fraction: Share = 0.0
    """The share of each learning rate that is left at the last update."""
    max_grad_norm: Positive | None = None
    """Limit on the gradient's global norm; null for none."""
    max_grad_value: Positive | None = None
    """Limit on each element of the gradient, applied first; null for none."""

    def unused(self) -> dict[str, str]:
        idle = {"sgd": ["optimizer_eps", "rmsprop_decay"], "adam": ["rmsprop_decay"], "radam": ["rmsprop_decay"]}
        unused = super().unused() | dict.fromkeys(idle.get(self.optimizer, ()), f"optimizer={self.optimizer}")
        return unused | ({"lr_end_fraction": "lr_schedule=constant"} if self.lr_schedule == "constant" else {})

    def trainable(self, network: Network) -> Trainable[Network]:
        weights = pack(network)
        return Trainable(weights, self.descent(0.0, Clock(jnp.uint32(0), jnp.float32(0))).init(weights))

    def descent(self, lr: float, clock: Clock) -> optax.GradientTransformation:
        """The optimiser that the settings describe, at this moment of the schedule."""
        scalings = {
            "adam": optax.scale_by_adam(eps=self.optimizer_eps),
            "radam": optax.scale_by_radam(eps=self.optimizer_eps),
            "rmsprop": optax.scale_by_rms(self.rmsprop_decay, self.optimizer_eps),
            "centered-rmsprop": optax.scale_by_stddev(self.rmsprop_decay, self.optimizer_eps),
            "sgd": optax.identity(),
        }
        return optax.chain(
            optax.identity() if self.max_grad_value is None else optax.clip(self.max_grad_value),
            optax.identity() if self.max_grad_norm is None else optax.clip_by_global_norm(self.max_grad_norm),
            scalings[self.optimizer],
            optax.scale(-anneal(self.lr_schedule, lr, lr * self.lr_end_fraction, clock.progress)),
        )
