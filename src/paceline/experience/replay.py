"""Off-policy experience: a ring of the latest transitions, sampled uniformly.

The ring is written in blocks, one for each iteration of the loop, in [time, env] order, so a row's
successor is `envs` rows on. It keeps no cursor: the iteration says where to write, and being outside the
seed axis, it keeps that write in place when seeds are vmapped.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from paceline.envs.observations import Layout, Raw
from paceline.envs.spaces import Spaces
from paceline.errors import InputError
from paceline.experience.frames import Frames
from paceline.experience.transition import Batch, Transition

_LONGEST_COLLECTION = 32
_LARGEST_INLINE_OBS = 64
_ROWS_PER_FINAL_SLOT = 12
_SMALL_FRAME_TABLE_BYTES = 2**24
"""Up to this size, every row gets a slot for a final observation from the start, which saves compiling again."""
_MOST_ROWS = 2**30
_TERMINATED, _TRUNCATED = 2, 1


class Ring(NamedTuple):
    rows: Float[Array, "row column"]
    """Reward, ending, action and small observations side by side, so that one gather reads a batch."""
    frames: Frames | None
    """Large observations, each stored once and in its own type."""


@dataclasses.dataclass(frozen=True)
class Replay:
    spaces: Spaces
    envs: int
    buffer_size: int
    batch_size: int
    warmup_steps: int
    random_steps: int
    updates_per_step: float
    n_step: int = 1
    final_slots: int | Literal["initial", "legacy"] = "initial"
    """How many final observations `Frames` holds. "legacy" is for a checkpoint that does not record the count:
    a twelfth of the rows, never enlarged, so that its run resumes to the same result."""

    def __post_init__(self) -> None:
        needs = {"batch_size": self.batch_size, "envs × n_step": self.envs * self.n_step}
        for name, rows in needs.items():
            if rows > self.buffer_size:
                raise InputError(f"{name} is {rows}, more than buffer_size={self.buffer_size}. Raise buffer_size.")
        if self.buffer_size > _MOST_ROWS:
            raise InputError(f"buffer_size={self.buffer_size} is past the limit of {_MOST_ROWS:,}. Lower it.")

    @property
    def length(self) -> int:
        """Steps of each env copy in an iteration: as many as pass between two updates."""
        between_updates = int(1 / (self.updates_per_step * self.envs) + 1e-9)
        return max(1, min(between_updates, _LONGEST_COLLECTION, self.buffer_size // self.envs))

    @property
    def updates_per_iteration(self) -> Fraction:
        return (Fraction(self.updates_per_step) * self._block_rows).limit_denominator(2**16)

    @property
    def _block_rows(self) -> int:
        return self.length * self.envs

    @property
    def _live_blocks(self) -> int:
        return math.ceil(self.buffer_size / self._block_rows)

    @property
    def _blocks(self) -> int:
        """Beside the live ones, room for the newest rows' successors and the oldest rows' earlier frames."""
        return self._live_blocks + 1 + math.ceil((self.spaces.obs.stack - 1) / self.length)

    @property
    def _row_count(self) -> int:
        return self._blocks * self._block_rows

    @property
    def has_frames(self) -> bool:
        """Whether observations go to `Frames`, rather than into the rows."""
        return self.spaces.obs.stack > 1 or self._obs_size > _LARGEST_INLINE_OBS

    @property
    def _obs_size(self) -> int:
        return sum(math.prod(shape) for shape, _ in self.spaces.obs.layout)

    @property
    def frame_bytes(self) -> int:
        return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in self.spaces.obs.frame_layout)

    @property
    def final_slot_count(self) -> int:
        rows = self._row_count
        if isinstance(self.final_slots, int):
            return self.final_slots
        if self.final_slots == "legacy":
            return max(rows // _ROWS_PER_FINAL_SLOT, self._block_rows)
        if rows * self.frame_bytes <= _SMALL_FRAME_TABLE_BYTES:
            return rows
        return min(rows // _ROWS_PER_FINAL_SLOT + 2 * self._block_rows, rows)

    def plan_final_slots(self, all_frames: Sequence[Frames], iteration: int, stop: int) -> tuple[int, int]:
        """Return the slot count that all seeds need, and the iteration up to which it suffices whatever the envs do.

        `all_frames` are the seeds' tables before `iteration` is added, and the run ends at the iteration `stop`.
        """
        slots, rows, block = self.final_slot_count, self._row_count, self._block_rows
        if self.final_slots == "legacy" or slots == rows:
            return slots, stop
        first_live = max(iteration + 1 - self._live_blocks, 0)
        used = max(int((np.asarray(frames.needed_until) > first_live).sum(-1).max()) for frames in all_frames)
        # One block is reserved for a resume, which adds the last one again if it has to truncate episodes.
        free = slots - used - block
        # With few free slots, the checks would come so often as to slow training.
        if free < min(block + slots // 16, (stop - iteration) * block):
            projected = used * rows // (max(iteration - first_live, 1) * block)
            slots = min(max(2 * slots, projected * 5 // 4 + 2 * block), rows)
        return slots, stop if slots == rows else min(iteration + (slots - used) // block - 1, stop)

    def count_live_rows(self, ring: Ring, iteration: UInt32[Array, ""]) -> UInt32[Array, ""]:
        """Return how many rows of `ring` can be sampled once `iteration` has been added."""
        oldest = 0 if ring.frames is None else ring.frames.oldest_iteration
        return jnp.minimum(iteration + 1 - oldest, self._live_blocks) * self._block_rows

    def init(self) -> Ring:
        space, rows, columns = self.spaces.obs, self._row_count, 2 + math.prod(self.spaces.action.shape)
        if not self.has_frames:
            return Ring(jnp.zeros((rows, columns + 2 * self._obs_size)), None)
        return Ring(jnp.zeros((rows, columns)), Frames.empty(space.frame_layout, rows, self.final_slot_count))

    def add(self, ring: Ring, new: Transition, iteration: UInt32[Array, ""]) -> Ring:
        start = iteration % self._blocks * self._block_rows
        columns = [new.reward, jnp.where(new.terminated, _TERMINATED, new.truncated * _TRUNCATED), new.action]
        if ring.frames is None:
            columns += [*new.obs, *new.next_obs]
        block = jnp.concatenate([x.reshape(self._block_rows, -1).astype(jnp.float32) for x in columns], 1)
        rows = jax.lax.dynamic_update_slice_in_dim(ring.rows, block, start, 0)
        return Ring(rows, None if ring.frames is None else ring.frames.add(new, start, iteration))

    def written(self, ring: Ring, since: int, until: int) -> Any:
        """For each table of a ring, flags for the rows that may have changed from one iteration to a later one.

        The blocks on either side count too: one holds successors, and the other may have been added again.
        """
        blocks = np.zeros(self._blocks, bool)
        blocks[np.arange(max(since - 1, until - self._blocks, 0), until + 1) % self._blocks] = until > 0
        rows = np.repeat(blocks, self._block_rows)
        return Ring._make((rows, None if ring.frames is None else ring.frames.written(rows, since)))

    def draw(self, key: PRNGKeyArray) -> UInt32[Array, "update batch"]:
        return jax.random.bits(key, (math.ceil(self.updates_per_iteration), self.batch_size), jnp.uint32)

    def sample(
        self, ring: Ring, draw: UInt32[Array, " batch"], iteration: UInt32[Array, ""], with_next_action: bool = False
    ) -> Batch:
        """A batch from the rows that are live once `iteration` has been added."""
        size, live = len(ring.rows), self.count_live_rows(ring, iteration)
        newest = (iteration % self._blocks + 1) * self._block_rows - 1
        age = draw % live
        first = jnp.where(age > newest, newest + size - age, newest - age)

        ahead = jnp.arange(self.n_step, dtype=jnp.uint32)[:, None] * self.envs
        # Without the barrier, the gather works out a row's index again for each of its columns.
        indices = jax.lax.optimization_barrier(((first + ahead) % size).astype(jnp.int32))
        window = ring.rows.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
        steps, last = jnp.ones(len(draw), jnp.uint32), window[0]
        for i in range(1, self.n_step):
            goes_on = (steps == i) & (last[:, 1] == 0) & (i * self.envs <= age)
            steps, last = steps + goes_on, jnp.where(goes_on[:, None], window[i], last)

        space, action = self.spaces.obs, (self.spaces.action.shape, self.spaces.action.dtype)
        if ring.frames is None:
            layout = (action, *space.layout, *space.layout)
            obs = _columns(window[0], layout)[1 : 1 + len(space.layout)]
            next_obs = _columns(last, layout)[1 + len(space.layout) :]
        else:
            obs, next_obs = ring.frames.read(first, (first + (steps - 1) * self.envs) % size, self.envs, space)
        batch = Batch.from_step_rewards(
            window[..., 0],
            obs=obs,
            action=_columns(window[0], (action,))[0],
            next_obs=next_obs,
            terminated=last[:, 1] == _TERMINATED,
            steps=steps,
        )
        if not with_next_action:
            return batch
        (next_action,) = _columns(ring.rows[(first + steps * self.envs) % size], (action,))
        return batch._replace(next_action=next_action, knows_next=(last[:, 1] == 0) & (steps * self.envs <= age))


def _columns(rows: Float[Array, "batch column"], layout: Layout) -> Raw:
    """The arrays that follow the reward and the ending."""
    edges = itertools.pairwise(itertools.accumulate((math.prod(shape) for shape, _ in layout), initial=2))
    each = zip(edges, layout, strict=True)
    return tuple(rows[:, start:stop].reshape(-1, *shape).astype(dtype) for (start, stop), (shape, dtype) in each)
