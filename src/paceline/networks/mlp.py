"""The feed-forward network that actors and critics are made of."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from paceline.networks import encoders
from paceline.networks.encoders import Encoder, OwnEncoder
from paceline.networks.inputs import Features, Obs
from paceline.networks.layers import Initializer, Layer, Norm, normalized, uniform
from paceline.plugins import Plugin


class MLP(eqx.Module):
    """An encoder, hidden layers and a linear head. A critic's action joins after the encoder."""

    encoder: Encoder | OwnEncoder
    layers: tuple[Layer, ...]
    norms: tuple[Norm, ...]
    activation: str = eqx.field(static=True)

    def __init__(
        self,
        key: PRNGKeyArray,
        blank: Features,
        outputs: int,
        *,
        hidden: tuple[int, ...],
        activation: str,
        encoder: str | Plugin,
        action_size: int = 0,
        layer_norm: bool = False,
        norm_after: bool = False,
        body: Initializer = uniform,
        head: Initializer = uniform,
    ) -> None:
        """`blank` has the shapes of one observation's features. `layer_norm` comes before each activation."""
        encoder_key, head_key, *keys = jax.random.split(key, len(hidden) + 2)
        self.encoder = encoders.build(encoder_key, blank, encoder, body, layer_norm)
        sizes = (jax.eval_shape(lambda: self.encoder(blank)).size + action_size, *hidden)
        layers = (normalized(dense, len(dense.bias), layer_norm) for dense in map(body, keys, sizes, hidden))
        self.layers = (*layers, head(head_key, sizes[-1], outputs))
        self.norms = tuple(map(Norm.of, hidden if norm_after else ()))
        self.activation = activation

    def __call__(self, obs: Obs, action: Array | None = None) -> Float[Array, "*batch outputs"]:
        x = self.encoder(obs.features)
        if action is not None:
            x = jnp.concatenate([x, action], -1)
        return self.beyond_first_layer(self.layers[0](x))

    def beyond_first_layer(self, x: Array) -> Float[Array, "*batch outputs"]:
        for i, layer in enumerate(self.layers[1:]):
            x = getattr(jax.nn, self.activation)(x)
            x = layer(self.norms[i](x) if self.norms else x)
        return x
