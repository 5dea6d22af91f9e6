"""A request that holds a sweep, as one request for each of its runs."""

import collections
import dataclasses
import hashlib
import itertools
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from paceline import plugins
from paceline.errors import InputError
from paceline.settings.layers import Layer
from paceline.settings.operation import Operation
from paceline.settings.text import spell

MOST_RUNS = 10_000
_LONGEST_WORD = 60


class Point(NamedTuple):
    name: str
    """Of its folder; empty if nothing is swept."""
    values: dict[str, Any]
    layers: list[Layer]
    kind: tuple[int, ...]
    """Which of its values that are no numbers it has. Live objects cannot be told apart in any other way."""


def is_sweep(layers: list[Layer]) -> bool:
    return bool(_axes(layers))


def points(layers: list[Layer]) -> list[Point]:
    axes = _axes(layers)
    if (count := math.prod(len(values) for _, values in axes.values())) > MOST_RUNS:
        raise InputError(f"This sweep has {count:,} runs, and the limit is {MOST_RUNS:,}. Sweep fewer values.")
    words = [_words(key, values) for key, (_, values) in axes.items()]
    result = []
    for choice in itertools.product(*(range(len(values)) for _, values in axes.values())):
        values = {key: each[i] for (key, (_, each)), i in zip(axes.items(), choice, strict=True)}
        filled = [
            _filled(layer, {key: value for key, value in values.items() if axes[key][0] == rank})
            for rank, layer in enumerate(layers)
        ]
        name = "_".join(each[i] for each, i in zip(words, choice, strict=True) if len(each) > 1 or count == 1)
        kind = tuple(i for i, value in zip(choice, values.values(), strict=True) if not isinstance(value, int | float))
        result.append(Point(name, values, filled, kind))
    return result


def _filled(layer: Layer, values: dict[str, Any]) -> Layer:
    """With one value of each of its swept settings, in place of the sweep."""
    plain = {key: value for key, value in layer.values.items() if key != "sweep"}
    return dataclasses.replace(layer, values={**plain, **Layer.of_user(layer.origin, values).values})


def _axes(layers: list[Layer]) -> dict[str, tuple[int, list[Any]]]:
    """Each swept setting's layer and values. A plain value in a later layer takes its place."""
    axes: dict[str, tuple[int, list[Any]]] = {}
    for rank, layer in enumerate(layers):
        swept = {} if layer.values.get("sweep") is None else layer.values["sweep"]
        if not isinstance(swept, Mapping):
            raise InputError('sweep should map settings to lists of values, as in sweep={"lr": [1e-3, 3e-4]}.')
        axes = {key: each for key, each in axes.items() if key not in layer.values}
        for key in ("algorithm", "env"):
            if isinstance(names := layer.values.get(key), str) and "," in names:
                axes[key] = rank, _checked(key, [name.strip() for name in names.split(",")])
            elif isinstance(names, list):
                axes[key] = rank, _checked(key, names)
        for key, values in swept.items():
            if key in layer.values:
                raise InputError(f"{key} is given twice, once in the sweep. Keep one.")
            axes[str(key)] = rank, _checked(str(key), values)
    return axes


def _checked(key: str, values: Any) -> list[Any]:
    if key in ("out", *Operation.names()) or key.partition(".")[0] == "launcher":
        raise InputError(f"{key} does not shape results, so it cannot be swept. Give one value, or a list in brackets.")
    values = values.tolist() if hasattr(values, "tolist") else values
    if (
        not isinstance(values, list | tuple | range)
        or not values
        or len(values) > MOST_RUNS
        or any(isinstance(each, str) and not each for each in values)
    ):
        raise InputError(f"The sweep over {key} should be a list of 1 to {MOST_RUNS:,} values, none of them empty.")
    values = [each.item() if getattr(each, "shape", None) == () else each for each in values]
    if key == "seeds" and all(isinstance(each, int) for each in values):
        raise InputError(
            f"That would sweep the number of seeds. For those seeds in one run, write seeds={spell(values)}."
        )
    return values


def _words(key: str, values: list[Any]) -> list[str]:
    """What each value adds to a folder's name. They differ, also where a file system ignores case."""
    prefix = "" if key in ("algorithm", "env") else f"{key}="
    texts = (prefix + _text(key, value).strip("[]") for value in values)
    words = [re.sub(r"[^\w.=+-]+", "-", text)[:_LONGEST_WORD].strip(".") for text in texts]
    counts = collections.Counter(word.lower() for word in words)
    return [
        word if word and counts[word.lower()] == 1 else f"{word}-{_mark(value, i)}"
        for i, (word, value) in enumerate(zip(words, values, strict=True))
    ]


def _text(key: str, value: Any) -> str:
    if isinstance(value, Mapping):
        parts = {name: _text(key, each) for name, each in value.items() if not hasattr(each, "shape")}
        return "-".join(text if name == "name" else f"{name}={text}" for name, text in parts.items())
    if isinstance(value, str | os.PathLike):
        return Path(value).name if key in ("data", "init_from") else str(value).rpartition(":")[2]
    if isinstance(value, int | float | list | tuple | None):
        return spell(value)
    return _text(key, plugins.load(value).name)


def _mark(value: Any, place: int) -> str:
    """A name keeps its mark wherever it stands in the list."""
    return hashlib.sha256(str(value).encode()).hexdigest()[:6] if isinstance(value, str | os.PathLike) else str(place)
