"""What GTrXL and AGaLiTe share: gated blocks around an attention. Parisotto et al. (2020).

e = Gate(x, ReLU(Attention(x))),   y = Gate(e, ReLU(MLP(LN(e))))
"""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from paceline.fields import SmallCount, Width
from paceline.networks.layers import Dense, Initializer, Norm, product
from paceline.networks.memory.base import Core, Memory, Sequences, Starts

Ages = Int[Array, "time env"]
"""How many steps of its episode came before each."""


def wrapped(count: Array, period: int) -> Array:
    """`count % period`, for counts from 0 up. jax2onnx cannot write the remainder of integers."""
    return count - jax.lax.div(count, jnp.int32(period)) * period


class Attention(eqx.Module):
    @abc.abstractmethod
    def blank(self) -> Any: ...

    @abc.abstractmethod
    def __call__(self, state: Any, x: Sequences, age: Ages, shared: Any) -> tuple[Any, Sequences]:
        """It normalises x itself. `shared` are the weights that all layers have in common."""


class Gate(eqx.Module):
    """ρ = σ(W_ρy + U_ρx),   z = σ(W_z y + U_z x − b),   (1 − z)x + z tanh(W_g y + U_g(ρx)). It starts out near x."""

    from_new: Array
    from_old: Array
    from_reset: Array
    threshold: Array

    def __init__(self, key: PRNGKeyArray, width: int, body: Initializer) -> None:
        weights = jax.vmap(lambda key: body(key, width, width).weight)(jax.random.split(key, 6))
        self.from_new, self.from_old = (jnp.concatenate(each, -1) for each in (weights[:3], weights[3:5]))
        self.from_reset, self.threshold = weights[5], jnp.full(width, 2.0)

    def __call__(self, old: Array, new: Array) -> Array:
        new_reset, new_admit, new_value = jnp.split(product(new, self.from_new), 3, -1)
        old_reset, old_admit = jnp.split(product(old, self.from_old), 2, -1)
        reset, admit = jax.nn.sigmoid(new_reset + old_reset), jax.nn.sigmoid(new_admit + old_admit - self.threshold)
        return old + admit * (jnp.tanh(new_value + product(reset * old, self.from_reset)) - old)


class Block(NamedTuple):
    attention: Attention
    first_gate: Gate
    norm: Norm
    expand: Dense
    contract: Dense
    second_gate: Gate


class Carry(NamedTuple):
    age: Int[Array, " *env"]
    states: tuple[Any, ...]


class Blocks(Core):
    entry: Dense
    blocks: tuple[Block, ...]
    shared: Any

    def blank(self) -> Carry:
        return Carry(jnp.int32(0), tuple(block.attention.blank() for block in self.blocks))

    def __call__(self, carry: Carry, x: Sequences, start: Starts) -> tuple[Carry, Sequences]:
        time = jnp.arange(x.shape[0])[:, None]
        began = jnp.where(start, time, -carry.age)
        age = time - (began if x.shape[0] == 1 else jax.lax.cummax(began))
        x, states = jax.nn.relu(self.entry(x)), []
        for block, state in zip(self.blocks, carry.states, strict=True):
            state, attended = block.attention(state, x, age, self.shared)
            x = block.first_gate(x, jax.nn.relu(attended))
            x = block.second_gate(x, jax.nn.relu(block.contract(jax.nn.relu(block.expand(block.norm(x))))))
            states.append(state)
        return Carry(age[-1] + 1, tuple(states)), x


class Transformer(Memory):
    layers: SmallCount = 4
    """Blocks in the core."""
    heads: Width = 4
    """Attention heads in each block."""
    head_size: Width = 64
    """Size of each head."""
    mlp_width: Width = 128
    """Width of the hidden layer in each block."""

    @abc.abstractmethod
    def attention(self, key: PRNGKeyArray) -> Attention: ...

    def blocks(self, key: PRNGKeyArray, body: Initializer, shared: Any = None) -> Blocks:
        def block(key: PRNGKeyArray) -> Block:
            attention, first, expand, contract, second = jax.random.split(key, 5)
            mlp = body(expand, self.width, self.mlp_width), body(contract, self.mlp_width, self.width)
            gates = Gate(first, self.width, body), Gate(second, self.width, body)
            return Block(self.attention(attention), gates[0], Norm.of(self.width), *mlp, gates[1])

        entry_key, key = jax.random.split(key)
        stacked = jax.vmap(block)(jax.random.split(key, self.layers))
        blocks = tuple(jax.tree.map(lambda leaf, i=i: leaf[i], stacked) for i in range(self.layers))
        return Blocks(body(entry_key, self.width, self.width), blocks, shared)
