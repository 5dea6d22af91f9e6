"""Large or stacked observations in a replay ring. Each frame is stored once, and stacks are made on reading."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Shaped, UInt32

from paceline.envs.observations import Layout, Observations, Raw
from paceline.experience.transition import Transition


class Frames(NamedTuple):
    """A row's successor is the observation of the row that follows it, unless the episode ended there.

    Last observations go to a circular table of their own, `finals`, which the trainer enlarges before it would
    overwrite a slot that a live row needs. If one is overwritten, the rows up to `oldest_iteration` stop being live.
    """

    obs: tuple[Shaped[Array, "row size"], ...]
    final_slot: Int[Array, " row"]
    """Where in `finals` the row's successor is; past its end if the episode goes on.

    It starts as 0, so rows that are yet to be written count as endings, and no stack reaches back into them."""
    finals: tuple[Shaped[Array, "slot size"], ...]
    needed_until: UInt32[Array, " slot"]
    """One past the iteration that wrote each slot."""
    next_slot: Int[Array, ""]
    oldest_iteration: UInt32[Array, ""]

    @classmethod
    def empty(cls, layout: Layout, rows: int, slots: int) -> "Frames":
        return cls(
            obs=tuple(jnp.zeros((rows, math.prod(shape)), dtype) for shape, dtype in layout),
            final_slot=jnp.zeros(rows, jnp.int32),
            finals=tuple(jnp.zeros((slots, math.prod(shape)), dtype) for shape, dtype in layout),
            needed_until=jnp.zeros(slots, jnp.uint32),
            next_slot=jnp.int32(0),
            oldest_iteration=jnp.uint32(0),
        )

    def add(self, new: Transition, start: UInt32[Array, ""], iteration: UInt32[Array, ""]) -> "Frames":
        rows, slots, ended = len(self.final_slot), len(self.needed_until), new.ended.ravel()
        write, envs = jax.lax.dynamic_update_slice_in_dim, new.ended.shape[1]
        slot = jnp.where(ended, (self.next_slot + jnp.cumsum(ended) - 1) % slots, slots)
        overwritten = self.needed_until.at[slot].get(mode="fill", fill_value=0)

        def newest(stacks: Array, store: Array) -> Array:
            return stacks.reshape(len(ended), -1, store.shape[1])[:, -1]

        def with_block(store: Array, obs: Array, next_obs: Array) -> Array:
            store = write(store, newest(obs, store), start, 0)
            return write(store, newest(next_obs, store)[-envs:], (start + len(ended)) % rows, 0)

        def with_finals(store: Array, next_obs: Array) -> Array:
            return store.at[slot].set(newest(next_obs, store), mode="drop")

        return Frames(
            obs=tuple(map(with_block, self.obs, new.obs, new.next_obs)),
            final_slot=write(self.final_slot, slot, start, 0),
            finals=tuple(map(with_finals, self.finals, new.next_obs)),
            needed_until=self.needed_until.at[slot].set(iteration + 1, mode="drop"),
            next_slot=(self.next_slot + ended.sum()) % slots,
            oldest_iteration=jnp.maximum(self.oldest_iteration, overwritten.max()),
        )

    def enlarge_finals(self, slot_count: int) -> "Frames":
        """Return the same rows with `slot_count` slots: the existing ones, oldest first, and then empty ones."""
        old_count, new_slots = len(self.needed_until), jnp.arange(slot_count)
        old_slots = jnp.where(new_slots < old_count, (new_slots + self.next_slot) % old_count, old_count)
        finals, needed_until = jax.tree.map(
            lambda table: table.at[old_slots].get(mode="fill", fill_value=0), (self.finals, self.needed_until)
        )
        return self._replace(
            final_slot=jnp.where(
                self.final_slot < old_count, (self.final_slot - self.next_slot) % old_count, slot_count
            ),
            finals=finals,
            needed_until=needed_until,
            next_slot=jnp.int32(old_count),
        )

    def written(self, rows: np.ndarray, since: int) -> "Frames":
        """`rows` for the tables that have those rows, and the same for the slots, in any seed."""
        slots = np.atleast_2d(np.array(self.needed_until) >= max(since, 1)).any(0)
        return Frames._make(((rows,) * len(self.obs), rows, (slots,) * len(self.finals), slots, None, None))

    def read(
        self, first: UInt32[Array, " batch"], last: UInt32[Array, " batch"], envs: int, space: Observations
    ) -> tuple[Raw, Raw]:
        """The observations of the rows `first`, and the successors of the rows `last`."""
        slot, following = self.final_slot[last], (last + envs) % len(self.final_slot)
        stack, next_stack = self._history(first, space.stack, envs), self._history(last, space.stack, envs)[:, 1:]
        obs, next_obs = [], []
        for store, finals, (shape, _) in zip(self.obs, self.finals, space.layout, strict=True):
            successor = jnp.where((slot < len(finals))[:, None], finals[slot], store[following])
            obs.append(store[stack].reshape(-1, *shape))
            next_obs.append(jnp.concatenate([store[next_stack], successor[:, None]], 1).reshape(-1, *shape))
        return tuple(obs), tuple(next_obs)

    def _history(self, row: UInt32[Array, " batch"], depth: int, envs: int) -> UInt32[Array, "batch depth"]:
        """The rows of each stack, oldest first. An episode's first row stands in for those before it."""
        rows, size = [row], len(self.final_slot)
        for _ in range(depth - 1):
            earlier = (rows[0] + size - envs) % size
            rows.insert(0, jnp.where(self.final_slot[earlier] < len(self.needed_until), rows[0], earlier))
        return jnp.stack(rows, 1)
