"""A dataset, and beside it a replay ring for whatever is played afterwards."""

import dataclasses
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt32

from paceline.errors import InputError
from paceline.experience.dataset import Tables
from paceline.experience.replay import Replay, Ring
from paceline.experience.transition import Batch
from paceline.maths.random import Purpose, stream


class Drawn(NamedTuple):
    """In place of a dataset that stays on the host: the batches of the updates from `first` on."""

    first: UInt32[Array, ""]
    batches: Batch


Data = Tables | Drawn


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mixture(Replay):
    mixing: Literal["by size", "halves", "both"]
    """As if the ring held the dataset too; half a batch from each; or a whole batch from each, the dataset's first."""
    with_starts: bool = False
    data_rows: int = 0
    plays: bool = True
    """If not, there is no ring."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mixing == "halves" and self.batch_size % 2:
            raise InputError(f"balanced_sampling halves each batch, so batch_size={self.batch_size} must be even.")

    def init(self) -> Any:
        return super().init() if self.plays else None

    def data_draw(self, seed: Any, update: Any) -> UInt32[Array, " batch"]:
        return jax.random.bits(stream(seed, Purpose.DATA, update), (self.batch_size,), jnp.uint32)

    def read(self, tables: Tables, draw: Any) -> Batch:
        return tables.read(draw, self.spaces.obs.stack, self.n_step, self.with_starts)

    def from_data(self, data: Data, seed: Array, update: Array) -> Batch:
        if isinstance(data, Drawn):
            # A gather, as from the tables: XLA would fuse a slice into the update, which then rounds differently.
            rows = (update - data.first) * self.batch_size + jnp.arange(self.batch_size, dtype=jnp.uint32)
            batch = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[rows], data.batches)
        else:
            batch = self.read(data, self.data_draw(seed, update))
        # What follows is then compiled alike, and rounds alike, wherever the dataset is.
        return jax.tree.map(jax.lax.optimization_barrier, batch)

    def blank_data(self) -> Tables:
        frames = tuple(jnp.zeros((1, *shape), dtype) for shape, dtype in self.spaces.obs.frame_layout)
        actions, flag = jnp.zeros((1, *self.spaces.action.shape), self.spaces.action.dtype), jnp.zeros(1, bool)
        flags = dict.fromkeys(("terminated", "last", "acted"), flag)
        indices = dict.fromkeys(("first", "left", "picks", "starts"), jnp.zeros(1, jnp.int32))
        return Tables(frames, actions, rewards=jnp.zeros(1), **flags, **indices)

    def mixed(self, old: Batch, ring: Ring, draw: UInt32[Array, " batch"], iteration: Array) -> Batch:
        # A legacy run counted the rows that had lost their final observation too, and must resume as it began.
        live = self.count_live_rows(ring._replace(frames=None) if self.final_slots == "legacy" else ring, iteration)
        is_old = draw / 2.0**32 < self.data_rows / (jnp.float32(live) + self.data_rows)
        is_old = is_old if self.mixing == "by size" else jnp.arange(self.batch_size) < self.batch_size // 2

        def join(a: Array, b: Array) -> Array:
            if self.mixing == "both":
                return jnp.concatenate([a, b])
            return jnp.where(is_old.reshape(-1, *[1] * (a.ndim - 1)), a, b)

        new = self.sample(ring, draw, iteration, with_next_action=True)
        return jax.tree.map(join, old._replace(first_obs=None), new)._replace(first_obs=old.first_obs)
