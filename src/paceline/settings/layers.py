"""Layers of settings, of which the later wins, and their validation."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from paceline.errors import InputError
from paceline.fields import Settings
from paceline.settings.text import read_file, spell

Model = TypeVar("Model", bound=Settings)

DEFAULT = "default"
_PRESETS = Path(__file__).with_name("presets")


@dataclasses.dataclass(frozen=True)
class Layer:
    origin: str
    values: Mapping[str, Any]
    """Flat: an env's name is `env`, and its options are `env.KEY`."""
    from_user: bool = False
    is_stored: bool = False
    """True for a stored run's config. No preset applies to it, so a setting that it lacks has its field default."""

    @classmethod
    def of_user(cls, origin: str, given: Mapping[Any, Any]) -> "Layer":
        values = {str(key): value for key, value in given.items()}
        for group in ("env", "memory", "launcher", "wandb", "data_keys"):
            if isinstance(values.get(group), Mapping):
                values |= {f"{group}.{key}": value for key, value in values.pop(group).items()}
            if group not in ("wandb", "data_keys") and f"{group}.name" in values:
                values[group] = values.pop(f"{group}.name")
        return cls(origin, values, from_user=True)


class Choice(NamedTuple):
    value: Any
    origin: str
    rank: int
    """Of its layer; higher wins."""
    named_by_user: bool


Topic = tuple[str | None, Sequence[str | None]]
"""A family, which is a file of presets, and tasks in it from the general to the particular."""


@functools.cache
def read_preset_file(family: str) -> Mapping[str, Any]:
    return read_file(_PRESETS / f"{family}.yaml")


def preset_layers(
    algorithms: Sequence[str], topics: Iterable[Topic], core: str | None, but: Sequence[str] = ()
) -> list[Layer]:
    """From the general to the particular. Each section has settings for all algorithms, then this one's ancestors.

    `but` are left out of those for all.
    """
    sections = [] if core is None else [("memory preset", read_preset_file("memory"))]
    for family, tasks in topics:
        presets = read_preset_file(family) if family else {}
        sections += [(f"{family} preset", presets)]
        sections += [(f"{task} preset", presets.get("tasks", {}).get(task, {})) for task in tasks]
        with_memory = () if core is None else ("any", core)
        sections += [(f"{family} preset", presets.get("memory", {}).get(name, {})) for name in with_memory]
    layers = (
        Layer(origin, {key: value for key, value in section.get(name, {}).items() if name != "all" or key not in but})
        for origin, section in sections
        for name in ("all", *algorithms)
    )
    return [layer for layer in layers if layer.values]


def env_options(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key.removeprefix("env."): value for key, value in values.items() if key.startswith("env.")}


def out_folder(given: Any) -> Path | None:
    if not isinstance(given, str | os.PathLike | None):
        raise InputError(f"out={given} cannot be used: it should be a folder's path. Put it in quotes.")
    return None if given is None else Path(given).expanduser()


def merge(layers: Iterable[Layer], rates: Sequence[str] = ()) -> dict[str, Choice]:
    """`lr` stands for all of `rates`, bar one that is named in the same layer or a later one."""
    choices = {}
    for rank, layer in enumerate(layers):
        if "lr" in layer.values:
            choices |= dict.fromkeys(rates, Choice(layer.values["lr"], layer.origin, rank, named_by_user=False))
        choices |= {key: Choice(value, layer.origin, rank, layer.from_user) for key, value in layer.values.items()}
    return choices


def validate(model: type[Model], choices: Mapping[str, Choice], prefix: str = "", with_unused: bool = True) -> Model:
    """Build `model` from those of the choices that are its fields, after `prefix`."""
    try:
        settings = model(**{key: choices[prefix + key].value for key in model.names() if prefix + key in choices})
    except ValidationError as error:
        raise InputError(_explain(error, choices, prefix)) from None
    refuse_unused(settings.unused() if with_unused else {}, choices)
    return settings


def refuse_unused(unused: Mapping[str, str], choices: Mapping[str, Choice]) -> None:
    for key, cause in unused.items():
        deciding = choices.get(cause.partition("=")[0])
        # One that an earlier layer set, such as a saved config.yaml, has simply been overtaken.
        if key in choices and choices[key].named_by_user and (deciding is None or choices[key].rank >= deciding.rank):
            is_choice = "=" in cause and not cause.startswith("algorithm=")
            raise InputError(f"{key} does nothing with {cause}. Leave {'one of the two' if is_choice else 'it'} out.")


def _explain(error: ValidationError, choices: Mapping[str, Choice], prefix: str) -> str:
    problems = error.errors()
    if not problems[0]["loc"]:
        return f"{problems[0]['msg'].removeprefix('Value error, ').rstrip('.')}."
    key = f"{prefix}{problems[0]['loc'][0]}"
    if key not in choices:
        return f"{key} is needed, and has no default. Give it as {key}=VALUE."
    value, origin, _, named = choices[key]
    # A setting that takes a number or a list fails as both; the complaint that fits is the one to give.
    about_key = [problem for problem in problems if problem["loc"][0] == problems[0]["loc"][0]]
    problem = about_key[-1] if isinstance(value, list | tuple) else about_key[0]
    if problem["type"] == "tuple_type":
        complaint = f"should be a list, such as {'[64,64]' if key == 'hidden' else f'[{value}]'}"
    elif isinstance(value, list | tuple) and len(problem["loc"]) == 1 and problem["type"].endswith("_type"):
        complaint = "should be one value; a sweep has commas and no brackets or, in YAML and Python, goes in `sweep`"
    elif problem["type"] in ("int_parsing", "float_parsing"):
        complaint = "should be a number, such as 5 or 1e6"
        if str(value).lower() == "none":
            complaint += "; null is for none"
        elif "," in str(value):
            complaint += f"; several go in `sweep`, as in sweep: {{{key}: [1, 2]}}"
    else:
        complaint = problem["msg"].removeprefix("Value error, ").removeprefix("Input ").partition(", unable")[0]
    subject = "each entry" if isinstance(problem["loc"][-1], int) else "it"
    typed = key if named or not key.endswith("_lr") or "lr" not in choices else "lr"
    return f"{typed}={spell(value)} ({origin}) cannot be used: {subject} {complaint}."
