"""An experiment: an algorithm, an env, data and the run's settings; and what tells one from another."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from paceline import plugins
from paceline.algorithms.base import Algorithm
from paceline.algorithms.from_data import FromData
from paceline.algorithms.remembering import ChosenMemory, Remembering
from paceline.datasets.sources import Source
from paceline.envs.interface import Env
from paceline.errors import InputError
from paceline.settings.data import NO_ENV, SELECTING, Dataset
from paceline.settings.fingerprints import describe_object, is_plain_data
from paceline.settings.layers import DEFAULT, Layer
from paceline.settings.operation import Operation
from paceline.settings.run import RunSettings
from paceline.settings.text import spell

Memo = dict[str, tuple[Any, Any]]
"""The env and the data of the last request, which the next run of a sweep mostly shares."""
OWN_CODE = ("algorithm", "env", "encoder", "memory")
"""The settings that can name code of the user's."""


@dataclasses.dataclass(frozen=True)
class Configured:
    """An algorithm and the run's settings, with the origin of each value."""

    algorithm_name: str
    algorithm: Algorithm
    settings: RunSettings
    origins: Mapping[str, str]
    idle: Mapping[str, str]
    """Settings that do nothing with this algorithm, env or data, each with the cause."""

    def values(self) -> dict[str, Any]:
        """Every setting that has an effect."""
        unused = self.settings.unused() | self.algorithm.unused() | dict(self.idle)
        values = self.settings.model_dump(mode="json", by_alias=True) | self.algorithm.model_dump(mode="json")
        values = Layer.of_user("", values).values
        operation = Operation.names()
        order = sorted(values, key=lambda key: (key in operation, key.startswith("memory"), key.startswith("memory.")))
        return {key: values[key] for key in order if key not in unused}

    @property
    def memory(self) -> ChosenMemory | None:
        return self.algorithm.memory if isinstance(self.algorithm, Remembering) else None

    def meaning(self, key: str) -> str:
        if self.memory is not None and key.startswith("memory."):
            return self.memory.settings.meaning(key.removeprefix("memory."))
        key = "data_keys" if key.startswith("data_keys.") else key
        return self.algorithm.meaning(key) or self.settings.meaning(key)


