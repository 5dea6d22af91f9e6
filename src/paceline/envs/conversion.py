"""Converts the values that an env returns to the stored types, and refuses any value that this would alter.

Rounding to a narrower float type is no alteration. NaN and infinity pass, for the learner to report.
Worker processes import this, so it does not import JAX. `xp` is NumPy, or JAX's NumPy while a compiled env is traced,
when only shapes and dtypes are known.
"""

import decimal
import math
import numbers
import reprlib
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

_FLOAT32, _BOOL = np.dtype(np.float32), np.dtype(bool)
_MAX_FLOAT32 = float(np.finfo(np.float32).max)
_MAX_NORM_SIZE = 4096
"""BLAS may start threads for a longer array."""
_REWARD_TYPES = frozenset({float, int, np.float64})
_HOST_TYPES = (np.ndarray, np.generic, float, int)
_OLD_GYM_HINT = "as Gymnasium specifies. An env with the old gym API needs porting, or shimmy's GymV21CompatibilityV0"


class InvalidValueError(ValueError):
    """The message names the value and what is wrong with it. The caller adds the env and the step."""


def to_numeric_array(value: Any, label: str, xp: Any = np) -> Any:
    """Return `value` as an array of real numbers or booleans. `label` is its name in errors.

    >>> to_numeric_array([1, None], "reward")
    Traceback (most recent call last):
    paceline.envs.conversion.InvalidValueError: reward is [1, None], which is not a real number or an array of them
    """
    try:
        array = np.asarray(value) if xp is np or isinstance(value, _HOST_TYPES) else xp.asarray(value)
        kind = getattr(array.dtype, "kind", None)  # The dtype of a JAX random key has none.
        if kind == "O" and all(isinstance(item, numbers.Real | decimal.Decimal) for item in array.flat):
            return array.astype(np.float64)
        if kind and (kind in "biuf" or np.can_cast(array.dtype, np.float64)):  # bfloat16 has the kind "V".
            return array
    except (TypeError, ValueError, OverflowError, RuntimeError):
        pass
    raise InvalidValueError(f"{label} is {reprlib.repr(value)}, which is not a real number or an array of them")


def cast_exactly(array: Any, dtype: np.dtype, label: str, xp: Any = np) -> Any:
    """Return the numeric `array` in `dtype`, unless an element would change. `label` is its name in errors.

    >>> cast_exactly(np.array([3.0, 0.5]), np.dtype("uint8"), "observation")
    Traceback (most recent call last):
    paceline.envs.conversion.InvalidValueError: observation[1] is 0.5, which the type uint8 cannot hold
    """
    if array.dtype == dtype:
        return array
    if not isinstance(array, np.ndarray):
        return xp.asarray(array, dtype)
    try:
        cast = _cast_or_raise(array, dtype)
    except FloatingPointError:
        with np.errstate(all="ignore"):
            cast = array.astype(dtype)
    else:
        if dtype.kind == "f":
            return cast
    is_altered = np.isinf(cast) & np.isfinite(array) if dtype.kind == "f" else cast != array
    if is_altered.any():
        raise_for_element(array, is_altered, label, f"which the type {dtype} cannot hold")
    return cast


def is_safe_float64(array: np.ndarray) -> bool:
    """Return whether `array` is a short float64 one whose norm fits in float32, without the cost of a cast."""
    return array.dtype.char == "d" and array.size <= _MAX_NORM_SIZE and np.vdot(array, array) <= _MAX_FLOAT32**2


def raise_for_element(array: np.ndarray, is_invalid: Any, label: str, reason: str) -> NoReturn:
    """Raise for the first element of `array` at which `is_invalid` is set, with its `label`, index and the `reason`."""
    index = np.argwhere(is_invalid)[0].tolist()
    raise InvalidValueError(f"{label}{index or ''} is {array[tuple(index)]!s}, {reason}")


def convert_reward(reward: Any, xp: Any = np) -> Any:
    """Return `reward`, a number or an array of one element, as a scalar within the range of float32."""
    if type(reward) in _REWARD_TYPES and -_MAX_FLOAT32 <= reward <= _MAX_FLOAT32:
        return reward
    return reward if type(reward) is np.float32 else _convert_scalar(reward, _FLOAT32, "reward", xp)


def convert_flag(flag: Any, label: str, xp: Any = np) -> Any:
    """Return `flag`, which is a boolean, 0 or 1, or an array of one such element, as a boolean named `label`."""
    return flag if type(flag) is bool or type(flag) is np.bool_ else _convert_scalar(flag, _BOOL, label, xp)


def unpack_reset(result: Any) -> tuple[Any, Mapping[str, Any]]:
    """Return the observation and the `info` in the `result` of a Gymnasium env's `reset`."""
    if not (isinstance(result, (tuple, list)) and len(result) == 2 and isinstance(result[1], (dict, Mapping))):
        raise InvalidValueError(f"reset returned {reprlib.repr(result)}, and must return (obs, info) {_OLD_GYM_HINT}")
    return result[0], result[1]


def unpack_step(result: Any) -> tuple[Any, Any, Any, Any, Mapping[str, Any]]:
    """Return the five values in the `result` of a Gymnasium env's `step`, with the reward and the flags converted."""
    try:
        obs, reward, terminated, truncated, info = result
    except (TypeError, ValueError):
        raise InvalidValueError(
            f"step returned {reprlib.repr(result)}, and must return (obs, reward, terminated, truncated, info) "
            f"{_OLD_GYM_HINT}"
        ) from None
    if type(info) is not dict and not isinstance(info, Mapping):
        raise InvalidValueError(f"info is {reprlib.repr(info)}, which is not a dict")
    if terminated is not False or truncated is not False:
        terminated, truncated = convert_flag(terminated, "terminated"), convert_flag(truncated, "truncated")
    return obs, convert_reward(reward), terminated, truncated, info


@np.errstate(over="raise", invalid="raise", under="ignore")
def _cast_or_raise(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The processor's overflow flag costs less than a second pass over the array."""
    return array.astype(dtype)


def _convert_scalar(value: Any, dtype: np.dtype, label: str, xp: Any) -> Any:
    array = to_numeric_array(value, label, xp)
    if math.prod(array.shape) != 1:
        shown = f"{reprlib.repr(array.tolist())}, of" if isinstance(array, np.ndarray) else "an array of"
        raise InvalidValueError(f"{label} is {shown} shape {array.shape}, and must be a scalar")
    return cast_exactly(array.reshape(()), dtype, label, xp)
