"""A network together with its optimiser's state."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple

import jax
import optax
from jaxtyping import Array, Float

from paceline.networks.packing import Network, Packed, pack


class Trainable(NamedTuple, Generic[Network]):
    weights: Packed[Network]
    optimizer_state: Any

    @property
    def network(self) -> Network:
        return self.weights.unpack()

    def descend(
        self, loss: Callable[[Network], tuple[Float[Array, ""], Any]], optimizer: optax.GradientTransformation
    ) -> tuple["Trainable[Network]", Any]:
        """One gradient step. `loss` returns a scalar and anything else, which is passed on."""
        gradient, extras = jax.grad(loss, has_aux=True)(self.network)
        change, optimizer_state = optimizer.update(pack(gradient), self.optimizer_state, self.weights)
        return Trainable(optax.apply_updates(self.weights, change), optimizer_state), extras
