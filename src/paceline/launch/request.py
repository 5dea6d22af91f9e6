"""From the arguments of `train` to one run in this process, or to a sweep or a cluster."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paceline.display.progress import Display
from paceline.errors import InputError, RunError
from paceline.launch import grid, launchers, sweeps
from paceline.launch.launchers import Launcher, Local
from paceline.runs import preparation, reopening, runner
from paceline.runs.files import FilePath, Run, Sweep
from paceline.settings.layers import Layer


def read(
    algorithm: Any, env: Any, config: FilePath | None, settings: Mapping[str, Any]
) -> tuple[Launcher, list[Layer]]:
    if not isinstance(config, str | os.PathLike | None):
        raise InputError("config should be a YAML file's path. Pass a mapping as keyword arguments: **settings.")
    named = {key: value for key, value in {"algorithm": algorithm, "env": env}.items() if value is not None}
    given = Layer.of_user("argument", {**named, **settings})
    return launchers.taken_from([given] if config is None else [reopening.read_config_file(Path(config), given), given])


def train(launcher: Launcher, layers: list[Layer], dry_run: bool, quiet: bool) -> Run | Sweep:
    if dry_run or grid.is_sweep(layers):
        return sweeps.train(layers, launcher, dry_run, quiet)
    if isinstance(launcher, Local):
        experiment = preparation.experiment_of(grid.points(layers)[0].layers)
        with Display(quiet) as display:
            return runner.train(experiment, display)
    # A cluster takes it as a sweep of one, whose failure is raised as it would be here.
    sweep = sweeps.train(layers, launcher, dry_run, quiet)
    if (error := sweep.summary["runs"][0]["error"]) and not sweep[0].diverged:
        raise RunError(f"{sweep[0].path} failed: {error}")
    return sweep[0]
