"""Gives a dataset to the programs: whole and once for all seeds or, if it is too large, the batches that come next."""

import functools
import math
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from paceline.experience.mixture import Data, Drawn, Mixture
from paceline.experience.transition import Batch
from paceline.maths.statistics import Moments
from paceline.settings.data import Dataset
from paceline.training.agent import ObsMoments, add_to_moments, first_moments
from paceline.training.budget import Budget
from paceline.training.placement import Lanes, Placement, size_in_bytes

_BLOCK_BYTES = 2**25
_LONGEST_BLOCK = 256
_RETURN_RANGE = 1_000


class Feed:
    def __init__(self, dataset: Dataset, store: Mixture, budget: Budget, placement: Placement, stream: Any) -> None:
        self.dataset, self._store, self._budget, self._placement = dataset, store, budget, placement
        size = size_in_bytes(dataset.training)
        self.streams: bool = 2 * size > placement.free_bytes() if stream == "auto" else stream
        self.device_bytes = 0 if self.streams else size
        batch = jax.eval_shape(store.from_data, store.blank_data(), np.uint32(0), np.uint32(0))
        fitting = _BLOCK_BYTES // (size_in_bytes(batch) * math.prod(placement.seed_shape))
        self._per_iteration = math.ceil(store.updates_per_iteration)
        self._length = max(min(fitting, _LONGEST_BLOCK), self._per_iteration)

        def shaped(*axes: int) -> Batch:
            return jax.tree.map(
                lambda x: jax.ShapeDtypeStruct((*placement.seed_shape, *axes, *x.shape), x.dtype), batch
            )

        self.batch_shapes = shaped()
        whole = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), dataset.training)
        self.shapes: Data = Drawn._make((np.uint32(0), shaped(self._length))) if self.streams else whole
        self.axes = Drawn._make((None, 0)) if self.streams else None
        self._draw = jax.jit(jax.vmap(jax.vmap(store.data_draw, (None, 0)), (0, None)))
        self._blocks: dict[tuple[Lanes, int], Future[Drawn]] = {}
        self._pool = ThreadPoolExecutor(placement.threads)

    def __enter__(self) -> None:
        if not self.streams:
            self._tables = jax.device_put(self.dataset.training, self._placement.sharding(None))
            if self._placement.device.platform == "cpu":  # These are views, so the first copy is let go.
                self.dataset.training = jax.tree.map(np.asarray, self._tables)

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def spans(self, lanes: Lanes, start: int, stop: int) -> Iterator[tuple[int, int, Data]]:
        """Stretches of iterations, all in one phase, each with its data."""
        if not self.streams:
            yield start, stop, self._tables
            return
        while start < stop:
            first, end = self._edges(start)
            for edge in (first, end):
                if (lanes, edge) not in self._blocks:
                    update = self._budget.updates(edge)
                    draws = self._draws(lanes, update + np.arange(self._length))
                    self._blocks[lanes, edge] = self._pool.submit(self._block, update, draws)
            yield start, min(end, stop), self._blocks[lanes, first].result()
            if (start := min(end, stop)) == end:
                del self._blocks[lanes, first]

    def validation_batch(self, lanes: Lanes, update: int) -> Batch:
        return jax.tree.map(
            lambda x: x.squeeze(len(self._placement.seed_shape)),
            self._read(self.dataset.validation, self._draws(lanes, np.array([update]))),
        )

    @functools.cached_property
    def obs_moments(self) -> ObsMoments:
        """Of all the data, with 10⁻³ added to each deviation as in TD3+BC."""
        spaces, tables = self._store.spaces, self.dataset.training
        add, moments = jax.jit(functools.partial(add_to_moments, spaces)), first_moments(spaces)
        pieces = -(-len(tables.picks) * size_in_bytes(spaces.blank()) // _BLOCK_BYTES)
        for draw in np.array_split(np.arange(len(tables.picks)), pieces):
            moments = add(moments, tables.read(draw, spaces.obs.stack).obs)
        return jax.tree.map(
            lambda seen: seen._replace(variance=(seen.variance**0.5 + 1e-3) ** 2),
            moments,
            is_leaf=lambda node: isinstance(node, Moments),
        )

    @functools.cached_property
    def return_moments(self) -> Moments:
        """Such that the best and the worst episode are 1,000 apart, as IQL has it."""
        scale = self.dataset.return_range / _RETURN_RANGE or 1
        return Moments.start(())._replace(variance=jnp.float32(scale**2))

    def _edges(self, iteration: int) -> tuple[int, int]:
        size = self._length if iteration < 0 else self._length // self._per_iteration
        return max(iteration // size * size, -self._budget.offline), (iteration // size + 1) * size

    def _draws(self, lanes: Lanes, updates: np.ndarray) -> np.ndarray:
        return np.asarray(self._draw(np.array([lane.seed for lane in lanes], np.uint32), updates.astype(np.uint32)))

    def _block(self, update: int, draws: np.ndarray) -> Drawn:
        block = Drawn._make((np.uint32(update), self._read(self.dataset.training, draws)))
        return jax.device_put(block, self._placement.sharding(self.axes))

    def _read(self, tables: Any, draws: np.ndarray) -> Batch:
        """Batches, along the axes of seeds and updates."""
        axes, batch = (*self._placement.seed_shape, *draws.shape[1:]), self._store.read(tables, draws.ravel())
        return jax.tree.map(lambda x: x.reshape(*axes, *x.shape[1:]), batch)
