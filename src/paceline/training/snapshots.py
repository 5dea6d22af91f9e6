"""A run's state, taken to the host and put back. Every array leads with an axis of all lanes, however they are placed.

A replay ring may be most of the machine's memory, so its tables go a segment at a time.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from paceline.experience.replay import Replay
from paceline.training.driver import Arrays, Driver, Group, Program
from paceline.training.loop import SEED_AXES, RunState
from paceline.training.naming import by_name, filled, numbers
from paceline.training.placement import size_in_bytes

_SEGMENT_BYTES = 2**22


class Segment(NamedTuple):
    table: str
    start: int
    stop: int


def take(driver: Driver, groups: Sequence[Group]) -> Arrays:
    """All but the clock and the ring's tables."""
    vmapped = driver.placement.vmapped

    def stacked(*leaves: Any) -> np.ndarray:
        return np.array(numbers(leaves[0])) if vmapped else np.stack([numbers(leaf) for leaf in leaves])

    states = (_without_tables(group.state, len(driver.placement.seed_shape)) for group in groups)
    return by_name(jax.tree.map(stacked, *states))


def take_envs(driver: Driver, groups: Sequence[Group]) -> Arrays:
    """What the driver keeps outside the state."""
    return joined([driver.save_envs(group) for group in groups], [len(group.lanes) for group in groups])


def joined(each: Sequence[Arrays], lanes: Sequence[int]) -> Arrays:
    """Those of several sets of lanes, along their first axis. Where they differ in size, zeros fill up."""
    result, edges = {}, np.cumsum([0, *lanes])
    for name in {name for arrays in each for name in arrays}:
        example = max((arrays[name] for arrays in each if name in arrays), key=lambda array: array[0].size)
        result[name] = np.zeros((edges[-1], *example.shape[1:]), example.dtype)
        for start, arrays in zip(edges, each, strict=False):
            if name in arrays and arrays[name].size:
                result[name][start:][tuple(map(slice, arrays[name].shape))] = arrays[name]
    return result


def shapes(driver: Driver) -> dict[str, tuple[int, ...]]:
    """Of what `take` gives, for one seed."""
    depth = len(driver.placement.seed_shape)
    named = jax.eval_shape(by_name, _without_tables(driver.state_shapes, depth))
    return {name: leaf.shape[depth:] for name, leaf in named.items()}


def put(driver: Driver, groups: Sequence[Group], arrays: Mapping[str, np.ndarray]) -> None:
    """Replace the named parts of every seed's state."""
    # Empty arrays have nothing to put, and XLA crashes on a sharded one.
    shares = [{name: _share(driver, i, x) for name, x in arrays.items() if x.size} for i in range(len(groups))]
    arguments = (driver.state_shapes, shares[0])
    fill = driver.compile_one(Program(lambda _, *given: filled(*given), arguments, (SEED_AXES, 0), SEED_AXES, True))
    for group, share in zip(groups, shares, strict=True):
        group.state = fill(group.knobs, group.state, share)


def written_segments(driver: Driver, groups: Sequence[Group], run: int, since: int, until: int) -> Iterator[Segment]:
    """Those of a run that may have changed between two iterations."""
    replay = driver.loop.experience
    if not isinstance(replay, Replay) or driver.state_shapes.ring is None:
        return
    tables, flags, lanes = by_name(driver.state_shapes.ring), {}, driver.placement.rows(run)
    for ring in (group.state.ring for group in _holding(driver, groups, run) if group.state.ring is not None):
        for name, rows in by_name(replay.written(ring, max(since, 0), max(until, 0))).items():
            flags[name] = rows | flags.get(name, False)
    for name, rows in flags.items():
        size = (lanes.stop - lanes.start) * size_in_bytes(tables[name]) // math.prod(driver.placement.seed_shape)
        length = max(_SEGMENT_BYTES * len(rows) // size, 1)
        starts = np.arange(0, len(rows), length)
        for start in starts[np.logical_or.reduceat(rows, starts)].tolist():
            yield Segment(name, start, min(start + length, len(rows)))


def take_segment(driver: Driver, groups: Sequence[Group], run: int, segment: Segment) -> np.ndarray:
    placement, rows = driver.placement, slice(segment.start, segment.stop)
    tables = [by_name(group.state.ring)[segment.table] for group in _holding(driver, groups, run)]
    if placement.device.platform == "cpu":  # NumPy then sees the buffer itself, and slicing it compiles nothing.
        tables = [np.asarray(table) for table in tables]
    if placement.vmapped:
        return np.array(tables[0][placement.rows(run), rows])
    return np.stack([table[rows] for table in tables])


def put_segments(driver: Driver, groups: Sequence[Group], runs: Sequence[Iterable[tuple[Segment, np.ndarray]]]) -> None:
    placement = driver.placement

    write = jax.jit(jax.lax.dynamic_update_slice, donate_argnums=0, out_shardings=placement.sharding(0))
    for run, segments in enumerate(runs):
        lane = (placement.rows(run).start,) * placement.vmapped
        for (name, start, _), rows in segments:
            for i, group in enumerate(_holding(driver, groups, run)):
                table = by_name(group.state.ring)[name]
                corner = (*lane, start, *[0] * table.ndim)[: table.ndim]
                table = jax.block_until_ready(write(table, _share(driver, i, rows), corner))
                group.state = group.state._replace(ring=filled(group.state.ring, {name: table}))


def _holding(driver: Driver, groups: Sequence[Group], run: int) -> Sequence[Group]:
    return groups if driver.placement.vmapped else groups[driver.placement.rows(run)]


def _without_tables(state: RunState, seed_axes: int) -> RunState:
    ring = jax.tree.map(lambda leaf: leaf if leaf.ndim == seed_axes else None, state.ring)
    unsaved = dict.fromkeys(("iteration", "updates", "non_finite_code"))
    return RunState._make((state._asdict() | unsaved | {"ring": ring}).values())


def _share(driver: Driver, group: int, array: np.ndarray) -> np.ndarray:
    return array if driver.placement.vmapped else array[group, ...]
