"""The returns that count as 0 and 100 in the normalised scores of D4RL's tasks, and of Minari's editions of them."""

from typing import Literal, NamedTuple

Benchmark = Literal["d4rl", "minari"]


class _Reference(NamedTuple):
    task: str
    benchmark: Benchmark
    horizon: int | None
    """The time limit that the returns were measured with; None if they are the task's bounds, which hold for any."""
    low: float
    high: float


_REFERENCES = (
    _Reference("halfcheetah", "d4rl", 1_000, -280.178953, 12135.0),
    _Reference("hopper", "d4rl", 1_000, -20.272305, 3234.3),
    _Reference("walker2d", "d4rl", 1_000, 1.629008, 4592.3),
    _Reference("ant", "d4rl", 1_000, -325.6, 3879.7),
    _Reference("antmaze", "d4rl", None, 0.0, 1.0),
    _Reference("kitchen", "d4rl", None, 0.0, 4.0),
    _Reference("pen", "d4rl", 100, 96.262799, 3076.833102),
    _Reference("door", "d4rl", 200, -56.512833, 2880.569309),
    _Reference("hammer", "d4rl", 200, -274.856578, 12794.134825),
    _Reference("relocate", "d4rl", 200, -6.425911, 4233.877798),
    # Those behind GFP's published scores. Some of Minari's own are missing or wrong.
    _Reference("pen", "minari", 200, 137.929551, 8820.508460),
    _Reference("door", "minari", 200, -45.807060, 2940.578369),
    _Reference("hammer", "minari", 200, -267.074463, 12635.712891),
    _Reference("relocate", "minari", 200, 9.189093, 4287.704590),
)
TASKS = tuple(dict.fromkeys(reference.task for reference in _REFERENCES))


def get_reference_returns(task: str, time_limit: int | None, benchmark: Benchmark) -> tuple[float, float] | None:
    """Return the low and high returns of `task` for episodes of `time_limit` steps, or None if none were measured.

    Those of `benchmark` take precedence, and apply if `time_limit` is unknown.

    >>> get_reference_returns("pen", 200, "d4rl"), get_reference_returns("pen", 50, "d4rl")
    ((137.929551, 8820.50846), None)
    """
    for reference in sorted(_REFERENCES, key=lambda reference: reference.benchmark != benchmark):
        if reference.task == task and (time_limit is None or reference.horizon in (None, time_limit)):
            return reference.low, reference.high
    return None
