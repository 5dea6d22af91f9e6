"""An env's `env.KEY` options: which there are, and how their values are read."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import TypeAdapter

from paceline.errors import InputError, did_you_mean
from paceline.fields import Count

TIME_LIMIT = "max_episode_steps"


def check_options(name: str, options: Mapping[str, Any], known: list[str]) -> None:
    for key in options:
        if key not in known:
            hint = did_you_mean(key, known, f"It takes {', '.join(known) or 'none'}.", prefix="env.")
            raise InputError(f"{name} has no setting env.{key}. {hint}")


def like_default(key: str, value: Any, default: Any) -> Any:
    try:
        if isinstance(default, jax.Array | np.ndarray):
            return jnp.asarray(value, default.dtype)
        if isinstance(default, bool | int | float | str):
            return TypeAdapter(type(default)).validate_python(value)
    except (ValueError, TypeError):
        raise InputError(f"env.{key}={value} does not fit: give a value like its default, {default}.") from None
    return value


def keywords(function: Callable[..., Any]) -> dict[str, Any]:
    """The arguments that it names, with their defaults."""
    parameters = inspect.signature(function).parameters.values()
    return {
        each.name: each.default for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    }


def takes_any_keyword(function: Callable[..., Any]) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in inspect.signature(function).parameters.values())


def time_limit(value: Any) -> int:
    try:
        return TypeAdapter(Count).validate_python(value)
    except ValueError:
        raise InputError(f"env.{TIME_LIMIT}={value} cannot be used: it should be a whole number of steps.") from None


def as_arguments(options: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A word given for a flag is read as one, since "no" would count as true. All else is the env's to judge."""
    return {
        key: like_default(key, value, defaults[key]) if isinstance(defaults.get(key), bool) else value
        for key, value in options.items()
    }
