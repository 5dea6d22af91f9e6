"""From what the user gave as `data` to a recording. Nothing is read or downloaded until it is asked for."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paceline.datasets import d4rl, flat, minari_format
from paceline.datasets.loading import ReadOptions
from paceline.datasets.recording import Recording
from paceline.envs import from_minari, from_ogbench
from paceline.envs import sources as env_sources
from paceline.envs.interface import Env
from paceline.errors import InputError, did_you_mean

FROM_PYTHON = "arrays from Python"
_FORMATS = "Give a .h5, .hdf5 or .npz file, a Minari dataset's folder, minari:ID or ogbench:NAME."


@dataclasses.dataclass(frozen=True)
class Source:
    name: str
    arrays: Mapping[str, Any] | None = None
    data_keys: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The user's roles by key."""

    @staticmethod
    def name_of(given: Any) -> str | None:
        return FROM_PYTHON if isinstance(given, Mapping) else given and os.fspath(given)

    @classmethod
    def of(cls, given: Any, data_keys: Mapping[str, str] | None = None) -> "Source":
        if isinstance(given, Mapping):
            return cls(FROM_PYTHON, given, data_keys or {})
        if isinstance(given, str) and given == FROM_PYTHON:
            raise InputError("That run had its data from Python. Pass it again, as data=.")
        if not isinstance(given, str | os.PathLike):
            raise InputError(f"data cannot be a {type(given).__name__}. {_FORMATS[:-1]}, or a mapping of arrays.")
        source = cls(os.fspath(given), None, data_keys or {})
        if (path := source.path) is not None and not path.exists():
            neighbours = [str(each) for each in path.parent.glob("*")]
            hint = did_you_mean(str(path), neighbours, _FORMATS, fuzzy=True)
            raise InputError(f"There is no file {source.name}. {hint}")
        if path is not None and path.is_file() and path.suffix.lower() not in flat.SUFFIXES:
            raise InputError(f"{source.name} is in no format that can be read, and pickles never are. {_FORMATS}")
        return source

    @property
    def key(self) -> tuple[str, int, Mapping[str, str]]:
        return self.name, id(self.arrays), self.data_keys

    @property
    def path(self) -> Path | None:
        return None if self.arrays is not None or is_named(self.name) else Path(self.name).expanduser()

    @property
    def presets(self) -> tuple[str | None, tuple[str, ...]]:
        """Its family, and its tasks from the general to the particular."""
        prefix, _, task = self.name.partition(":")
        if is_named(self.name):
            return prefix, from_minari.preset_names(task) if prefix == "minari" else from_ogbench.preset_names(task)
        return ("d4rl", tasks) if (tasks := d4rl.tasks(self.name)) else (None, ())

    @property
    def needs_download(self) -> bool:
        prefix, _, task = self.name.partition(":")
        return prefix == "ogbench" and not from_ogbench.file_of(task).exists()

    def check_is_from(self, env: Env) -> None:
        """Where both names tell. Some envs of one benchmark have the same spaces."""
        if self.name.startswith("ogbench:") and env.name.startswith("ogbench:"):
            ours, theirs = (from_ogbench.parse(name.removeprefix("ogbench:"))["env"] for name in (self.name, env.name))
        else:
            ours, theirs = next(iter(d4rl.tasks(self.name)), None), d4rl.env_named(env)
        if ours and theirs and ours != theirs:
            raise InputError(f"{self.name} is data of {ours}, and not of {env.name}. Name the env that it came from.")

    def read(self, env: Env | None) -> tuple[Recording, Recording | None]:
        """The data, and the validation data that comes with it."""
        (prefix, _, task), path, limit = self.name.partition(":"), self.path, env.time_limit if env else None
        options = ReadOptions(self.data_keys, env.spaces if env else None, "antmaze" in d4rl.tasks(self.name))
        if self.arrays is not None:
            return _labelled(flat.read_arrays(self.name, self.arrays, limit, options), env), None
        if path is None and prefix == "ogbench":
            path = from_ogbench.download(task)
            env = env if env is not None and env.label is not None else env_sources.resolve(self.name, {})
        if path is None or path.is_dir():
            location = task if path is None else str(path.resolve())
            return minari_format.read(self.name, location, limit, self.data_keys), None
        recording = flat.read_file(path, limit, options)
        sibling = path.with_stem(f"{path.stem}-val")
        validation = flat.read_file(sibling, limit, options) if recording.physics and sibling.exists() else None
        return _labelled(recording, env), validation and _labelled(validation, env)


def is_named(reference: str) -> bool:
    return reference.startswith(("minari:", "ogbench:"))


def _labelled(recording: Recording, env: Env | None) -> Recording:
    if env is None or env.label is None or not recording.physics:
        return recording
    try:
        rewards, terminated = env.label(recording.physics)
    except (LookupError, ValueError):
        raise InputError(f"{recording.name} is not from {env.name}. Name the env that the data came from.") from None
    return dataclasses.replace(recording, rewards=rewards, terminated=terminated & recording.stepped)
