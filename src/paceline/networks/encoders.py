"""Encoders turn an observation's features into one vector."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from paceline import plugins
from paceline.errors import InputError, one_line
from paceline.networks.inputs import Features
from paceline.networks.layers import Initializer
from paceline.networks.vision import VISION, Nature

NAMES = ("auto", "flatten", *VISION)


class Encoder(eqx.Module):
    """Each image goes through a network of its own, and the results are set beside the vectors."""

    networks: tuple[Any, ...]
    axes: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, key: PRNGKeyArray, blank: Features, name: str, body: Initializer, layer_norm: bool) -> None:
        shapes = [leaf.shape for leaf in jax.tree.leaves(blank)]
        if name in VISION and all(len(shape) == 1 for shape in shapes):
            raise InputError(f"encoder={name} is for images, and this env's observations hold none. Use encoder=auto.")

        def network(key: PRNGKeyArray, shape: tuple[int, ...]) -> Any:
            if len(shape) == 1 or name == "flatten":
                return None
            by_size = "nature" if min(shape[:2]) >= Nature.smallest_side else "minatar"
            return VISION[by_size if name == "auto" else name](key, shape, body, layer_norm)

        self.networks = tuple(map(network, jax.random.split(key, len(shapes)), shapes))
        self.axes = tuple(map(len, shapes))

    def __call__(self, features: Features) -> Float[Array, "*batch size"]:
        def encode(x: Array, axes: int, network: Any) -> Array:
            batch, shape = x.shape[:-axes], x.shape[-axes:]
            return (x if network is None else network(x.reshape(-1, *shape))).reshape(*batch, -1)

        return jnp.concatenate([*map(encode, jax.tree.leaves(features), self.axes, self.networks)], -1)


class OwnEncoder(eqx.Module):
    """A user's `Name(key, shape)`: an Equinox module that encodes one observation."""

    weights: Any
    rebuild: Callable[[Any], Any] = eqx.field(static=True)
    axes: int = eqx.field(static=True)

    def __init__(self, key: PRNGKeyArray, blank: Features, plugin: plugins.Plugin) -> None:
        try:
            module = plugin.value(key, jax.tree.map(lambda leaf: leaf.shape, blank))
            jax.eval_shape(lambda: module(blank).ravel())
        except Exception as error:
            raise InputError(
                f"Trying out encoder={plugin.name} failed{plugins.failing_line(error)}: {one_line(error)}. It should "
                "be an equinox.Module that is made from (key, shape) and called on one observation."
            ) from error
        if not isinstance(module, eqx.Module):
            raise InputError(f"encoder={plugin.name} would not be trained. Make it a subclass of equinox.Module.")
        self.weights, rest = eqx.partition(module, lambda x: isinstance(x, jax.Array) and eqx.is_inexact_array(x))
        self.rebuild = lambda weights: eqx.combine(weights, rest)
        self.axes = jax.tree.leaves(blank)[0].ndim

    def __call__(self, features: Features) -> Float[Array, "*batch size"]:
        module, batch = self.rebuild(self.weights), jax.tree.leaves(features)[0].shape[: -self.axes]
        rows = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(batch) :]), features)
        return jax.vmap(lambda row: module(row))(rows).reshape(*batch, -1)


def build(
    key: PRNGKeyArray, blank: Features, choice: str | plugins.Plugin, body: Initializer, layer_norm: bool
) -> Encoder | OwnEncoder:
    return (
        OwnEncoder(key, blank, choice)
        if isinstance(choice, plugins.Plugin)
        else Encoder(key, blank, choice, body, layer_norm)
    )
