"""What an adapter returns. Adapters only translate; resetting after an episode is done once, elsewhere."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from paceline.envs.banks import Bank
from paceline.envs.observations import Raw
from paceline.envs.spaces import Spaces
from paceline.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Env:
    name: str
    spaces: Spaces
    family: str | None = None
    """Which presets apply: the name of a file in settings/presets."""
    task: str | None = None
    """The ID in its registry."""
    digest: str | None = ""
    """Of the user's file, if it comes from one; None if it is a live object."""
    file: Path | None = None
    """That file, which a worker process has to run too."""
    score: Callable[[Mapping[str, float]], float] | None = None
    """The figure that its benchmark reports, from the means of finished episodes' `return` and `info`."""
    scored_at: tuple[float, ...] = (1,)
    """The shares of training whose evaluations that figure is the mean of."""
    time_limit: int | None = None
    has_lives: bool = False
    """Whether its steps report `life_lost`, as Atari games do."""
    label: Callable[[Mapping[str, np.ndarray]], tuple[np.ndarray, np.ndarray]] | None = None
    """Rewards and terminations for recorded states of its simulator."""
    text_values: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict, compare=False)
    """For each text entry of the observation, which networks never see, its distinct values at start-up."""
    privileged_names: tuple[str, ...] = ()
    """Entries of the observation that are left out because only a simulator could know them."""

    @property
    def remarks(self) -> list[str]:
        """Sentences on the entries of the observation that the agent does not see."""
        reasons = dict.fromkeys(self.text_values, "text") | dict.fromkeys(self.privileged_names, "simulator-only")
        return [
            f"The observation's {name} is {reason}, so the agent does not see it." for name, reason in reasons.items()
        ]

    def check_text_is_constant(self, hidden_names: Sequence[int | str]) -> None:
        """Raise an InputError if a text entry carries information, unless it is among `hidden_names`."""
        for name, values in self.text_values.items():
            if len(values) > 1 and name not in map(str, hidden_names):
                raise InputError(
                    f"The observation of {self.name} has text at {name} that varies ({values[0]!r:.80}, then "
                    f"{values[1]!r:.80}), and networks cannot read text. Encode it as numbers in a wrapper, or give "
                    f"hide=[{name}] to train without it."
                )

    def hiding(self, choices: Sequence[int | str]) -> "Env":
        omitted_names = (*self.text_values, *self.privileged_names)
        choices = [choice for choice in choices if str(choice) not in omitted_names]
        return dataclasses.replace(self, spaces=self.spaces._replace(obs=self.spaces.obs.hiding(choices)))

    def scored(self, metrics: dict[str, float]) -> dict[str, float]:
        for phase in ("train/", "eval/"):
            if self.score is not None and f"{phase}return" in metrics:
                means = {name.removeprefix(phase): mean for name, mean in metrics.items()}
                metrics = metrics | {f"{phase}score": self.score(means)}
        return metrics


def normalized_score(low: float, high: float) -> Callable[[Mapping[str, float]], float]:
    return lambda means: 100 * (means["return"] - low) / (high - low)


class Position(NamedTuple):
    obs: Raw
    state: Any


class Outcome(NamedTuple):
    position: Position
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]
    info: dict[str, Float[Array, ""]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompiledEnv(Env):
    """Pure functions for one copy. `step` takes the env's own action and never resets."""

    reset: Callable[[PRNGKeyArray], Position]
    step: Callable[[PRNGKeyArray, Any, Array], Outcome]
    costly_reset: bool = False
    """Its starts are then made only as they are needed, a pool at a time."""
    draw: Callable[[Any], np.ndarray] | None = None
    """A picture of one copy's state, made outside any compiled program."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class HostEnv(Env):
    bank: Callable[..., Bank]
    """Makes the given number of copies, in whichever process calls it. It also takes `seed_bits`."""
    camera: Callable[..., Bank]
    """Makes one copy that renders. It also takes `seed_bits`."""
    unfiltered: Mapping[str, Any] | None = None
    """For an EnvPool env with privileged state or a legal action mask: the fields for `envpool_filter=false`."""
    obs_offset: tuple[float, ...] | None = None
    """The value of that setting which its first observations call for; None if its bank takes no offsets."""
    step_seconds: float = 0.0
    """How long one copy's step keeps Python waiting; 0 if a bank spreads its copies over the cores by itself."""
