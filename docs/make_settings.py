"""Writes settings.md from the classes that declare the settings.

python docs/make_settings.py
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from paceline import plugins
from paceline.algorithms import ALGORITHMS
from paceline.algorithms.base import Algorithm, OffPolicy
from paceline.algorithms.from_data import FromData
from paceline.algorithms.remembering import Remembering
from paceline.fields import Settings
from paceline.networks.memory import CORES
from paceline.settings.operation import Operation
from paceline.settings.run import OF_DATA, RunSettings
from paceline.settings.text import spell

PAGE = Path(__file__).with_name("settings.md")
OPENING = """<!-- Written by docs/make_settings.py. Edit the settings' docstrings, and run it. -->
# Settings

These are the defaults before any [preset](envs.md#presets); `paceline show ALGORITHM ENV` gives those of a run.
[Usage](usage.md#settings) says how to give them. Described elsewhere are [`out`](usage.md#the-run-folder),
[`env.KEY`](envs.md), [`sweep`](studies.md#sweeps) and [`launcher`](studies.md#clusters), and the settings of
[`eval`](deploying.md#evaluating), [`collect`](datasets.md#collecting) and [`report`](studies.md#the-report)."""
GROUPS = {
    Algorithm: "Every algorithm",
    Remembering: "With rollouts",
    OffPolicy: "With replay",
    FromData: "With a dataset",
}
KINDS = {name: plugins.load(entry.reference).value for name, entry in ALGORITHMS.items()}


def spelt(value: Any) -> str:
    return f"{value:_}" if isinstance(value, int) and value >= 10_000 else spell(value)


def defaults(kind: type[Settings]) -> dict[str, Any]:
    """With an algorithm's for the run, and less those that are worked out from other settings."""
    fields = {key: kind.model_fields[name] for key, name in kind.names().items()}
    values = {key: field.default for key, field in fields.items() if field.default_factory is None}
    return values | dict(getattr(kind, "run_defaults", {}))


def table(kind: type[Settings], keys: Iterable[str], prefix: str = "") -> list[str]:
    values = {key: f"`{spelt(value)}`" for key, value in (defaults(RunSettings) | defaults(kind)).items()}
    meanings = {key: kind.meaning(key) or RunSettings.meaning(key) for key in keys}
    rows = [f"| `{prefix}{key}` | {values.get(key, '')} | {meaning} |" for key, meaning in meanings.items()]
    return ["\n".join(["| Setting | Default | Meaning |", "|---|---|---|", *rows])] if rows else []


def line(label: str, values: Mapping[str, Any], prefix: str = "") -> list[str]:
    pairs = ", ".join(f"`{prefix}{key}={spelt(value)}`" for key, value in values.items())
    return [f"{label}: {pairs}."] if values else []


def link(title: str) -> str:
    return f"[{title}](#{title.lower().replace(' ', '-')})"


def own(name: str, kind: type[Settings], keys: Iterable[str], seen: dict[Any, str], prefix: str = "") -> list[str]:
    """A setting is described under the first class that has it, and the others point there."""
    places: dict[str, dict[str, Any]] = {}
    for key in keys:
        parents = (each for each in kind.__mro__[::-1] if issubclass(each, Settings))
        declarer = next(each for each in parents if each.meaning(key) == kind.meaning(key))
        places.setdefault(seen.setdefault((declarer, key), name), {})[key] = defaults(kind)[key]
    described = table(kind, places.pop(name, {}), prefix)
    return described + [text for place, values in places.items() for text in line(f"As {link(place)}", values, prefix)]


def differing(values: Mapping[str, Any], usual: Mapping[str, Any]) -> list[str]:
    return line("Other defaults", {key: value for key, value in values.items() if usual.get(key, value) != value})


def algorithm(name: str, seen: dict[Any, str]) -> list[str]:
    kind = KINDS[name]
    bases = {each: f"of {link(other)}" for other, each in KINDS.items() if kind.__bases__ == (each,)}
    bases = bases or {group: link(title).lower() for group, title in GROUPS.items() if issubclass(kind, group)}
    shared = defaults(RunSettings) | {key: value for base in bases for key, value in defaults(base).items()}
    refused = [key for key, cause in kind().unused().items() if cause == f"algorithm={name}"]
    values = {key: value for key, value in defaults(kind).items() if key not in refused}
    whose = " and ".join(text for base, text in bases.items() if base is not Algorithm)
    but = f", except {', '.join(f'`{key}`' for key in refused)}" if refused else ""
    return [
        f"### {name}",
        f"{ALGORITHMS[name].summary}. It has the settings {whose}{but}.",
        *own(name, kind, [key for key in values if key in kind.names() and key not in shared], seen),
        *differing(values, shared),
        *(text for action, each in kind.defaults_by_action.items() for text in line(f"With {action} actions", each)),
    ]


def page() -> str:
    operation, seen = Operation.names(), {}
    parts = [OPENING, "## Shared settings", "### Every run"]
    parts += table(RunSettings, [key for key in RunSettings.names() if key not in (*operation, *OF_DATA)])
    parts += ["### Saving, tracking and hardware", "These are no part of a run's identity, so `resume` takes them."]
    parts += table(RunSettings, operation)
    for group, title in GROUPS.items():
        parents = [each for each in GROUPS if each is not group and issubclass(group, each)]
        inherited = {key: value for each in (RunSettings, *parents) for key, value in defaults(each).items()}
        keys = [key for key in OF_DATA if group is FromData and key not in operation]
        keys += [key for key in group.names() if key not in inherited]
        rest = {key: value for key, value in defaults(group).items() if key not in keys}
        parts += [f"### {title}", *table(group, keys), *differing(rest, inherited)]
    parts += ["## Algorithms", *(text for name in ALGORITHMS for text in algorithm(name, seen)), "## Memory cores"]
    for name, reference in CORES.items():
        kind = plugins.load(reference).value
        parts += [f"### {name}", *own(name, kind, kind.names(), seen, "memory.")]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