@dataclasses.dataclass(frozen=True)
class Experiment(Configured):
    env: Env
    env_options: Mapping[str, Any]
    out: Path | None
    sources: Mapping[str, str | None]
    """Digests of the user's code and data, under the keys that runs/provenance.py lists."""
    source: Source | None
    dataset: Dataset | None = None
    """Once it has been read."""
    fingerprints: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    """For each setting whose value is an object from Python, its fingerprint before training."""

    def with_data(self, memo: Memo | None = None) -> "Experiment":
        """Read and checked. Its hash joins the sources."""
        if (source := self.source) is None or self.dataset is not None:
            return self
        env, n_step = None if self.env.name == NO_ENV else self.env, getattr(self.algorithm, "n_step", 1)
        key = (source.key, env and (env.name, env.time_limit, make_memo_key(self.env_options)))
        recording, validation = recalled(memo, "recordings", key, lambda: source.read(env))
        if recording.rewards is None and isinstance(self.algorithm, FromData) and self.algorithm.reads_rewards:
            raise InputError(
                f"{recording.name} has no rewards, which {self.algorithm_name} needs. Add them, use bc or iq-learn or, "
                "for a file of OGBench's, name its task as the env."
            )
        choice = (key, self.env.spaces, n_step > 1, [getattr(self.settings, name) for name in SELECTING])
        dataset = recalled(
            memo, "dataset", choice, lambda: Dataset.of(recording, validation, self.env, self.settings, n_step)
        )
        digest = recalled(memo, "digest", key, recording.digest)
        return dataclasses.replace(self, dataset=dataset, sources={**self.sources, "data": digest})

    def config(self) -> dict[str, Any]:
        options = {
            key: serialize_option(value, self.fingerprints.get(f"env.{key}")) for key, value in self.env_options.items()
        }
        env = {"name": self.env.name, **options} if options else self.env.name
        return {"algorithm": self.algorithm_name, "env": env, **self.values()}

    def name_of(self, role: str) -> str:
        return self.env.name if role == "env" else self.config()[role]

    def reported(self) -> dict[str, Any]:
        """Its identity, with its dataset by name."""
        source = self.source
        return identity(self.config()) | ({"data": source.path.name if source.path else source.name} if source else {})

    def chosen(self) -> list[str]:
        """The settings that the user gave."""
        origins = {key: self.origins.get(key, DEFAULT) for key in self.reported()}
        return [key for key, origin in origins.items() if origin != DEFAULT and not origin.endswith(" preset")]

    def changes_since(self, old: Mapping[str, Any]) -> str:
        """From a stored identity. A setting that is newer than that run counts as having been at its default."""
        new, models = identity(self.config()), (self.settings, self.algorithm)
        fields = (
            (name, getattr(model, name), field) for model in models for name, field in type(model).model_fields.items()
        )
        untouched = {name: new[name] for name, value, field in fields if name in new and value == field.default}
        # A role for a further key can change only the dataset, whose digest is compared separately.
        untouched |= {key: role for key, role in new.items() if key.startswith("data_keys.")}
        # The first release stored the repr of an object or NumPy scalar. Only `sources` can tell if an object changed.
        options = {f"env.{key}": value for key, value in self.env_options.items()}
        unchanged = {
            key: new[key] for key, value in options.items() if old.get(key) == to_jsonable_python(value, fallback=repr)
        }
        return differences({**untouched, **old, **unchanged}, new)

    def list_added_defaults(self) -> list[str]:
        """Return the settings marked `ADDED` that are at their default. An older run of this experiment lacks them."""
        return sorted(self.settings.get_added_names_at_default() | self.algorithm.get_added_names_at_default())

    def digest(self) -> str:
        omitted = self.list_added_defaults()
        values = {key: value for key, value in identity(self.config()).items() if key not in omitted}
        return hashlib.sha256(json.dumps([values, self.sources], sort_keys=True).encode()).hexdigest()


def serialize_option(value: Any, fingerprint: str | None) -> Any:
    """Return the env option `value` as JSON data; or, if it holds an array or object, a text with its `fingerprint`."""
    try:
        return to_jsonable_python(value, fallback=np.generic.item)
    except (TypeError, ValueError):
        return describe_object(value, fingerprint)


def make_memo_key(values: Mapping[str, Any]) -> str:
    """Return a key for `values` that holds while they are alive. An array's repr would be abbreviated."""
    return repr({key: [value] if is_plain_data(value) else id(value) for key, value in values.items()})


def recalled(memo: Memo | None, role: str, key: Any, make: Callable[[], Any]) -> Any:
    """Only the latest of each role is kept, as a dataset may be most of the machine's memory."""
    if memo is None:
        return make()
    if role not in memo or memo[role][0] != key:
        memo.pop(role, None)
        memo[role] = key, make()
    return memo[role][1]


def identity(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that shape a run's results, flat. A file of the user's may be moved, so only its name counts.

    >>> identity({"env": {"name": "../envs/maze.py:Maze", "size": 3}, "device": "cpu"})
    {'env.size': 3, 'env': 'maze.py:Maze'}
    """
    flat, operation = Layer.of_user("", config).values, Operation.names()
    if flat.get("init_from"):  # What it names has a digest among the sources.
        flat = {**flat, "init_from": "a run"}
    if flat.get("data"):
        flat = {**flat, "data": "a dataset"}
    return {
        key: Path(value).name if key in OWN_CODE and plugins.is_file_reference(str(value)) else value
        for key, value in flat.items()
        if key not in operation and key != "reset_seed_bits"  # See runs/seed_bits.py.
    }


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """Between two identities; empty if there are none."""
    # Another algorithm or env changes most other settings too, and those would only be noise.
    keys = [key for key in ("algorithm", "env") if old.get(key) != new.get(key)] or list({**old, **new})
    changed = (key for key in keys if old.get(key) != new.get(key))
    return "; ".join(f"{key}: {spell(old.get(key))} there, {spell(new.get(key))} now" for key in changed)
