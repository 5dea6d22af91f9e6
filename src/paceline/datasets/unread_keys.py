"""Refuses a flat dataset if a key without a role could hold its successors or its episode flags."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from paceline.datasets.keys import FLAG_ROLES, IGNORE, format_assignment, get_shape
from paceline.errors import InputError

_FLAG_NAME = re.compile(
    r"done|term|trunc|time.?(out|limit)|mask|valid|finish|absorb|continu|boundar|reset|alive|cutoff"
    r"|(?<![a-z])(is|episode|game)?(first|last|start|init|begin|end|over|final|stop|cut|cont|dead)(s|ed)?(?![a-z])"
)
_SUCCESSOR_NAME = re.compile(r"next|new|success?or|succ$|prime|tp1|after|final|terminal|(obs|observation|state|s)s?_?2")
_OTHER_OBSERVATION_NAME = re.compile(r"goal|prev|init")
_TERMINATION_ROLES = {"terminals", "not_dones", "dones", "masks", "discounts"}
_SAMPLE_SIZE = 256


def validate_unread_keys(name: str, unread: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Raise InputError for the first key of `unread` that could be a successor or a flag.

    Args:
        name: The dataset's name, for error messages.
        unread: The arrays that have no role, by key. One is loaded only if its shape fits.
        arrays: The arrays that were read, by role, in their stored shapes.
    """
    observations = [array for role, array in arrays.items() if role.partition("/")[0] == "observations"]
    has_successors = any(role.startswith("next_observations") for role in arrays)
    for key, leaf in unread.items():
        if not has_successors and any(_could_be_successor(key, leaf, part, unread) for part in observations):
            raise InputError(
                f"{name} has the key {key}, which could hold the next observations. To read it, give "
                f"{format_assignment(key, 'next_observations')}; to leave it out, {format_assignment(key, IGNORE)}."
            )
        if _could_be_flag(key, leaf, arrays):
            raise InputError(
                f"{name} has the key {key}, which could mark where episodes end. To read it, give "
                f"{format_assignment(key, 'ROLE')}, where ROLE is terminals, timeouts, dones (either of the two), "
                f"not_dones or episode_starts; to leave it out, {format_assignment(key, IGNORE)}."
            )


def _could_be_successor(key: str, leaf: Any, observations: np.ndarray, unread: Mapping[str, Any]) -> bool:
    """Return whether the name of `key` says so, or most rows of `leaf` occur in other rows of `observations`."""
    if get_shape(leaf) != observations.shape or _OTHER_OBSERVATION_NAME.search(key.lower()):
        return False
    if _SUCCESSOR_NAME.search(key.lower()):
        # `next_state` beside an unread `state` is the successor of that key.
        return re.sub(r"next_?|_next", "", key, flags=re.IGNORECASE) not in unread.keys() - {key}
    is_index = observations.dtype.kind != "f" and observations.size == len(observations)
    if is_index or (candidate := _load_numbers(leaf)) is None:
        return False
    stride, axes = max(len(observations) // _SAMPLE_SIZE, 1), tuple(range(1, observations.ndim))
    candidate_sums, observation_sums = (
        rows.sum(axes, dtype=np.float64) for rows in (candidate[::stride], observations)
    )
    is_other_row = np.isin(candidate_sums, observation_sums) & (candidate_sums != observation_sums[::stride])
    return bool(is_other_row.mean() > 0.5 and np.ptp(candidate_sums) > 0)


def _could_be_flag(key: str, leaf: Any, arrays: Mapping[str, np.ndarray]) -> bool:
    """Return whether `leaf` is a binary column that could be a flag, and differs from each flag in `arrays`."""
    shape, flags = get_shape(leaf), [arrays[role] for role in FLAG_ROLES if role in arrays]
    step_count = flags[0].size if flags else len(arrays["actions"])
    if shape[:1] != arrays["actions"].shape[:1] or math.prod(shape) != step_count:
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()
    is_only_candidate = "/" not in key and not _TERMINATION_ROLES & arrays.keys()
    if not (_FLAG_NAME.search(words) or is_only_candidate) or (column := _load_numbers(leaf)) is None:
        return False
    is_set = column.ravel() == 1
    if not (is_set | (column.ravel() == 0)).all():
        return False
    known = [np.zeros(step_count, bool), *(flag.ravel() != 0 for flag in flags if flag.size == step_count)]
    known.append(np.any(known, 0))
    return not any((is_set == flag).all() or (is_set != flag).all() for flag in known)


def _load_numbers(leaf: Any) -> np.ndarray | None:
    if getattr(getattr(leaf, "dtype", None), "kind", None) == "O":  # Loading it from an .npz file would unpickle it.
        return None
    array = np.asarray(leaf)
    return array if array.dtype.kind in "biuf" else None
