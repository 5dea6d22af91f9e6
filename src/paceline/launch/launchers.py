"""The `launcher` setting. It says where runs are trained, and is not saved with them."""

import dataclasses
from typing import Annotated, Any

from pydantic import Field

from paceline.errors import InputError, did_you_mean, listing
from paceline.fields import Count, CountOrZero, NonNegative, Settings
from paceline.settings.layers import Layer, merge, validate

Word = Annotated[str, Field(pattern=r"^[\w.,:@/&|+-]+$", coerce_numbers_to_str=True)]


class Local(Settings):
    pass


class Cluster(Settings):
    cpus: Count | None = None
    gpus: NonNegative | None = None
    retries: CountOrZero = 3


class Ray(Cluster):
    address: str | None = None


class Slurm(Cluster):
    gpus: CountOrZero | None = None
    retries: CountOrZero = 100
    minutes: Count = 240
    memory_gb: Count | None = None
    partition: Word | None = None
    account: Word | None = None
    qos: Word | None = None
    constraint: Word | None = None
    parallel: Count = 256
    wait: bool = True


Launcher = Local | Ray | Slurm
_KINDS: dict[Any, type[Launcher]] = {"local": Local, "ray": Ray, "slurm": Slurm}


def taken_from(layers: list[Layer]) -> tuple[Launcher, list[Layer]]:
    """The launcher, and the layers without its settings."""
    choices = merge(layers)
    name, rank = (choices["launcher"].value, choices["launcher"].rank) if "launcher" in choices else ("local", 0)
    if not isinstance(name, str) or name not in _KINDS:
        raise InputError(f"There is no launcher {name}. {did_you_mean(str(name), _KINDS, 'Give local, ray or slurm.')}")
    known = list(_KINDS[name].names())
    for key, choice in choices.items():
        group, dot, option = key.partition(".")
        # Those from a layer before the launcher's own were for another launcher.
        if group == "launcher" and dot and option not in known and choice.rank >= rank:
            hint = f"It has {listing(known, 'and')}." if known else "Give launcher=ray or launcher=slurm."
            raise InputError(f"launcher={name} has no setting {key}. {did_you_mean(option, known, hint, 'launcher.')}")
    return validate(_KINDS[name], choices, "launcher."), [*map(_without_launcher, layers)]


def _without_launcher(layer: Layer) -> Layer:
    others = {key: value for key, value in layer.values.items() if key.partition(".")[0] != "launcher"}
    return dataclasses.replace(layer, values=others)
