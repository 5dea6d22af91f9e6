"""The scalars in an env's `info`, which become metrics. Worker processes import this, so it does not import JAX."""

import contextlib
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from paceline.envs.conversion import InvalidValueError, to_numeric_array

_NUMBER_TYPES = (float, int, np.floating, np.bool_)
_MAX_DEPTH = 8
_MAX_NAME_LENGTH = 200


def flatten_scalars(info: Mapping[Any, Any], xp: Any = np) -> dict[str, Any]:
    r"""Return each number or one-element array in `info` as a scalar, named by its path of keys.

    `xp` is NumPy, or JAX's in a compiled env. Names are distinct, and hold no character that is not printable.

    >>> scalars = flatten_scalars({"cost": {"fuel": np.array([2])}, "a\rb": True, "text": "3", "path": np.zeros(2)})
    >>> {name: float(value) for name, value in scalars.items()}
    {'cost/fuel': 2.0, 'a\\rb': 1.0}
    """
    scalars = {}
    for path, value in _iterate_entries(info, ()):
        if (scalar := value if isinstance(value, _NUMBER_TYPES) else _convert_to_scalar(value, xp)) is not None:
            name = "/".join(path)[:_MAX_NAME_LENGTH]
            if not name.isprintable():
                name = "".join(char if char.isprintable() else repr(char)[1:-1] for char in name)
            while name in scalars:
                name += "_"
            scalars[name] = scalar
    return scalars


def extract_floats(info: Mapping[Any, Any]) -> dict[str, float]:
    """Return the scalars in a host env's `info` as floats, under the names that `flatten_scalars` gives them."""
    return {name: float(value) for name, value in flatten_scalars(info).items()}


def _convert_to_scalar(value: Any, xp: Any) -> Any:
    """None if `value` is not one real number."""
    shape = () if isinstance(value, numbers.Real) else getattr(value, "shape", None)
    if isinstance(shape, tuple) and math.prod(shape) == 1:
        with contextlib.suppress(InvalidValueError):
            return to_numeric_array(value, "info", xp).reshape(())
    return None


def _iterate_entries(info: Mapping[Any, Any], path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in info.items():
        if isinstance(value, _NUMBER_TYPES) or not isinstance(value, Mapping):
            yield (*path, str(key)), value
        elif len(path) < _MAX_DEPTH:  # A dict may contain itself.
            yield from _iterate_entries(value, (*path, str(key)))
