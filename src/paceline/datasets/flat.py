"""Arrays with a row for each step, from HDF5, .npz or Python. Their keys say how episodes end."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from paceline.datasets import buffers, episodes
from paceline.datasets.keys import (
    FLAG_ROLES,
    IGNORE,
    PHYSICS_ROLES,
    format_assignment,
    match_role,
)
from paceline.datasets.loading import LoadedArrays, ReadOptions, load_arrays, load_file
from paceline.datasets.recording import Recording, get_parts, with_final_observations
from paceline.envs.observations import MASK
from paceline.errors import InputError

SUFFIXES = (".h5", ".hdf5", ".npz")
_COLUMN_ROLES = ("rewards", "discounts", "episode_ids", *FLAG_ROLES)
_CHUNK_ELEMENTS = 2**20


def read_file(path: Path, time_limit: int | None, options: ReadOptions | None = None) -> Recording:
    """Read the .h5, .hdf5 or .npz file at `path`. `time_limit` and `options` are as for `read_arrays`."""
    return _create_recording(load_file(path, options or ReadOptions()), time_limit)


def read_arrays(
    name: str, arrays: Mapping[str, Any], time_limit: int | None, options: ReadOptions | None = None
) -> Recording:
    """Read a mapping of arrays, which is left unchanged.

    Args:
        name: The dataset's name.
        arrays: By key, possibly nested.
        time_limit: The env's, if it is known.
        options: The user's key mapping, and what else is known about the env.
    """
    return _create_recording(load_arrays(name, arrays, options or ReadOptions()), time_limit)


def _create_recording(loaded: LoadedArrays, time_limit: int | None) -> Recording:
    name, keys, spaces = loaded.name, loaded.keys, loaded.options.spaces
    arrays, env_count = loaded.arrays, buffers.count_envs(name, loaded.arrays, spaces)
    if env_count is not None:
        arrays = {role: array.reshape(len(array) * env_count, *array.shape[2:]) for role, array in arrays.items()}
        if arrays["actions"].dtype.kind != "f" and arrays["actions"].shape[1:] == (1,):
            arrays["actions"] = arrays["actions"][:, 0]
    row_count = len(arrays["actions"])
    arrays = {role: _validate_rows(name, keys[role], role, array, row_count) for role, array in arrays.items()}
    order = buffers.find_row_order(name, arrays, env_count, loaded.scalars)
    recording = _split_episodes(loaded, arrays, order, time_limit)
    if spaces is None:
        return recording
    return buffers.convert_to_env_units(recording, loaded, spaces, has_env_axis=env_count is not None)


def _split_episodes(
    loaded: LoadedArrays, arrays: dict[str, np.ndarray], order: buffers.RowOrder, time_limit: int | None
) -> Recording:
    name, rows = loaded.name, order.rows
    obs, next_obs = get_parts(arrays, "observations"), get_parts(arrays, "next_observations")
    if next_obs and {key: x.shape for key, x in obs.items()} != {key: x.shape for key, x in next_obs.items()}:
        key = loaded.keys[f"next_observations/{next(iter(next_obs))}".rstrip("/")]
        raise InputError(
            f"In {name}, the next observations ({key}) differ in shape from the observations. Make them agree, or "
            f"give {format_assignment(key, IGNORE)}."
        )
    columns = {role: arrays[role][rows] for role in _COLUMN_ROLES if role in arrays}
    flags = episodes.collect_flags(name, columns, loaded.keys, has_successors=bool(next_obs))
    if not flags and not next_obs:
        raise InputError(
            f"Nothing in {name} says where episodes end. Add terminals and timeouts, with a flag a step, or name the "
            "key that has one, as data_keys.KEY=terminals."
        )
    steps: dict[str, Any] = {"actions": arrays["actions"][rows], "rewards": columns.get("rewards")}
    physics_roles = [role for role in PHYSICS_ROLES if role in arrays]
    action_masks = {MASK: arrays[MASK]} if MASK in arrays else {}
    all_rows, boundaries = np.ones(len(steps["actions"]), bool), np.zeros(len(steps["actions"]), bool)
    boundaries.reshape(order.env_count, -1)[:, -1] = True
    create = functools.partial(Recording, name=name)

    def select_rows(parts: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {key: array[rows] for key, array in parts.items()}

    is_ogbench = "valids" in flags or (physics_roles and steps["rewards"] is None and "timeouts" not in flags)
    if is_ogbench and "terminals" in flags and "is_last" not in flags and not next_obs:
        last = boundaries | (~flags["valids"] if "valids" in flags else flags["terminals"])
        return create(
            observations=select_rows(obs),
            terminated=~flags.get("masks", np.True_) & ~last,
            last=last,
            stepped=~last,
            acted=all_rows,
            physics=select_rows({role: arrays[role] for role in physics_roles}),
            unread_keys=(*loaded.unread_keys, *(loaded.keys[role] for role in action_masks)),
            **steps,
        )
    create = functools.partial(create, unread_keys=(*loaded.unread_keys, *(loaded.keys[x] for x in physics_roles)))
    if "is_last" in flags:
        terminated, last = episodes.find_rlds_episodes(flags, boundaries, time_limit)
        # The action and the reward of a final observation are padding, which may be NaN.
        steps = {key: None if x is None else np.where(last, x.dtype.type(0), x.T).T for key, x in steps.items()}
        observations = select_rows(obs | action_masks)
        return create(observations=observations, terminated=terminated, last=last, stepped=~last, acted=~last, **steps)

    indices = np.arange(len(arrays["actions"]))[rows]
    breaks = _find_breaks(obs, next_obs, indices) if next_obs else None
    is_shuffled = breaks is not None and _detect_shuffling(name, breaks, flags, loaded.keys)
    lacks_first_steps = order.env_count > 1 and not flags.get("episode_starts", all_rows)[np.roll(boundaries, 1)].all()
    terminated, last = episodes.find_episodes(
        flags,
        breaks,
        boundaries,
        time_limit,
        continues_after_termination=loaded.options.continues_after_termination,
        starts_mid_episode=order.starts_mid_episode or lacks_first_steps,
        infers_time_limits=not _confirms_terminals(loaded.options.data_keys),
    )
    if not next_obs:
        observations = select_rows(obs | action_masks)
        return create(
            observations=observations, terminated=terminated, last=last, stepped=all_rows, acted=all_rows, **steps
        )
    # One gather for each array makes its only copy, with a second row at each episode's end for the final observation.
    final_rows = np.flatnonzero(last) + np.arange(1, last.sum() + 1)
    observations = {key: array[np.repeat(indices, 1 + last)] for key, array in (obs | action_masks).items()}
    for key, array in observations.items():
        array[final_rows] = 1 if key in action_masks else next_obs[key][indices[last]]
    return create(scattered=is_shuffled, **with_final_observations(last, observations, terminated, **steps))


def _confirms_terminals(data_keys: Mapping[str, str]) -> bool:
    """Return whether `data_keys` gives the role `terminals` to a key that has it by its name anyway."""
    return any(match_role(key) == match_role(role) == "terminals" for key, role in data_keys.items())


def _validate_rows(name: str, key: str, role: str, array: np.ndarray, row_count: int) -> np.ndarray:
    """Return `array`, as a vector if `role` has one value for each step."""
    hint = "" if role == "actions" else f", or give {format_assignment(key, IGNORE)}"
    if len(array) != row_count or not row_count:
        raise InputError(
            f"{name} has {len(array):,} rows of {key} and {row_count:,} of actions. Give one for each step{hint}."
        )
    if role not in _COLUMN_ROLES:
        return array
    if array.size != row_count or (role in FLAG_ROLES and not ((array == 0) | (array == 1)).all()):
        expected = "flag" if role in FLAG_ROLES else "number"
        raise InputError(f"In {name}, {key} should be one {expected} a step. Correct it{hint}.")
    return array.ravel().astype(np.float32) if role == "rewards" else array.ravel()


def _find_breaks(obs: Mapping[str, np.ndarray], next_obs: Mapping[str, np.ndarray], indices: np.ndarray) -> np.ndarray:
    """Return where the next of the rows `indices` is not the successor, so that unrelated steps are never joined."""

    def compare_chunks(key: str) -> Iterable[np.ndarray]:
        is_float = obs[key].dtype.kind == "f"
        is_equal: Any = functools.partial(np.isclose, rtol=1e-6, atol=1e-6) if is_float else np.equal
        chunk_size = max(_CHUNK_ELEMENTS // max(obs[key][0].size, 1), 1)
        for start in range(0, len(indices) - 1, chunk_size):
            chunk = indices[start : start + chunk_size + 1]
            yield ~is_equal(obs[key][chunk[1:]], next_obs[key][chunk[:-1]]).reshape(len(chunk) - 1, -1).all(1)

    return np.any([np.concatenate([*compare_chunks(key), [True]]) for key in obs], 0)


def _detect_shuffling(name: str, breaks: np.ndarray, flags: Mapping[str, np.ndarray], keys: Mapping[str, str]) -> bool:
    """Return whether most rows are out of order. Raises InputError if `flags` then cannot identify terminations."""
    end_flags = [~flag if role == "masks" else flag for role, flag in flags.items()]
    if breaks.mean() <= 0.5 or np.any([~breaks, *end_flags], 0).all():
        return False
    has_terminations = {"terminals", "masks"} & flags.keys() or {"dones", "timeouts"} <= flags.keys()
    if not has_terminations and {"dones", "episode_starts"} & flags.keys():
        hint = (
            f", or {format_assignment(keys['dones'], 'terminals')} if it marks no time limit" if "dones" in keys else ""
        )
        raise InputError(
            f"The rows of {name} are not in episodes, so nothing tells a termination from a time limit. Give terminals "
            f"and timeouts in place of the one flag{hint}."
        )
    return True
