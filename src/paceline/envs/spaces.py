"""An env's two spaces, and how its observations become what networks see."""

import dataclasses
import functools
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from pydantic import TypeAdapter

from paceline.envs import actions
from paceline.envs.actions import Actions, Continuous
from paceline.envs.observations import MASK, KeyPath, Mask, Observations, Part, Raw, parts_of
from paceline.errors import InputError
from paceline.networks.inputs import Features, Obs


class Spaces(NamedTuple):
    obs: Observations
    action: Actions

    @classmethod
    def from_gymnasium(
        cls,
        env: str,
        obs: gymnasium.Space,
        action: gymnasium.Space,
        info: Mapping[str, Any] | None = None,
        omitted_paths: Collection[KeyPath] = (),
        mask_key: str = MASK,
    ) -> "Spaces":
        """Convert the spaces `obs` and `action` of the env named `env`.

        `info` is that of one reset. The observation's entries at `omitted_paths` are left out. An action
        mask is looked for under `mask_key`.
        """
        parts, action_space, mask = tuple(parts_of(obs, env, omitted_paths)), actions.from_gymnasium(action, env), None
        if not parts:
            raise InputError(f"{env} has no numbers in its observation space, {obs}. Give it something to observe.")
        if not isinstance(action_space, Continuous):
            mask_at = functools.partial(
                Mask, action_space.size, key=mask_key, group_sizes=getattr(action_space, "sizes", ())
            )
            if isinstance(obs, gymnasium.spaces.Dict) and mask_key in obs.spaces:
                mask = _mask(env, action, mask_at("obs"), obs[mask_key].sample())
                parts = tuple(part for part in parts if part.path[0] != mask_key) or parts
            elif info and mask_key in info:
                mask = _mask(env, action, mask_at("info"), info[mask_key])
        return cls(Observations(parts, mask), action_space)

    @property
    def lacks_mask(self) -> bool:
        """Whether the actions could be masked but the first reset gave no mask, so a later one would be ignored."""
        return self.obs.mask is None and not isinstance(self.action, Continuous)

    def encode(self, raw: Raw) -> Obs:
        """Stored observations, with any leading axes, as vectors and channel-last images."""
        space = self.obs
        batch = raw[0].shape[: raw[0].ndim - len(space.layout[0][0])]
        arrays = {
            part.name: _encode(part, x.reshape(*batch, space.stack, *part.shape))
            for part, x in zip(space.parts, raw, strict=False)
        }
        features = arrays if space.parts[0].path else arrays[""]
        if space.mask is None:
            return Obs(features)
        mask = raw[-1].reshape(*batch, space.stack, -1)[..., -1, :]
        # An episode's last observation often allows nothing, and after a time limit it still needs a value.
        return Obs(features, mask | ~mask.any(-1, keepdims=True))

    def blank(self, batch: tuple[int, ...] = ()) -> Raw:
        return tuple(jnp.zeros(batch + shape, dtype) for shape, dtype in self.obs.layout)

    def blank_features(self) -> Features:
        return self.encode(self.blank()).features

    def to_json(self) -> dict[str, Any]:
        return {
            "obs": dataclasses.asdict(self.obs),
            "action": dataclasses.asdict(self.action),
            "kind": self.action.kind,
        }

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Spaces":
        kind = next(each for each in Actions.__args__ if each.kind == record["kind"])
        return cls(
            TypeAdapter(Observations).validate_python(record["obs"]),
            TypeAdapter(kind).validate_python(record["action"]),
        )


def _mask(env: str, space: gymnasium.Space, mask: Mask, example: Any) -> Mask:
    count = mask.flags(example).size
    if isinstance(space, gymnasium.spaces.MultiBinary) and 2 * count == mask.size:
        if np.asarray(example).dtype == bool:
            raise InputError(
                f"{env} has one true or false for each bit in its {MASK}, which can mean two things. Give 0 or 1 "
                "to fix a bit and 2 to leave it free, as Gymnasium does, or a pair of flags for each bit."
            )
        return dataclasses.replace(mask, of_bits=True)
    if count != mask.size:
        raise InputError(
            f"The {MASK} of {env} has {count} flags, and its action space has {mask.size} options. Give one for each."
        )
    return mask


def _encode(part: Part, x: Array) -> Array:
    """`x` is shaped [*batch, stack, *part.shape]."""
    batch = x.shape[: x.ndim - len(part.shape) - 1]
    if part.hidden:
        x = jnp.where(np.isin(np.arange(np.prod(part.shape, dtype=int)), part.hidden).reshape(part.shape), 0, x)
    if part.sizes:
        element = np.repeat(np.arange(len(part.sizes)), part.sizes)
        option = np.concatenate([start + np.arange(size) for size, start in zip(part.sizes, part.starts, strict=True)])
        x = x.reshape(*batch, -1, len(part.sizes))
        x = (x if len(part.sizes) == 1 else x[..., element]) == option
    if part.sides is None:
        x = x.reshape(*batch, -1)
    else:
        x = jnp.moveaxis(x, [len(batch) + 1 + side for side in part.sides], [len(batch), len(batch) + 1])
        x = jax.lax.collapse(x, len(batch) + 2)
    return x if part.pixels else x.astype(jnp.float32)
