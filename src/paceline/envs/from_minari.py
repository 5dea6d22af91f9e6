"""The env of a Minari dataset."""

import dataclasses
import functools
import importlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paceline.envs import from_gymnasium
from paceline.envs.gymnasium_bank import make_registered
from paceline.envs.interface import HostEnv, normalized_score
from paceline.envs.reference_scores import get_reference_returns
from paceline.errors import InputError, one_line, require

_PUBLISHED_TASK = re.compile(r"(?:mujoco/(halfcheetah|hopper|walker2d)|D4RL/(pen|door|hammer|relocate))/[^/]+")


def package() -> Any:
    require("A Minari dataset", "minari", "minari", "pyarrow", "PIL", install="'minari[arrow,hdf5,hf]'")
    return importlib.import_module("minari")


def preset_names(dataset: str) -> tuple[str, ...]:
    """
    >>> preset_names("D4RL/door/human-v2")
    ('D4RL', 'D4RL/door', 'D4RL/door/human')
    """
    parts = (dataset.rpartition("-v")[0] or dataset).split("/")
    return tuple("/".join(parts[: i + 1]) for i in range(len(parts)))


def open_dataset(location: str) -> Any:
    """By its ID, downloading it if need be, or by its folder's absolute path."""
    minari, is_id = package(), not Path(location).is_absolute()
    folder = folder_of(location) if is_id else Path(location)
    if is_id and not (folder / "data").exists():
        try:
            minari.download_dataset(location)
        except Exception as error:
            raise InputError(
                f"minari:{location} is not on this machine, and downloading it failed ({one_line(error)}). Check the "
                f"ID, or put its metadata.json and main_data.hdf5 in {folder / 'data'}."
            ) from error
    inner = folder / "data" if (folder / "data").is_dir() else folder
    try:
        # Without the spaces, Minari would run whatever code the file names to find them.
        if not {"observation_space", "action_space"} <= json.loads((inner / "metadata.json").read_bytes()).keys():
            raise ValueError("its metadata.json gives no spaces")
        return minari.MinariDataset(inner)
    except Exception as error:
        raise InputError(
            f"{folder} is no Minari dataset that can be read ({one_line(error)}). Name a file, or copy it again."
        ) from error


def folder_of(name: str) -> Path:
    if not re.fullmatch(r"([\w-]+/)*[\w-]+-v\d+", name):
        raise InputError(f"{name} is no Minari ID. Write one as in minari:mine/pendulum-v0.")
    return package().storage.get_dataset_path(name)


def adapt(task: str, options: Mapping[str, Any]) -> HostEnv:
    folder_of(task)
    dataset = open_dataset(task)
    if dataset.env_spec is None:
        raise InputError(f"minari:{task} names no env. Name one, or none, and give data=minari:{task}.")
    sample = dataset.recover_environment(eval_env=True, **options)
    env = from_gymnasium.adapt(f"minari:{task}", sample, functools.partial(make_registered, sample.spec), None)
    references = _find_reference_returns(task, dataset.storage.metadata, env.time_limit)
    return env if references is None else dataclasses.replace(env, score=normalized_score(*references))


def _find_reference_returns(
    dataset_id: str, metadata: Mapping[str, Any], time_limit: int | None
) -> tuple[float, float] | None:
    """Return the published low and high returns, or else those in `metadata`, if they hold for `time_limit`."""
    if match := _PUBLISHED_TASK.fullmatch(dataset_id):
        return get_reference_returns(match[1] or match[2], time_limit, "minari")
    horizon = json.loads(metadata.get("eval_env_spec") or metadata["env_spec"]).get("max_episode_steps")
    low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    return None if low is None or high is None or horizon not in (None, time_limit) else (low, high)
