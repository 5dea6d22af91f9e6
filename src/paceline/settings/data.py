"""The data of a run: what it is read from, and what is kept of it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from paceline.datasets import d4rl, fitting
from paceline.datasets.keys import IGNORE
from paceline.datasets.recording import Recording
from paceline.envs.interface import Env
from paceline.envs.observations import MASK
from paceline.envs.options import check_options
from paceline.envs.spaces import Spaces
from paceline.errors import InputError, one_line
from paceline.experience.dataset import Tables
from paceline.settings.run import RunSettings

NO_ENV = "none"
_IN_EPISODES = ("frame_stack", "normalize_reward", "data_episodes", "data_stride")
SELECTING = (*_IN_EPISODES, "validation_episodes")
"""The settings that a `Dataset` depends on."""
_OPTIONS = ["action_low", "action_high", "actions"]


@dataclasses.dataclass
class Dataset:
    training: Tables
    validation: Tables | None
    return_range: float
    remarks: list[str]

    @classmethod
    def of(
        cls, recording: Recording, validation: Recording | None, env: Env, settings: RunSettings, n_step: int
    ) -> "Dataset":
        usual = RunSettings()
        changed = [key for key in _IN_EPISODES if getattr(settings, key) != getattr(usual, key)]
        if recording.scattered and (changed or n_step > 1):
            key = changed[0] if changed else "n_step"
            raise InputError(
                f"{key} needs whole episodes, and the rows of {recording.name} are in no order. Leave it out."
            )
        selection = (settings.data_episodes, settings.data_stride, settings.validation_episodes)
        training, held_out = fitting.split(fitting.tables(recording, env), *selection)
        if held_out is None and validation is not None:
            held_out = fitting.tables(validation, env)
        returns = recording.returns()
        return cls(
            training,
            held_out,
            0.0 if returns is None else float(returns.max() - returns.min()),
            _remarks(recording, env),
        )


def _remarks(recording: Recording, env: Env) -> list[str]:
    remarks, longest = recording.get_warnings(), int(np.max(recording.lengths()))
    if env.time_limit is not None and longest > env.time_limit and env.label is None:
        remarks.append(f"The data has episodes of up to {longest:,} steps, and the env stops at {env.time_limit:,}.")
    if recording.env_id and env.name.startswith(("gym:", "gymnax:")) and env.task != recording.env_id:
        remarks.append(f"The data was recorded in {recording.env_id}, and not in {env.name}.")
    if d4rl.env_named(env) in d4rl.tasks(recording.name):
        remarks.append(
            f"D4RL has no reference returns for {env.time_limit:,}-step episodes, so the score is the return."
        )
    return remarks


def collect_data_keys(values: Mapping[str, Any]) -> dict[str, str]:
    """Return the role of each dataset key, from the entries `data_keys.KEY` of the flat settings `values`.

    >>> collect_data_keys({"data_keys.s2": "next_observations", "data_keys.won": None, "lr": 0.1})
    {'s2': 'next_observations', 'won': 'ignore'}
    """
    if values.get("data_keys") is not None:
        raise InputError(
            f"data_keys={values['data_keys']} cannot be used: it should map keys to roles. Write one as "
            "data_keys.KEY=ROLE, such as data_keys.s2=next_observations."
        )
    data_keys = {}
    for setting, role in values.items():
        group, _, key = setting.partition(".")
        if group != "data_keys" or not key:
            continue
        # YAML reads {KEY:ROLE}, without a space, as one key with no value.
        if not isinstance(role, str | None) or (role is None and ":" in key):
            raise InputError(f"{setting} needs a role as its value. Write it as data_keys.KEY=ROLE.")
        data_keys[key] = IGNORE if role is None else role
    return data_keys


def absent_env(recording: Recording, options: Mapping[str, Any]) -> Env:
    """It has the data's spaces, and cannot be played."""
    check_options(NO_ENV, options, [] if recording.spaces else _OPTIONS)
    try:
        spaces = fitting.spaces_in(recording, *map(options.get, _OPTIONS))
    except (ValueError, TypeError, AssertionError) as error:
        raise InputError(
            f"No action space fits ({one_line(error)}). Give env.action_low and env.action_high as numbers or lists, "
            "or env.actions as a count."
        ) from None
    info = {key: rows[0] for key, rows in recording.observations.items() if key == MASK}
    return Env(name=NO_ENV, spaces=Spaces.from_gymnasium(recording.name, *spaces, info))
