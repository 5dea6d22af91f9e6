"""The settings that every run has, whatever its algorithm."""

import os
import secrets
from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, ValidationError, ValidatorFunctionWrapHandler, field_validator

from paceline.datasets.sources import Source
from paceline.fields import ADDED, Count, CountOrZero, PositiveShare, Real, Share
from paceline.settings.operation import Operation

LONGEST_LOG_INTERVAL = 10_000_000
"""In env steps. Sums between logs are float32, which counts exactly only up to 16 million."""
_MOST_SEEDS = 100_000
OF_DATA = ("data", "data_keys", "offline_updates", "data_episodes", "data_stride", "validation_episodes", "stream_data")

Seed = Annotated[CountOrZero, Field(lt=2**32)]
ActionBound = Real | tuple[Real, ...]


def _longer_phase(given: dict[str, Any]) -> int:
    return max(given["steps"], given["offline_updates"])


class RunSettings(Operation):
    steps: CountOrZero = 1_000_000
    """Env steps for each seed, summed over its env copies and rounded up to a whole rollout."""
    data: Annotated[Any, PlainSerializer(Source.name_of)] = None
    """A .h5, .hdf5 or .npz file, a Minari folder, minari:ID or ogbench:NAME; in Python, also a mapping of arrays."""
    data_keys: Annotated[dict[str, str] | None, ADDED] = None
    """The role of a key of the dataset, as data_keys.KEY=ROLE; for example next_observations, terminals or ignore."""
    offline_updates: CountOrZero = 0
    """Gradient steps on the dataset, before any env step."""
    data_episodes: Count | None = None
    """Learn from only this many of its episodes; null for all."""
    data_stride: Count = 1
    """Learn from only one step in this many."""
    validation_episodes: CountOrZero = 0
    """Episodes held out to log the losses on. With 0, OGBench's own validation file serves."""
    preset: Literal["published", "spaces", "fast"] = "published"
    """published, by the env's family; spaces, the default where that has none; fast, for a good score soon on a CPU."""
    seeds: Annotated[Count, Field(le=_MOST_SEEDS)] | tuple[Seed, ...] = 1
    """How many seeds to train, or a list of them such as [3,7]."""
    seed: Seed = 0
    """The first of those seeds; random draws one and records it."""
    envs: Count = 1
    """Env copies for each seed."""
    init_from: str | None = None
    """A run, or one of its evaluations/STEP folders, whose learnt state this one starts from."""
    frame_stack: Annotated[Count, Field(le=64)] = 1
    """How many of the latest observations the agent sees."""
    hide: tuple[int | str, ...] = ()
    """Elements of a vector observation that the agent may not see, such as [1,3]; in a Dict, KEY or KEY/INDEX."""
    envpool_filter: Annotated[bool, ADDED] = False
    """Hide EnvPool's privileged_state and obey its legal_action_mask; a new run on such an env sets it to true."""
    reset_seed_bits: Annotated[int, Field(ge=31, le=32), ADDED] = 32
    """Bits in the seed that a host env's reset is given; a new run sets it to 31, so that seeds fit in int32."""
    normalize_obs: bool = False
    """Standardise observations by their running mean and variance."""
    normalize_reward: bool = False
    """Scale rewards by the running size of the discounted return. Logged returns stay raw."""
    terminal_on_life_loss: Annotated[bool, ADDED] = False
    """On Atari, PPO, A2C and PQN do not bootstrap across a lost life. Returns are still whole games' scores."""
    normalizer: Annotated[Literal["standard", "scale-free"], ADDED] = "standard"
    """standard adds 1e-8 to variances and clips rewards, as CleanRL does; scale-free learns alike in any units."""
    obs_offset: Annotated[tuple[Real, ...], ADDED] = ()
    """Subtracted from each float element of an observation in float64, where float32 would round its changes away."""
    action_bounds: Annotated[Literal["declared", "auto"] | tuple[ActionBound, ActionBound], ADDED] = "declared"
    """[LOW,HIGH] to act within, each a number or a list. declared is the Box's; auto reads one past 1e6 as none."""
    log_every: Annotated[CountOrZero, Field(le=LONGEST_LOG_INTERVAL)] = Field(
        default_factory=lambda given: min(max(_longer_phase(given) // 50, 1), 1_000_000)
    )
    """Env steps, or offline updates, between rows of metrics; a fiftieth of the run unless set. 0 is the most, 1e7."""
    eval_every: CountOrZero = Field(default_factory=lambda given: max(_longer_phase(given) // 10, 1))
    """Env steps, or offline updates, between evaluations; a tenth of the run unless set. With 0, only at the end."""
    eval_episodes: Annotated[Count, Field(le=1_000_000)] = 10
    """Episodes in each evaluation."""
    eval_greedy: bool = True
    """Evaluate the greedy policy; with false, it explores as at the end of training."""
    eval_epsilon: Annotated[Share, ADDED] = 0.0
    """With eval_greedy=false, the probability that a random action replaces the policy's in an evaluation."""
    eval_envs: Count = 16
    """The most env copies that play them at once, for each seed."""
    eval_max_length: Annotated[Count, Field(lt=2**31)] = 100_000
    """Steps after which an evaluation episode is cut off, for envs that have no time limit."""
    score_fractions: Annotated[tuple[PositiveShare, ...], ADDED] = ()
    """The fractions of training whose evaluations are averaged for a benchmark's score; with [], the env's own."""

    @field_validator("score_fractions")
    @classmethod
    def _sort_fractions(cls, fractions: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(fractions)))

    @field_validator("seed", mode="before")
    @classmethod
    def _drawn(cls, seed: Any) -> Any:
        return secrets.randbelow(2**31) if seed == "random" else seed

    @field_validator("init_from", mode="before")
    @classmethod
    def _as_text(cls, run: Any) -> Any:
        return os.fspath(run) if isinstance(run, os.PathLike) else run

    @field_validator("action_bounds", mode="wrap")
    @classmethod
    def _explain_action_bounds(cls, bounds: Any, validate_type: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate_type(bounds)
        except ValidationError:
            raise ValueError("should be declared, auto, or finite bounds such as [-5,5] or [[0,-1],[10,1]]") from None

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: int | tuple[int, ...]) -> int | tuple[int, ...]:
        if isinstance(seeds, tuple) and not 0 < len(set(seeds)) == len(seeds):
            raise ValueError("should list at least one seed, and none twice")
        return seeds

    @property
    def seed_list(self) -> tuple[int, ...]:
        return (
            self.seeds if isinstance(self.seeds, tuple) else tuple((self.seed + i) % 2**32 for i in range(self.seeds))
        )

    def unused(self) -> dict[str, str]:
        unused = super().unused() | ({"eval_epsilon": "eval_greedy=true"} if self.eval_greedy else {})
        if not (self.normalize_obs or self.normalize_reward):
            unused["normalizer"] = "normalize_obs=false and normalize_reward=false"
        return unused | ({"seed": f"seeds={list(self.seeds)}"} if isinstance(self.seeds, tuple) else {})
