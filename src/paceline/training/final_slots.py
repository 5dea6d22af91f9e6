"""Sizes a replay buffer's table of final observations, so that `buffer_size` rows are live for any episode length.

A program's shapes are fixed, so the table is enlarged between calls and the programs are compiled again. Sampling does
not depend on the table's size, so neither does a run's result.
"""

import dataclasses
from collections.abc import Sequence

from paceline.errors import InputError
from paceline.experience.replay import Replay
from paceline.training.driver import Driver, Group, Program


class FinalSlots:
    def __init__(self, driver: Driver) -> None:
        self._driver, self._sufficient_until = driver, 0
        self._restored_counts: set[int | None] = set()

    def get_count(self) -> int | None:
        """Return the slot count for a checkpoint to record, or None if it is to record none."""
        replay = self._driver.loop.experience
        return replay.final_slot_count if isinstance(replay, Replay) and replay.final_slots != "legacy" else None

    def restore_count(self, slot_count: int | None) -> None:
        """Adopt the `slot_count` that a checkpoint records. This must precede compiling."""
        replay = self._driver.loop.experience
        if not isinstance(replay, Replay) or not replay.has_frames:
            return
        self._restored_counts.add(slot_count)
        if len(self._restored_counts) > 1:
            raise InputError("The replay buffers of these runs differ in size. Resume each run separately.")
        if slot_count != self.get_count():
            self._driver.set_experience(dataclasses.replace(replay, final_slots=slot_count or "legacy"))

    def reserve(self, groups: Sequence[Group], iteration: int) -> int:
        """Enlarge the tables of `groups` if needed at `iteration`. Return the iteration of the next check."""
        replay, stop = self._driver.loop.experience, self._driver.budget.iterations
        all_frames = [group.state.ring.frames for group in groups if group.state.ring and group.state.ring.frames]
        if not isinstance(replay, Replay) or not all_frames:
            return stop
        if iteration >= self._sufficient_until:
            slot_count, self._sufficient_until = replay.plan_final_slots(all_frames, iteration, stop)
            if slot_count != replay.final_slot_count:
                self._enlarge(groups, dataclasses.replace(replay, final_slots=slot_count))
        return self._sufficient_until

    def _enlarge(self, groups: Sequence[Group], replay: Replay) -> None:
        driver, placement, slot_count = self._driver, self._driver.placement, replay.final_slot_count
        placement.check_fits(
            len(placement.lanes) * slot_count * replay.frame_bytes // len(placement.devices),
            f"That is for the final observations of the short episodes in its replay buffer, on top of what it uses. "
            f"Resume it with more memory, or train with less than buffer_size={replay.buffer_size}.",
        )
        enlarge = None
        for group in groups:
            ring = group.state.ring
            assert ring is not None and ring.frames is not None
            # The rows' own frames stay out of the program, so that they are not copied.
            frames = ring.frames._replace(obs=())
            enlarge = enlarge or driver.compile_one(
                Program(lambda _, old: old.enlarge_finals(slot_count), (frames,), (0,))
            )
            frames = enlarge(group.knobs, frames)._replace(obs=ring.frames.obs)
            group.state = group.state._replace(ring=ring._replace(frames=frames))
        driver.set_experience(replay)
        driver.compile_programs()
