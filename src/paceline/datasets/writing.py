"""Episodes as a flat file or a Minari dataset."""

import io
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import h5py
import numpy as np

from paceline.datasets import flat
from paceline.datasets.recording import nested
from paceline.envs import from_minari
from paceline.envs.actions import Actions, Continuous, Discrete
from paceline.envs.interface import Env
from paceline.envs.observations import MASK, Part
from paceline.errors import InputError


def check_target(out: str) -> None:
    if out.startswith("minari:"):
        path = from_minari.folder_of(out.removeprefix("minari:"))
    elif (path := Path(out).expanduser()).suffix.lower() not in flat.SUFFIXES:
        raise InputError(f"out={out} cannot be used: it should end in .h5, .hdf5 or .npz, or be minari:ID.")
    if path.exists():
        raise InputError(f"{path} already exists. Give another out=, or delete that one.")
    folder = next(each for each in path.absolute().parents if each.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{path} cannot be written, as {folder} is no folder open to you. Give another out=.")


def encoded(arrays: Mapping[str, np.ndarray], suffix: str) -> bytes:
    content = io.BytesIO()
    if suffix.lower() == ".npz":
        np.savez_compressed(content, allow_pickle=False, **arrays)
    else:
        with h5py.File(content, "w") as file:
            for key, array in arrays.items():
                file.create_dataset(key, data=array, compression="gzip" if array.dtype == np.uint8 else None)
    return content.getvalue()


def as_arrays(env: Env, episodes: Sequence[Any]) -> dict[str, np.ndarray]:
    """In D4RL's layout, with the successors."""
    arrays = {key: np.concatenate([getattr(each, key) for each in episodes]) for key in ("actions", "rewards")}
    for i, part in enumerate(env.spaces.obs.parts):
        for key, rows in (("observations", slice(-1)), ("next_observations", slice(1, None))):
            arrays[f"{key}/{part.name}".rstrip("/")] = np.concatenate([each.frames[i][rows] for each in episodes])
    if env.spaces.obs.mask is not None:
        arrays[MASK] = np.concatenate([each.frames[-1][:-1] for each in episodes])
    terminals, timeouts = np.concatenate([*map(_endings, episodes)], 1)
    return arrays | {"terminals": terminals, "timeouts": timeouts}


def to_minari(name: str, env: Env, options: Mapping[str, Any], episodes: Sequence[Any], description: str) -> None:
    minari, parts = from_minari.package(), env.spaces.obs.parts
    buffers = [
        minari.data_collector.EpisodeBuffer(
            observations=nested({part.name: frames for part, frames in zip(parts, each.frames, strict=False)}, dict),
            actions=each.actions,
            rewards=each.rewards,
            **dict(zip(("terminations", "truncations"), _endings(each), strict=True)),
            infos={} if env.spaces.obs.mask is None else {MASK: each.frames[-1]},
        )
        for each in episodes
    ]
    (prefix, _, task), made = env.name.partition(":"), None
    if prefix == "minari":
        made = from_minari.open_dataset(task).recover_environment(eval_env=True, **options)
    elif prefix == "gym" and env.family != "atari":
        made = gymnasium.make(task, **options)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # That no author or address is given.
        minari.create_dataset_from_buffers(
            name,
            buffers,
            env=made,
            action_space=_action_space(env.spaces.action),
            observation_space=nested({part.name: _space(part) for part in parts}, gymnasium.spaces.Dict),
            description=description,
            jpeg_encoding=False,
        )


def _action_space(action: Actions) -> gymnasium.Space:
    if isinstance(action, Discrete):
        return gymnasium.spaces.Discrete(action.size, start=action.start)
    if isinstance(action, Continuous):
        low, high = (np.reshape(each, action.env_shape).astype(action.env_dtype) for each in (action.low, action.high))
        return gymnasium.spaces.Box(low, high, dtype=np.dtype(action.env_dtype).type)
    sizes, starts = (np.reshape(each, action.env_shape) for each in (action.sizes, action.starts))
    return gymnasium.spaces.MultiDiscrete(sizes, start=starts)


def _space(part: Part) -> gymnasium.Space:
    if part.sizes and not part.shape:
        return gymnasium.spaces.Discrete(part.sizes[0], start=part.starts[0])
    if part.sizes:
        return gymnasium.spaces.MultiDiscrete(
            np.reshape(part.sizes, part.shape), start=np.reshape(part.starts, part.shape)
        )
    kind: Any = np.dtype("float64" if part.offset else part.dtype)
    limits = (-np.inf, np.inf) if kind.kind == "f" else (np.iinfo(kind).min, np.iinfo(kind).max - (not part.pixels))
    return gymnasium.spaces.Box(*limits, part.shape, kind.type)


def _endings(episode: Any) -> np.ndarray:
    """Its terminations and its truncations."""
    flags = np.zeros((2, len(episode.rewards)), bool)
    flags[int(not episode.terminated), -1] = True
    return flags
