"""A bank is some copies of a host env behind one interface, wherever they run."""

import hashlib
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from paceline.envs.observations import Raw
from paceline.errors import InputError

SEED_BITS = 31
"""Reset seeds have this many bits unless a run says otherwise, so that they fit in int32."""
Endings = dict[int, dict[str, float]]
"""The numbers in the `info` of each copy whose episode ended, by its row."""


class Origin(NamedTuple):
    """What decides how an episode starts: its copy's seed, and how many episodes that copy had before."""

    seed: int
    episode: int = 0

    @property
    def episode_seed(self) -> int:
        digest = hashlib.blake2b(b"%d %d" % self, digest_size=4).digest()
        return int.from_bytes(digest) if self.episode else self.seed


class HostOutcome(NamedTuple):
    """A row for each copy that was stepped. No array is written to again, as JAX may be reading it."""

    next_obs: Raw
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    endings: Endings
    life_lost: np.ndarray | None = None
    """Whether the step cost a life and the game goes on; None unless the env has lives."""


class Bank(Protocol):
    """It never resets a copy unasked. `rows` says which copies are meant, in rising order."""

    def reset(self, rows: Sequence[int], origins: Sequence[Origin]) -> Raw: ...

    def step(self, rows: Sequence[int], actions: Any) -> HostOutcome: ...

    def render(self) -> np.ndarray:
        """The first copy as it is now. Only a bank that is made for filming can do this."""

    def close(self) -> None: ...


def describe_invalid_value(
    env: str, error: Exception, when: str, space: Any = None, hint: str = "Correct the env."
) -> InputError:
    """Return the error to raise for a value that the env named `env` returned.

    Args:
        env: The env's name.
        error: Says which value is invalid, and why.
        when: The step or reset, as a phrase.
        space: The env's observation space, which is quoted if the value is an observation.
        hint: What to do about any other value.
    """
    message = f"{env} returned an invalid value {when}: {error}."
    if space is None or not str(error).startswith("observation"):
        return InputError(f"{message} {hint}")
    return InputError(f"{message} Make the env agree with its space, {textwrap.shorten(str(space), 300)}.")


def describe_step(step_index: int, seed: int) -> str:
    """Return a phrase for the step `step_index` of the episode that was reset with `seed`. Step 0 is the reset."""
    return f"at step {step_index}{' of' if step_index else ', the reset of'} an episode with seed={seed}"
