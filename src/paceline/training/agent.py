"""A policy together with its normaliser: all that acting needs, in training, evaluation and after."""

from typing import Any, NamedTuple

import jax
from jaxtyping import Array

from paceline.algorithms.base import Algorithm
from paceline.envs.observations import Raw
from paceline.envs.spaces import Spaces
from paceline.maths.statistics import NORMALIZERS, Moments, ScaleFreeMoments
from paceline.networks.inputs import Obs, Past
from paceline.networks.memory.recurrent import Recurrent

ObsMoments = Moments | dict[str, Moments]
"""One for each of an observation's features."""


class Agent(NamedTuple):
    policy: Any
    obs_moments: ObsMoments | None

    def blank_past(self, envs: int) -> Past | None:
        """For envs at the start of an episode. None without memory."""
        return self.policy.blank(envs) if isinstance(self.policy, Recurrent) else None

    def act(
        self, algorithm: Algorithm, spaces: Spaces, raw: Raw, past: Past | None, noise: Array | None
    ) -> tuple[Array, Past | None]:
        policy, obs = self.policy, observe(spaces, self.obs_moments, raw)
        if past is not None:
            (past, obs), policy = policy.step(past, obs), policy.heads
        return algorithm.act(policy, obs, noise), past


def noise_shape(algorithm: Algorithm, spaces: Spaces) -> tuple[int, ...]:
    return jax.eval_shape(lambda: algorithm.noise(spaces, jax.random.key(0), (), 1.0)).shape


def after(past: Past | None, ended: Any) -> Past | None:
    return None if past is None else Past(past.carry, ended)


def observe(spaces: Spaces, moments: ObsMoments | None, raw: Raw) -> Obs:
    """Stored observations as networks see them."""
    obs = spaces.encode(raw)
    if moments is None:
        return obs
    return obs._replace(arrays=jax.tree.map(lambda x, seen: seen.standardize(_to_float(x, seen)), obs.arrays, moments))


def first_moments(spaces: Spaces, normalizer: str = "standard") -> ObsMoments:
    return jax.tree.map(lambda x: NORMALIZERS[normalizer].start(x.shape), spaces.blank_features())


def add_to_moments(spaces: Spaces, moments: ObsMoments, raw: Raw) -> ObsMoments:
    return jax.tree.map(lambda x, seen: seen.add(_to_float(x, seen)), spaces.encode(raw).arrays, moments)


def _to_float(array: Array, moments: Moments) -> Any:
    """Return one encoded `array` in the units of its `moments`.

    Scale-free moments get bytes divided by 256, which is exact. They would amplify the rounding error of a division by
    255 in a constant pixel to ±1 or more, and that error depends on whether the backend uses a fused multiply-add.
    """
    return array / 256 if array.dtype == "uint8" and isinstance(moments, ScaleFreeMoments) else Obs(array).features
