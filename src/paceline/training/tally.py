"""Sums kept on the device between logs: finished episodes, and the algorithm's metrics."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from paceline.experience.transition import Transition

_RESERVED_NAMES = ("return", "length", "unfinished", "video")


class Tally(NamedTuple):
    episodes: Float[Array, "3 env"]
    """How many episodes have finished, and the sums of their returns and lengths."""
    info: dict[str, Float[Array, " env"]]
    metrics: dict[str, Array]
    """Summed element by element, since a reduction in every update would cost more than the update's loss."""

    def means(self, updates: int) -> list[dict[str, float]]:
        """What each lane logs, given a first axis of lanes. Nothing stands in for what has not happened."""

        def by_lane(arrays: dict[str, Array], reduce: Any) -> list[dict[str, float]]:
            columns = [reduce(np.reshape(x, (len(x), -1)), 1, np.float64).tolist() for x in arrays.values()]
            return [{name: column[i] for name, column in zip(arrays, columns, strict=True)} for i in range(len(totals))]

        totals, lanes = np.asarray(self.episodes, np.float64).sum(-1), []
        infos, metrics = by_lane(self.info, np.sum), by_lane(self.metrics if updates else {}, np.mean)
        for (count, returns, lengths), info, sums in zip(totals.tolist(), infos, metrics, strict=True):
            means = {name: total / updates for name, total in sums.items()}
            if count:
                info = {key: total / count for key, total in info.items()}
                means = episode_metrics("train", returns / count, lengths / count, info) | means
            lanes.append(means)
        return lanes


def follow_episodes(
    running: Float[Array, "3 env"], steps: Transition, discount: ArrayLike
) -> tuple[Float[Array, "3 env"], Float[Array, "3 time env"]]:
    """Each copy's return, length and discounted return: where they stand now, and after every step."""
    keep = jnp.stack([1.0, 1.0, discount])[:, None]
    gains = jnp.stack([steps.reward, jnp.ones_like(steps.reward), steps.reward], 1)

    def add(totals: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        totals = keep * totals + step[0]
        return jnp.where(step[1], 0, totals), totals

    running, history = jax.lax.scan(add, running, (gains, steps.ended))
    return running, history.swapaxes(0, 1)


def count_endings(tally: Tally, steps: Transition, returns: Array, lengths: Array, info: Mapping[str, Array]) -> Tally:
    def at_endings(values: Array) -> Array:
        return jnp.where(steps.ended, values, 0).sum(-2)

    episodes = tally.episodes + at_endings(jnp.stack([jnp.ones_like(steps.reward), returns, lengths]))
    return tally._replace(episodes=episodes, info={key: tally.info[key] + at_endings(info[key]) for key in info})


def episode_metrics(phase: str, mean_return: Any, mean_length: Any, info: Mapping[str, Any]) -> dict[str, float]:
    return {f"{phase}/return": float(mean_return), f"{phase}/length": float(mean_length)} | info_metrics(phase, info)


def info_metrics(phase: str, info: Mapping[str, Any]) -> dict[str, float]:
    """Return the finite values of `info` under `phase`. A key that one of our metrics has gets the prefix `info_`."""
    metrics = {}
    for key, value in sorted(info.items()):
        name = key
        while name in _RESERVED_NAMES or (name != key and name in info):
            name = f"info_{name}"
        if math.isfinite(value):
            metrics[f"{phase}/{name}"] = float(value)
    return metrics


class InfoTally:
    """The same for a host env's `info`, whose keys are only known as they turn up."""

    def __init__(self) -> None:
        self.totals: dict[str, tuple[float, float]] = {}
        """The sum and the count for each key."""

    def add(self, info: Mapping[str, float]) -> None:
        for key, value in info.items():
            total, count = self.totals.get(key, (0.0, 0))
            self.totals[key] = (total + value, count + 1)

    def means(self) -> dict[str, float]:
        return {key: total / count for key, (total, count) in self.totals.items() if count}
