"""The errors that are shown without a traceback, and the suggestions that go into them."""

import contextlib
import difflib
import importlib.util
import sys
import traceback
from collections.abc import Collection, Generator, Iterable, Sequence
from pathlib import Path
from types import FrameType

from paceline.spelling import is_misspelling

_LOCATION = "_paceline_location"
_SCHEDULER_MODULES = ("submitit.", "ray.")
"""Their signal handlers call `sys.exit` to requeue or cancel a job."""


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the cause and the way out."""


class TooLarge(InputError):
    """For the memory of this machine."""


class SaveError(OSError):
    """A file could not be written. Those that were there before are whole."""


class RunError(RuntimeError):
    """Work that was asked for properly came to nothing, here or on another machine."""


def require(feature: str, extra: str, *modules: str, install: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise InputError(f"{feature} needs the {extra} extra. Run: pip install {install}")


def did_you_mean(word: str, choices: Iterable[str], otherwise: str, prefix: str = "", fuzzy: bool = False) -> str:
    """Return a sentence that suggests, after `prefix`, the one of `choices` that `word` misspells; else `otherwise`.

    With `fuzzy` any similar choice is suggested. That suits file names and env IDs, but not settings or algorithms,
    where a similar name usually has another meaning.

    >>> did_you_mean("PPPO", ["ppo", "dqn"], "There are two.")
    'Did you mean ppo?'
    >>> did_you_mean("n_critics", ["critic_lr"], "There is one.")
    'There is one.'
    """
    candidates = {choice.lower(): choice for choice in choices if fuzzy or is_misspelling(word, choice)}
    nearest = difflib.get_close_matches(word.lower(), candidates, n=1, cutoff=0.6 if fuzzy else 0)
    return f"Did you mean {prefix}{candidates[nearest[0]]}?" if nearest else otherwise


def refuse_unknown(command: str, keys: Iterable[str], allowed: Collection[str], way_out: str) -> None:
    for key in keys:
        if key not in allowed:
            raise InputError(f"{command} does not take {key}. {did_you_mean(key, allowed, way_out)}")


def listing(words: Iterable[str], conjunction: str) -> str:
    """
    >>> listing(["a", "b", "c"], "or")
    'a, b or c'
    """
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def some(names: Sequence[str]) -> str:
    """
    >>> some(["a", "b", "c", "d", "e"])
    'a; b; c; and 2 more'
    """
    return "; ".join(names[:3]) + (f"; and {len(names) - 3:,} more" if len(names) > 3 else "")


def one_line(error: BaseException) -> str:
    """An exception from other code, shortened to fit inside one of our sentences.

    If `error` has no message, the file and line that raised it stand in.
    """
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}".rstrip(":. ") + ("" if first_line else describe_location(error))


def describe_location(error: BaseException) -> str:
    """Return " at FILE:LINE" for where `error` was raised, or "" if it has not been.

    The result is kept on `error`, so that it survives pickling, which drops the traceback.
    """
    if error.__traceback__ is not None:
        frame, line = _find_origin(error)
        vars(error).setdefault(_LOCATION, f" at {Path(frame.f_code.co_filename).name}:{line}")
    return vars(error).get(_LOCATION, "")


@contextlib.contextmanager
def convert_exit_to_error() -> Generator[None]:
    """Turn `sys.exit` in an env or other code of the user's into a RunError, as its status could claim success."""
    try:
        yield
    except SystemExit as error:
        frame, _ = _find_origin(error)
        if frame.f_globals.get("__name__", "").startswith(_SCHEDULER_MODULES):
            raise
        raise RunError(
            f"sys.exit({error.code!r}) was called{describe_location(error)} before the work had finished. Remove the "
            "call; an env ends an episode by returning terminated or truncated."
        ) from error


def _find_origin(error: BaseException) -> tuple[FrameType, int]:
    """Return the frame and line that raised `error`, or that called the hook which W&B installs as `sys.exit`."""
    exit_hook = getattr(sys.exit, "__code__", None)
    return [entry for entry in traceback.walk_tb(error.__traceback__) if entry[0].f_code is not exit_hook][-1]
