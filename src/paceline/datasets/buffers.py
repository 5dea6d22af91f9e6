"""Finds the real rows of a saved replay or rollout buffer, such as Stable-Baselines3's, and their order in time.

Such a buffer has the shape (time, env, ...) and is allocated as zeros. It is written at `pos`, which wraps once the
buffer is `full`.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from paceline.datasets.keys import FLAG_ROLES, format_assignment
from paceline.datasets.loading import LoadedArrays
from paceline.datasets.recording import Recording, get_parts
from paceline.envs.actions import Continuous
from paceline.envs.spaces import Spaces
from paceline.errors import InputError

_SAMPLE_SIZE = 16
_BOUND_TOLERANCE = 1e-3


class RowOrder(NamedTuple):
    rows: slice | np.ndarray
    """The real rows, in time order for one env after another. A slice lets the arrays be read without a copy."""
    env_count: int = 1
    starts_mid_episode: bool = False
    """The first steps of each env's first episode may have been overwritten."""


def count_envs(name: str, arrays: Mapping[str, np.ndarray], spaces: Spaces | None) -> int | None:
    """Return the size of the env axis of `arrays`, by role, or None if they have none.

    `spaces` are the env's, if there is one, and `name` is the dataset's.
    """
    columns = [arrays[role] for role in (*FLAG_ROLES, "rewards") if role in arrays]
    if not columns or columns[0].ndim < 2 or not columns[0].size:
        return None
    leading_shape, observations = columns[0].shape[:2], get_parts(arrays, "observations")
    if any(array.shape[:2] != leading_shape for array in arrays.values()):
        return None
    if leading_shape[1] > 1:
        _validate_time_axis(name, arrays)
        return leading_shape[1]
    # An axis of size 1 may instead belong to the observation.
    if spaces is not None and all(
        part.name in observations and observations[part.name].shape[1:] == part.shape for part in spaces.obs.parts
    ):
        return None
    ranks = {array.ndim for array in observations.values()}
    return 1 if min(ranks) > 2 and (spaces is not None or arrays["actions"].ndim > 2 or ranks == {3}) else None


def _validate_time_axis(name: str, arrays: Mapping[str, np.ndarray]) -> None:
    """Refuse the shape (episode or env, time, ...), in which neighbours along the second axis are successors."""
    part, observations = next(iter(get_parts(arrays, "observations").items()))
    successors = get_parts(arrays, "next_observations").get(part, observations)
    if successors.shape != observations.shape or len(observations) < 2:
        return
    before, after = (x[:_SAMPLE_SIZE, :_SAMPLE_SIZE].astype(np.float64) for x in (successors, observations))
    first_axis_gap, second_axis_gap = np.abs(before[:-1] - after[1:]), np.abs(before[:, :-1] - after[:, 1:])
    are_envs_identical = successors is observations and not second_axis_gap.any()
    ends = np.any([arrays[role] for role in ("terminals", "timeouts", "dones") if role in arrays], 0)
    ends_in_last_column = ends.ndim > 1 and ends[:, -1].all() and not ends.all()
    if ends_in_last_column or (second_axis_gap.mean() < first_axis_gap.mean() / 2 and not are_envs_identical):
        raise InputError(
            f"The observations of {name} have the shape {observations.shape}, with time on the second axis. "
            "Concatenate the episodes along the first axis, or swap the two axes to (time, env, ...)."
        )


def find_row_order(
    name: str, arrays: Mapping[str, np.ndarray], env_count: int | None, scalars: Mapping[str, int]
) -> RowOrder:
    """Return which rows of `arrays` are real, and in what order.

    Args:
        name: The dataset's name, for error messages.
        arrays: By role, with the time and env axes merged into one.
        env_count: The size of the env axis before that, or None if there was none.
        scalars: The buffer's `pos` and `full`, where the dataset has them.
    """
    row_count, position = len(arrays["actions"]), scalars.get("pos")
    padding_count, block_count = _measure_padding(arrays)
    if env_count is None and block_count > 1:  # The envs were concatenated, each with its padding.
        indices = np.arange(row_count).reshape(block_count, -1)
        return RowOrder(indices[:, :-padding_count].ravel(), block_count)
    has_env_axis, env_count = env_count is not None, env_count or 1
    capacity = row_count // env_count
    if position is not None and not 0 <= position <= capacity:
        raise InputError(f"{name} has pos={position} and {capacity:,} rows. Correct it, or give data_keys.pos=ignore.")
    has_wrapped = position is not None and bool(scalars.get("full", has_env_axis and not padding_count))
    if position is not None and has_wrapped:
        times = np.roll(np.arange(capacity), -position)
        # With optimize_memory_usage, the latest successor has overwritten the oldest observation.
        times = times[1:] if "dones" in arrays and not get_parts(arrays, "next_observations") else times
    else:
        time_count = position if position is not None and has_env_axis else capacity - padding_count // env_count
        if not time_count:
            raise InputError(f"{name} is an empty buffer, with pos=0. Save it after it has been filled.")
        if env_count == 1:
            return RowOrder(slice(time_count))
        times = np.arange(time_count)
    return RowOrder((times * env_count + np.arange(env_count)[:, None]).ravel(), env_count, has_wrapped)


