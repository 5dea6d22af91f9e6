"""The `show` command: the settings or the dataset that a run would have, checked as `train` checks them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paceline.algorithms import ALGORITHMS
from paceline.datasets import fitting
from paceline.datasets.sources import Source, is_named
from paceline.envs import sources
from paceline.errors import InputError
from paceline.launch import grid
from paceline.runs import preparation
from paceline.settings import spaces_preset
from paceline.settings.data import NO_ENV, collect_data_keys
from paceline.settings.experiment import Experiment
from paceline.settings.layers import DEFAULT, Layer, env_options
from paceline.training.placement import prepare_jax
from paceline.training.trainer import Trainer


def settings(layers: list[Layer]) -> dict[str, Any]:
    if grid.is_sweep(layers):
        raise InputError("show takes one run. To list those of a sweep, use `paceline train` with --dry-run.")
    found = preparation.configured(layers, needs_env=False)
    rows = {
        key: {"value": value, "origin": found.origins.get(key, DEFAULT), "meaning": found.meaning(key)}
        for key, value in found.values().items()
    }
    if not isinstance(found, Experiment):
        return {"algorithm": found.algorithm_name, "env": None, "settings": rows, "remarks": []}
    if found.source is None or not found.source.needs_download:
        Trainer(found := found.with_data())  # Refuses sizes that do not fit together.
    for key, value in found.env_options.items():
        rows[f"env.{key}"] = {"value": value, "origin": found.origins[f"env.{key}"], "meaning": "Passed to the env."}
    remarks = spaces_preset.describe_origin(found.env, found.origins) + found.env.remarks
    remarks += [] if found.dataset is None else found.dataset.remarks
    return {"algorithm": found.algorithm_name, "env": found.env.name, "settings": rows, "remarks": remarks}


def dataset(data: Any, env: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    prepare_jax()
    given = Layer.of_user("argument", given).values
    if idle := [key for key in given if not (key.partition(".")[0] == "data_keys" or (env and key.startswith("env.")))]:
        raise InputError(f"A dataset is shown as it is, so {idle[0]} does nothing. Leave it out, or name an algorithm.")
    source = Source.of(data, collect_data_keys(given))
    env = None if env in (None, NO_ENV) else sources.resolve(env, env_options(given))
    recording = source.read(env)[0]
    if env is not None:
        fitting.tables(recording, env)  # Refuses data that does not fit the env.
    return recording.describe()


def is_data(given: Any) -> bool:
    """Whether what stands in the algorithm's place names a dataset."""
    if not isinstance(given, str):
        return isinstance(given, Mapping | os.PathLike)
    if ":" in given:
        return is_named(given)
    path = Path(given)
    if given in ALGORITHMS or path.suffix in (".py", ".yaml", ".yml"):
        return False
    return bool(path.suffix) or path.expanduser().exists()
