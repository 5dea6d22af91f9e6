"""Times a call that compiles and trains at once, as Ajax's does."""

import time
from collections.abc import Callable
from typing import Any

import jax


def after_compiling(train: Callable[[], Any]) -> tuple[Any, float]:
    """Its result, and the seconds since the end of its longest compilation, or its start if nothing is compiled."""
    ended_by_length: dict[float, float] = {0.0: time.perf_counter()}

    def note(event: str, seconds: float, **_: object) -> None:
        if "backend_compile" in event:
            ended_by_length[seconds] = time.perf_counter()

    jax.monitoring.register_event_duration_secs_listener(note)
    result = jax.block_until_ready(train())
    return result, time.perf_counter() - ended_by_length[max(ended_by_length)]
