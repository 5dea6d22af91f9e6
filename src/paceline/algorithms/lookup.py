"""From what the user named to an algorithm's class."""

from typing import Any

from paceline import plugins
from paceline.algorithms import ALGORITHMS
from paceline.algorithms.base import OffPolicy, OnPolicy
from paceline.algorithms.from_data import FromData
from paceline.errors import InputError, did_you_mean

_NAMES = {entry.reference: name for name, entry in ALGORITHMS.items()}


def find_algorithm(reference: str | Any) -> plugins.Plugin:
    if isinstance(reference, str) and ":" not in reference and not plugins.is_file_reference(reference):
        if reference not in ALGORITHMS:
            hint = did_you_mean(reference, ALGORITHMS, f"There are {', '.join(ALGORITHMS)}, or give FILE.py:Class.")
            raise InputError(f"There is no algorithm {reference}. {hint}")
        reference = ALGORITHMS[reference].reference
    kind, name, digest, _ = plugins.load(reference)
    if not (isinstance(kind, type) and issubclass(kind, OnPolicy | OffPolicy)):
        raise InputError(
            f"{name} is not an algorithm. Give a name such as ppo, or a subclass of OnPolicy or OffPolicy."
        )
    missing = [*sorted(kind.__abstractmethods__), *([] if hasattr(kind, "action_spaces") else ["action_spaces"])]
    if missing:
        raise InputError(f"{name} is incomplete. Define {', '.join(missing)}.")
    return plugins.Plugin(kind, _NAMES[name], "") if name in _NAMES else plugins.Plugin(kind, name, digest)


def load_encoder(choice: Any) -> Any:
    """Import the encoder if `choice` is FILE.py:Name or module:Name, which validation refuses. Else return `choice`."""
    is_reference = isinstance(choice, str) and (":" in choice or plugins.is_file_reference(choice))
    return plugins.load(choice) if is_reference else choice


def lineage(kind: type) -> list[str]:
    """The built-in algorithms that a class is or descends from, oldest first. It gets their presets.

    Those of an online ancestor are no use with a dataset.
    """
    ancestors = (each for each in reversed(kind.__mro__) if issubclass(each, FromData) == issubclass(kind, FromData))
    references = (plugins.load(ancestor).name for ancestor in ancestors)
    return [_NAMES[reference] for reference in references if reference in _NAMES]
