"""The message for a seed that met NaN or infinity."""

from collections.abc import Mapping
from typing import Any

_HINTS = {
    "observation": "Fix the env, or list those elements in hide.",
    "reward": "Fix the env.",
    "learner": "The env's values were finite until then. Lower the learning rate, or set max_grad_norm.",
}


def describe_non_finite(cause: Mapping[str, Any]) -> str:
    """Return sentences that say what was first non-finite and when, for a `cause` as summary.json records it.

    >>> describe_non_finite({"source": "reward", "step": 1200, "phase": "training"})
    'The reward was NaN or infinite at step 1,200. Fix the env.'
    """
    when = "" if cause["step"] is None else f" at step {cause['step']:,}"
    if cause["phase"] == "evaluation":
        when = f" at step {cause['episode_step']:,} of episode {cause['episode']} of the evaluation{when}"
    return f"The {cause['source']} was NaN or infinite{when}. {_HINTS[cause['source']]}"
