"""Requests that cannot work, refused with the way out."""

from collections.abc import Mapping
from typing import Any

from paceline import plugins
from paceline.algorithms import ALGORITHMS
from paceline.algorithms.base import Algorithm
from paceline.algorithms.from_data import FromData
from paceline.algorithms.lookup import find_algorithm
from paceline.algorithms.remembering import NO_MEMORY
from paceline.envs.actions import LARGEST_BOUND, Continuous
from paceline.envs.interface import Env
from paceline.errors import InputError, did_you_mean, listing
from paceline.settings.data import NO_ENV
from paceline.settings.experiment import Configured
from paceline.settings.foreign_names import find_counterparts
from paceline.settings.layers import Choice
from paceline.settings.run import OF_DATA, RunSettings

_REQUEST = ("algorithm", "env", "out")
WITH_DATA = f"Use {listing([name for name, entry in ALGORITHMS.items() if entry.from_data], 'or')}."
_OTHER_WAYS = {
    "wandb": "Write track=wandb.",
    "tensorboard": "Write track=tensorboard.",
    "tensorboard_log": "Write track=tensorboard.",
    **dict.fromkeys(
        ("env_kwargs", "env_config"), 'Write env.KEY=VALUE or, in Python, env={"name": ..., "KEY": VALUE}.'
    ),
    "resume": "The same command carries an unfinished run on, and so does `paceline resume RUN`.",
}


def check_names(plugin: plugins.Plugin, request: Mapping[str, Any]) -> None:
    known = [
        *_REQUEST,
        *RunSettings.names(),
        *plugin.value.model_fields,
        *(["lr"] if learning_rates(plugin.value) else []),
    ]
    for key in request:
        if key.partition(".")[0] in OF_DATA and not issubclass(plugin.value, FromData):
            raise InputError(f"{plugin.name} has no setting {key}, as it reads no dataset. {WITH_DATA}")
        if key.partition(".")[0] == "memory" and "memory" not in known:
            if request.get("memory", "") in (NO_MEMORY, None):
                continue
            others = listing([name for name in ALGORITHMS if "memory" in find_algorithm(name).value.model_fields], "or")
            raise InputError(f"{plugin.name} cannot use a memory. Use {others}, or give it frame_stack=N instead.")
        if key in known or key.startswith(("env.", "memory.", "data_keys.")):
            continue
        raise InputError(f"{plugin.name} has no setting {key}. {_OTHER_WAYS.get(key) or _hint(plugin, key, known)}")


def _hint(plugin: plugins.Plugin, key: str, known: list[str]) -> str:
    """Name the setting in `known` that `key` stands for or misspells, or the algorithms that have it."""
    counterparts = find_counterparts(key)
    for name, unit in counterparts.items():
        if name in known:
            return f"Use {name}, which is {unit}." if unit else f"Did you mean {name}?"
    for name in (key, *counterparts):
        if owners := _find_owners(name, issubclass(plugin.value, FromData)):
            return f"{'It' if name == key else f'Its counterpart, {name},'} belongs to {listing(owners, 'and')}."
    no_match = f"`paceline show {plugin.name}` lists those it has; an option for the env is env.{key}."
    return did_you_mean(key, known, no_match)


def _find_owners(setting: str, from_data: bool) -> list[str]:
    """Return the algorithms that have `setting`; only those whose `from_data` matches, if there are any."""
    owners = [name for name in ALGORITHMS if setting in find_algorithm(name).value.model_fields]
    return [name for name in owners if ALGORITHMS[name].from_data == from_data] or owners


def check_sizes(core: plugins.Plugin | None, choices: Mapping[str, Choice]) -> None:
    """Those of another core that an earlier layer named, such as a saved config.yaml, have been overtaken."""
    known, rank = [] if core is None else list(core.value.names()), getattr(choices.get("memory"), "rank", 0)
    for key, choice in choices.items():
        group, dot, size = key.partition(".")
        if group == "memory" and dot and size not in known and choice.named_by_user and choice.rank >= rank:
            if core is None:
                raise InputError(f"{key} does nothing without a memory. Name one, as in memory=gru.")
            hint = did_you_mean(size, known, f"It has {listing(known, 'and')}.", prefix="memory.")
            raise InputError(f"memory={core.name} has no setting {key}. {hint}")


def check_actions(plugin: plugins.Plugin, env: Env) -> None:
    if not isinstance(env.spaces.action, plugin.value.action_spaces):
        needs = listing([space.kind for space in plugin.value.action_spaces], "or")
        others = listing(
            [
                name
                for name, entry in ALGORITHMS.items()
                if env.spaces.action.kind in entry.actions and entry.from_data == issubclass(plugin.value, FromData)
            ],
            "or",
        )
        raise InputError(f"{plugin.name} needs {needs} actions; {env.name} has {env.spaces.action}. Try {others}.")


def check_action_bounds(plugin: plugins.Plugin, env: Env) -> None:
    space = env.spaces.action
    if isinstance(space, Continuous) and space.unbounded and not plugin.value.supports_unbounded_actions:
        i = space.unbounded[0]
        raise InputError(
            f"{plugin.name} needs bounded actions, and element {i} of those of {env.name} goes from {space.low[i]:g} "
            f"to {space.high[i]:g}; a bound past {LARGEST_BOUND:g} means none. Give the range to act in, as in "
            "action_bounds=[-10,10], or use ppo or a2c."
        )


def check_phases(configured: Configured, env: Env) -> None:
    settings = configured.settings
    if not settings.steps and not settings.offline_updates:
        way_out = "Raise steps" + " or offline_updates" * isinstance(configured.algorithm, FromData)
        raise InputError(f"With steps=0 there is nothing to learn from. {way_out}.")
    if settings.steps and not getattr(configured.algorithm, "goes_online", True):
        raise InputError(
            f"{configured.algorithm_name} learns from the dataset alone. Give offline_updates in place of "
            "steps, with init_from=RUN to build on a run."
        )
    if settings.steps and env.name == NO_ENV:
        raise InputError(
            f"steps={settings.steps} needs an env to take them in. Name one, or give steps=0 and offline_updates."
        )
    if not settings.steps and (idle := configured.algorithm.needing_env_steps()):
        raise InputError(f"{idle[0]} needs the learner's own steps. Give steps=N, or leave it out.")


def learning_rates(kind: type[Algorithm]) -> list[str]:
    return [name for name in kind.model_fields if name == "lr" or name.endswith("_lr")]