def _measure_padding(arrays: Mapping[str, np.ndarray]) -> tuple[int, int]:
    """Return the number of all-zero rows at the end, and the number of equal blocks that each end in as many.

    Zero rows are not padding if as many occur in succession elsewhere, as they can with discrete observations.
    """
    if any(array[-1].any() for array in arrays.values()):
        return 0, 1
    is_zero = ~np.any([array.any(tuple(range(1, array.ndim))) for array in arrays.values()], 0)
    edges = np.flatnonzero(np.diff(is_zero, prepend=False, append=False))
    run_lengths = edges[1::2] - edges[::2]
    padding_count = int(run_lengths[-1])
    block_count = int((run_lengths >= padding_count).sum())
    if is_zero.all() or len(is_zero) % block_count or not is_zero.reshape(block_count, -1)[:, -padding_count:].all():
        return 0, 1
    return padding_count, block_count


def convert_to_env_units(recording: Recording, loaded: LoadedArrays, spaces: Spaces, has_env_axis: bool) -> Recording:
    """Undo the scaling of actions and the transposition of images that Stable-Baselines3 applies before storing them.

    Args:
        recording: The dataset as stored.
        loaded: The arrays that it was made from.
        spaces: The env's.
        has_env_axis: Whether those arrays had one. If not, they have been edited, and only `data_keys` can tell.
    """
    keys = loaded.keys
    if has_env_axis:
        recording = _restore_image_axes(recording, spaces)
    if "normalized_actions" in keys:
        return _denormalize_actions(recording, spaces)
    # The replay buffers of Stable-Baselines3 have these keys, and hold continuous actions scaled to [−1, 1].
    is_replay_buffer = {"dones", "timeouts"} <= keys.keys() and "terminals" not in keys
    if not is_replay_buffer or keys["actions"] in loaded.options.data_keys:
        return recording
    if not _could_be_normalized(recording, spaces):
        return recording
    in_env_units, normalized = (format_assignment(keys["actions"], role) for role in ("actions", "normalized_actions"))
    if not has_env_axis:
        warning = f"Its actions lie in [-1, 1], and are read in the env's units. If they are scaled, give {normalized}."
    else:
        recording = _denormalize_actions(recording, spaces)
        warning = f"Its actions are mapped from [-1, 1] to the env's bounds. To keep them, give {in_env_units}."
    warning = f"{loaded.name} has the keys of a Stable-Baselines3 replay buffer. {warning}"
    return dataclasses.replace(recording, warnings=(*recording.warnings, warning))


def _restore_image_axes(recording: Recording, spaces: Spaces) -> Recording:
    """Return `recording` with channel-first images, as Stable-Baselines3 stores them, in the shape of `spaces`."""
    observations = dict(recording.observations)
    for part in spaces.obs.parts:
        if len(part.shape) == 3 and (images := observations.get(part.name)) is not None:
            height, width, channel_count = part.shape
            if images.shape[1:] == (channel_count, height, width) != part.shape:
                observations[part.name] = np.moveaxis(images, 1, -1)
    return dataclasses.replace(recording, observations=observations)


def _could_be_normalized(recording: Recording, spaces: Spaces) -> bool:
    """Return whether the actions of `recording` fit [−1, 1] better than they fit the bounds in `spaces`."""
    space, actions = spaces.action, recording.actions[recording.acted]
    if not isinstance(space, Continuous) or actions[0].size != len(space.low):
        return False
    bound, limit = np.abs([space.low, space.high]).max(), 1 + _BOUND_TOLERANCE
    if np.abs(actions).max() > limit or not np.isfinite(bound):
        return False
    return bool(bound > limit or np.abs(space.from_env(actions.reshape(len(actions), -1))).max() > limit)


def _denormalize_actions(recording: Recording, spaces: Spaces) -> Recording:
    """Return `recording` with its actions mapped from [−1, 1] to the bounds in `spaces`."""
    space, actions = spaces.action, recording.actions
    if not isinstance(space, Continuous) or actions[0].size != len(space.low):
        raise InputError(
            f"{recording.name} has normalized actions of shape {actions.shape[1:]}, and the env has {space}. Name the "
            "env that the data came from."
        )
    bounds = space.declared_bounds or (space.low, space.high)
    low, high = (np.reshape(bound, space.env_shape).astype(np.float32) for bound in bounds)
    actions = actions.reshape(len(actions), *space.env_shape) * ((high - low) / 2) + (high + low) / 2
    return dataclasses.replace(recording, actions=actions)
