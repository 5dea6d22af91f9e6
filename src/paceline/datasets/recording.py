"""A dataset in the env's own units, whatever format it came from."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from paceline.errors import InputError, listing

_MAX_LISTED_KEYS = 30


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recording:
    """Episodes end to end, a row for each observation. A row's successor is the row after it."""

    name: str
    observations: Mapping[str, np.ndarray]
    """By the name of each part; "" if there is only one."""
    actions: np.ndarray
    rewards: np.ndarray | None
    terminated: np.ndarray
    """The step from this row must not bootstrap. That need not end the episode."""
    last: np.ndarray
    stepped: np.ndarray
    """The row is a step. If not, it is an episode's final observation."""
    acted: np.ndarray
    """Its action is a real one, which in OGBench a final observation has too."""
    physics: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """What OGBench works rewards out from."""
    spaces: tuple[gymnasium.Space, gymnasium.Space] | None = None
    env_id: str | None = None
    """Where it says that it was recorded."""
    scattered: bool = False
    """Its steps came in no order, so each stands as an episode of its own."""
    unread_keys: tuple[str, ...] = ()
    """The keys of the dataset that were not read."""
    warnings: tuple[str, ...] = ()
    """Sentences on how it was read, where another reading is possible."""

    def __post_init__(self) -> None:
        if not self.usable.any():
            raise InputError(f"{self.name} has no step whose next observation is known. Give longer episodes.")
        for key, array in self.arrays().items():
            # A sum makes no temporary array, and is finite in nearly every dataset.
            if array.dtype.kind == "f" and not np.isfinite(array.sum(dtype=np.float64)):
                self.refuse_any(~np.isfinite(array), key, "NaN or infinity", "Mend or drop that episode.")

    @property
    def usable(self) -> np.ndarray:
        """The steps that can be learnt from: all but a last one that would bootstrap from an unknown observation."""
        return self.stepped & (self.terminated | ~self.last)

    @property
    def starts(self) -> np.ndarray:
        return np.flatnonzero(np.roll(self.last, 1))

    def arrays(self) -> dict[str, np.ndarray]:
        named = {f"observations/{name}".rstrip("/"): array for name, array in sorted(self.observations.items())}
        return named | {"actions": self.actions} | ({} if self.rewards is None else {"rewards": self.rewards})

    def lengths(self) -> np.ndarray:
        return np.add.reduceat(self.stepped, self.starts, dtype=np.int64)

    def returns(self) -> np.ndarray | None:
        if self.rewards is None:
            return None
        return np.add.reduceat(np.where(self.stepped, self.rewards, 0), self.starts, dtype=np.float64)

    def refuse_any(self, faulty: np.ndarray, key: str, what: str, way_out: str) -> None:
        if faulty.any():
            row = int(np.unravel_index(np.argmax(faulty), faulty.shape)[0])
            episode = int(self.last[:row].sum())
            step = row - self.starts[episode]
            raise InputError(f"{self.name} has {what} in {key}, at step {step} of episode {episode}. {way_out}")

    def digest(self) -> str:
        digest = hashlib.sha256()
        for key, array in (self.arrays() | {"terminated": self.terminated, "last": self.last}).items():
            digest.update(f"{key}{array.shape}{array.dtype}".encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def describe(self) -> dict[str, Any]:
        def spread(values: np.ndarray) -> dict[str, float]:
            return {name: float(getattr(values, name)()) for name in ("mean", "std", "min", "max")}

        def describe_array(key: str, array: np.ndarray) -> dict[str, Any]:
            # The row of a final observation holds padding in place of an action and a reward.
            values = array[{"actions": self.acted, "rewards": self.stepped}.get(key, slice(None))]
            limits = {"min": float(values.min()), "max": float(values.max())}
            return {"shape": list(array.shape[1:]), "type": array.dtype.name, **limits}

        returns, lengths = self.returns(), self.lengths()
        return {
            "data": self.name,
            "episodes": len(lengths),
            "steps": int(lengths.sum()),
            "transitions": int(self.usable.sum()),
            "terminations": int((self.terminated & self.stepped).sum()),
            "return": None if returns is None else spread(returns),
            "length": spread(lengths),
            "arrays": {key: describe_array(key, array) for key, array in self.arrays().items()},
            "hash": self.digest(),
            "unread_keys": list(self.unread_keys),
            "remarks": self.get_warnings(),
        }

    def get_warnings(self) -> list[str]:
        """Return the sentences that `show` and `train` print on how the dataset was read."""
        warnings = list(self.warnings)
        if self.scattered:
            warnings.append(f"The rows of {self.name} are in no order, so its episode counts and returns mean nothing.")
        if not self.unread_keys:
            return warnings
        keys, other_count = [*self.unread_keys[:_MAX_LISTED_KEYS]], len(self.unread_keys) - _MAX_LISTED_KEYS
        keys += [f"{other_count:,} more"] if other_count > 0 else []
        return [*warnings, f"These keys of {self.name} are not read: {listing(keys, 'and')}."]


def by_part(tree: Any, prefix: str = "") -> dict[str, Any]:
    """The arrays of nested mappings and tuples, by path.

    >>> by_part({"a": {"b": 1}, "c": (2, 3)}), by_part(4)
    ({'a/b': 1, 'c/0': 2, 'c/1': 3}, {'': 4})
    """
    if not isinstance(tree, Mapping | tuple):
        return {prefix.removesuffix("/"): tree}
    children = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
    return {name: leaf for key, child in children for name, leaf in by_part(child, f"{prefix}{key}/").items()}


def get_parts(arrays: Mapping[str, np.ndarray], group: str) -> dict[str, np.ndarray]:
    """Return the members of `group` in `arrays` by name; the name is empty if `group` is a single array."""
    return {path[len(group) + 1 :]: array for path, array in arrays.items() if path.partition("/")[0] == group}


def nested(by_path: Mapping[str, Any], kind: Any) -> Any:
    """
    >>> nested({"a/b": 1, "a/c": 2, "d": 3}, dict), nested({"": 4}, dict)
    ({'a': {'b': 1, 'c': 2}, 'd': 3}, 4)
    """
    if "" in by_path:
        return by_path[""]
    split = [(*path.partition("/")[::2], leaf) for path, leaf in by_path.items()]
    return kind({key: nested({rest: leaf for first, rest, leaf in split if first == key}, kind) for key, *_ in split})


def with_final_observations(
    ends: np.ndarray, observations: Mapping[str, np.ndarray], terminated: np.ndarray, **steps: Any
) -> dict[str, Any]:
    """A recording's arrays, from `observations` with one more row in each episode than the rest have."""
    places = np.flatnonzero(ends) + 1
    padded = {key: None if x is None else np.insert(x, places, 0, 0) for key, x in steps.items()}
    last = np.insert(np.zeros(len(ends), bool), places, True)
    flags = {"terminated": np.insert(terminated, places, False), "last": last, "stepped": ~last, "acted": ~last}
    return {"observations": observations, **padded, **flags}
