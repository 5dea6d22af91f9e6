"""Keeps `reset_seed_bits` constant within a run. It is no part of a run's identity, so it is compared here."""

import dataclasses
from pathlib import Path

from paceline.errors import InputError
from paceline.runs import folder
from paceline.runs.files import CONFIG
from paceline.settings.env_setup import set_seed_bits
from paceline.settings.experiment import Experiment
from paceline.settings.layers import DEFAULT, Layer, merge, validate
from paceline.settings.run import RunSettings
from paceline.settings.text import read_file

_NAME = "reset_seed_bits"


def adopt_seed_bits(experiment: Experiment, run_directory: Path) -> Experiment:
    """Return `experiment` with the `reset_seed_bits` of the run in `run_directory`, if one has begun there.

    Raises:
        InputError: If the user gave another value.
    """
    run = folder.earlier_run(run_directory)
    if run is None or not folder.has_begun(run):
        return experiment
    stored = {key: value for key, value in read_file(run_directory / CONFIG).items() if key == _NAME}
    seed_bits = validate(RunSettings, merge([Layer(CONFIG, stored)])).reset_seed_bits
    if seed_bits == experiment.settings.reset_seed_bits:
        return experiment
    if experiment.origins.get(_NAME, DEFAULT) != DEFAULT:
        raise InputError(
            f"{run_directory} holds a run with other settings ({_NAME}: {seed_bits} there, "
            f"{experiment.settings.reset_seed_bits} now). Give another out=, or leave out {_NAME}."
        )
    settings = experiment.settings.model_copy(update={_NAME: seed_bits})
    return dataclasses.replace(experiment, settings=settings, env=set_seed_bits(experiment.env, seed_bits))
