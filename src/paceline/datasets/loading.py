"""Loads the arrays of a flat dataset by role, from HDF5, .npz or a mapping."""

import contextlib
import dataclasses
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from paceline.datasets.keys import IGNORE, SCALAR_ROLES, assign_roles, format_assignment
from paceline.datasets.recording import by_part
from paceline.datasets.unread_keys import validate_unread_keys
from paceline.envs.spaces import Spaces
from paceline.errors import InputError, one_line


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    data_keys: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The user's roles by key."""
    spaces: Spaces | None = None
    """The env's, if there is one."""
    continues_after_termination: bool = False
    """A termination does not end the episode, as in D4RL's ant mazes."""


class _NpzMember:
    """An array in an .npz file, of which only the header is read until it is converted."""

    def __init__(self, file: Any, member_name: str) -> None:
        self._file, self._member_name = file, member_name
        self.shape, self.dtype = (), np.dtype(object)
        if member_name.endswith(".npy"):
            with file.zip.open(member_name) as stream:
                npy = np.lib.format
                read_header = npy.read_array_header_1_0 if npy.read_magic(stream)[0] == 1 else npy.read_array_header_2_0
                self.shape, _, self.dtype = read_header(stream)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._file[self._member_name])


@dataclasses.dataclass(frozen=True)
class LoadedArrays:
    name: str
    options: ReadOptions
    arrays: dict[str, np.ndarray]
    """By role, in their stored shapes."""
    scalars: dict[str, int]
    keys: dict[str, str]
    """The dataset's key for each role."""
    unread_keys: list[str]


def _list_npz_members(file: Any) -> dict[str, _NpzMember]:
    return {name.removesuffix(".npy"): _NpzMember(file, name) for name in file.zip.namelist()}


def load_file(path: Path, options: ReadOptions) -> LoadedArrays:
    """Apply `load_arrays` with `options` to the .h5, .hdf5 or .npz file at `path`."""
    is_npz = path.suffix.lower() == ".npz"
    try:
        with contextlib.closing(np.load(path) if is_npz else h5py.File(path)) as file:
            return load_arrays(str(path), _list_npz_members(file) if is_npz else file, options)
    except InputError:
        raise
    except (OSError, ValueError, EOFError, RecursionError, zipfile.BadZipFile, zlib.error) as error:
        if "pickle" in str(error):
            raise InputError(
                f"{path} holds a pickle, which could run code, or is no .npz file. Save plain arrays of numbers, with "
                "the parts of a Dict as observations/KEY."
            ) from None
        raise InputError(f"Cannot read {path} ({one_line(error)}). Copy or download it again.") from None


def load_arrays(name: str, tree: Mapping[str, Any], options: ReadOptions) -> LoadedArrays:
    """Load the arrays of `tree`, the dataset `name`, that have a role by their key or by `options.data_keys`."""
    if "episode_0" in tree:
        raise InputError(f"{name} is part of a Minari dataset. Name the folder that it is in.")
    leaves = by_part(tree)
    roles = assign_roles(name, leaves, options.data_keys)
    arrays, keys = {}, {}
    for key, role in roles.items():
        if role == IGNORE:
            continue
        array, stored_role = _convert_array(name, key, role, leaves[key]), role.removeprefix("normalized_")
        if stored_role in arrays and not np.array_equal(arrays[stored_role], array):
            raise InputError(
                f"{name} has {stored_role} under two names, {keys[stored_role]} and {key}, with different values. "
                f"Leave one out, as {format_assignment(key, IGNORE)}, or give it another role."
            )
        arrays.setdefault(stored_role, array)
        keys |= {each: key for each in (role, stored_role) if each not in keys}
    scalars = {role: int(arrays.pop(role).item()) for role in SCALAR_ROLES if role in arrays}
    validate_unread_keys(name, {key: leaf for key, leaf in leaves.items() if key not in roles}, arrays)
    unread_keys = [key for key in leaves if roles.get(key, IGNORE) == IGNORE]
    return LoadedArrays(name, options, arrays, scalars, keys, unread_keys)


def _convert_array(name: str, key: str, role: str, leaf: Any) -> np.ndarray:
    try:
        array = np.asarray(leaf)
    except ValueError:
        if isinstance(leaf, _NpzMember):
            raise
        array = np.array(None)
    if array.dtype.kind not in "biuf" or (array.size != 1 if role in SCALAR_ROLES else array.ndim == 0):
        expected = "a number" if role in SCALAR_ROLES else "an array of numbers with a row for each step"
        raise InputError(f"In {name}, {key} is not {expected}. Correct it, or give {format_assignment(key, IGNORE)}.")
    return array
