"""The `memory` setting, for on-policy algorithms. Their maths does not change: the networks just take sequences."""

import operator
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray
from pydantic import PlainSerializer, PlainValidator

from paceline import plugins
from paceline.algorithms.base import OnPolicy
from paceline.envs.spaces import Spaces
from paceline.errors import InputError, did_you_mean, listing, one_line
from paceline.experience.rollout import Rollout
from paceline.networks.layers import Initializer, normalized
from paceline.networks.memory import CORES
from paceline.networks.memory.base import Memory
from paceline.networks.memory.recurrent import Recurrent
from paceline.networks.mlp import MLP

NO_MEMORY = "none"


class ChosenMemory(NamedTuple):
    plugin: plugins.Plugin
    settings: Memory


def find_memory(reference: str | Any) -> plugins.Plugin:
    if isinstance(reference, str) and ":" not in reference and not plugins.is_file_reference(reference):
        if reference not in CORES:
            choices = f"Give {listing([NO_MEMORY, *CORES, 'FILE.py:Name'], 'or')}."
            raise InputError(f"There is no memory {reference}. {did_you_mean(reference, [NO_MEMORY, *CORES], choices)}")
        return plugins.Plugin(plugins.load(CORES[reference]).value, reference, "")
    plugin = plugins.load(reference)
    if not (isinstance(plugin.value, type) and issubclass(plugin.value, Memory)) or plugin.value.__abstractmethods__:
        raise InputError(f"memory={reference} cannot be used. Give a name such as gru, or a subclass of Memory.")
    return plugin


def _chosen(given: Any) -> ChosenMemory | None:
    if isinstance(given, ChosenMemory):
        return given
    sizes = dict(given) if isinstance(given, Mapping) else {"name": given}
    if (name := sizes.pop("name", None)) in (None, NO_MEMORY):
        return None
    # Validation imports nothing, since stored settings pass through it.
    if isinstance(name, str) and name not in CORES:
        raise ValueError(f"should be {listing([NO_MEMORY, *CORES, 'a subclass of Memory'], 'or')}")
    plugin = name if isinstance(name, plugins.Plugin) else find_memory(name)
    return ChosenMemory(plugin, plugin.value(**sizes))


def try_out(memory: ChosenMemory) -> None:
    """Refuse a core of the user's that does not keep to the shapes, or whose carry does not start at zero."""
    x = jnp.zeros((3, 2, memory.settings.width))
    try:
        core = memory.settings.build(jax.random.key(0))
        blank = jax.tree.map(lambda leaf: jnp.stack([leaf] * 2), core.blank())
        result = jax.eval_shape(lambda: core(blank, x, jnp.zeros((3, 2), bool)))
    except Exception as error:
        raise InputError(
            f"Trying out memory={memory.plugin.name} failed{plugins.failing_line(error)}: {one_line(error)}."
        ) from error
    shapes = (jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), each) for each in (result, (blank, x)))
    if operator.ne(*shapes) or any(leaf.any() for leaf in jax.tree.leaves(blank)):
        raise InputError(
            f"memory={memory.plugin.name} cannot be used. Its blank() must be zeros, and a call must give (carry, "
            "outputs), in the shapes and types of the carry and the x that it was given."
        )


def _described(memory: ChosenMemory | None) -> Any:
    return NO_MEMORY if memory is None else {"name": memory.plugin.name, **memory.settings.model_dump(mode="json")}


class Remembering(OnPolicy):
    memory: Annotated[ChosenMemory | None, PlainValidator(_chosen), PlainSerializer(_described)] = None
    """none, gru, lstm, gtrxl, agalite or FILE.py:Name; its sizes are memory.KEY. `hidden` then follows the core."""

    def experience(self, spaces: Spaces, envs: int) -> Rollout:
        return Rollout(envs, self.rollout_length, self.epochs, self.minibatches, in_sequences=self.memory is not None)

    def mlp(self, key: PRNGKeyArray, spaces: Spaces, outputs: int, **options: Any) -> MLP:
        if self.memory is None:
            return super().mlp(key, spaces, outputs, **options)
        blank = jnp.zeros(self.memory.settings.width)
        return MLP(key, blank, outputs, hidden=self.hidden, activation=self.activation, encoder="flatten", **options)

    def behind_memory(
        self, key: PRNGKeyArray, spaces: Spaces, heads: Any, body: Initializer, layer_norm: bool = False
    ) -> Any:
        """`heads` is made of `self.mlp`s, and is called on an `Obs`. Without memory it is the whole network."""
        if self.memory is None:
            return heads

        def dense(key: PRNGKeyArray, inputs: int, outputs: int) -> Any:
            return normalized(body(key, inputs, outputs), outputs, layer_norm)

        (first, second), width = jax.random.split(jax.random.fold_in(key, 1)), self.memory.settings.width
        options: dict[str, Any] = {"encoder": self.encoder, "layer_norm": layer_norm, "body": body, "head": dense}
        embedding = MLP(first, spaces.blank_features(), width, hidden=(), activation="relu", **options)
        return Recurrent(embedding, self.memory.settings.build(second), heads)
