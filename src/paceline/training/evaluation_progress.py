"""Progress messages for an evaluation that takes long."""

from collections.abc import Callable, Sequence
from time import perf_counter

_FIRST_MESSAGE_SECONDS, _MESSAGE_INTERVAL_SECONDS = 3.0, 10.0


class EvaluationProgress:
    def __init__(self, say: Callable[[str], None], episode_count: int) -> None:
        """Start timing an evaluation of `episode_count` episodes for each seed, whose messages go to `say`."""
        self._say, self._episode_count = say, episode_count
        self._next_message_time = perf_counter() + _FIRST_MESSAGE_SECONDS

    def report(self, seeds: Sequence[int], finished_count: int, episode_steps: int) -> None:
        """Say, if a message is due, that `seeds` have finished `finished_count` episodes and are `episode_steps` in."""
        if (now := perf_counter()) < self._next_message_time:
            return
        self._next_message_time = now + _MESSAGE_INTERVAL_SECONDS
        subject = f"seed {seeds[0]}" if len(seeds) == 1 else f"{len(seeds):,} seeds"
        self._say(
            f"Evaluating {subject}: {finished_count:,} of {len(seeds) * self._episode_count:,} episodes have "
            f"finished, and the running ones are at step {episode_steps:,}."
        )
