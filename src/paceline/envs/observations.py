"""Observation spaces. However an env nests its observation, inside it is a flat tuple of arrays.

Worker processes import this, so it does not import JAX. `xp` is NumPy, or JAX's NumPy in a compiled env.
"""

import dataclasses
import functools
import math
import reprlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal

import gymnasium
import numpy as np

from paceline.envs.conversion import (
    InvalidValueError,
    cast_exactly,
    is_safe_float64,
    raise_for_element,
    to_numeric_array,
)
from paceline.errors import InputError, one_line

MASK = "action_mask"
LATE_MASK_MESSAGE = (
    f"info[{MASK!r}] is present after a step but not after a reset, so first actions could not respect it. Return it "
    f"from every reset too or, in a compiled env, as the key {MASK} of a Dict observation"
)
_SMALLEST_IMAGE_SIDE = 5
_INTEGER_TYPES = (int, np.integer)

Raw = tuple[Any, ...]
"""An observation as it is stored: an array for each part, and last the action mask, if there is one."""
Layout = tuple[tuple[tuple[int, ...], str], ...]
"""The shape and type of each of those arrays."""
KeyPath = tuple[str | int, ...]
"""The keys and indices that lead through nested Dicts and Tuples to one entry."""


@dataclasses.dataclass(frozen=True)
class Part:
    """One array of an observation, found by following `path` through Dicts and Tuples."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    path: KeyPath = ()
    pixels: bool = False
    """Bytes up to 255, which networks see in [0, 1]."""
    sizes: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    """Each element is one of `size` integers from `start`, and networks see it one-hot."""
    hidden: tuple[int, ...] = ()
    """Elements, counted flat, that networks see as zero."""
    offset: tuple[float, ...] = ()
    """Subtracted from the elements, counted flat, in float64 and before they are stored."""

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path))

    @property
    def sides(self) -> tuple[int, int] | None:
        """The axes of its height and width, if it is an image. All its other axes hold channels.

        >>> [Part(shape, "uint8").sides for shape in [(84, 84), (64, 64, 3), (3, 64, 48), (4, 64, 64, 3), (128,)]]
        [(0, 1), (0, 1), (1, 2), (1, 2), None]
        """
        match self.shape:
            case (_, _) if self.dtype == "uint8":
                first = 0
            case (a, b, c):
                first = int(a < min(b, c) and (a <= 4 or b == c))
            case (_, _, _, _):
                first = 1
            case _:
                return None
        is_image = not self.sizes and min(self.shape[first : first + 2]) >= _SMALLEST_IMAGE_SIDE
        return (first, first + 1) if is_image else None

    def __str__(self) -> str:
        kind = f"choices among {list(self.sizes)} from {list(self.starts)}" if self.sizes else self.dtype
        return f"{self.name} {kind}{list(self.shape) if self.shape and not self.sizes else ''}".lstrip()

    def take(self, obs: Any) -> Any:
        try:
            for key in self.path:
                obs = obs[key]
        except (LookupError, TypeError, ValueError) as error:
            raise InvalidValueError(
                f"observation is not nested as its space says, which has an entry at {self.name} ({one_line(error)})"
            ) from None
        return obs

    def read(self, obs: Any) -> Any:
        """Return this part of one observation `obs`, as a value that an array of its dtype stores unaltered.

        This runs for every step of a host env, so the usual cases do not go through `convert`.
        """
        value = self.take(obs) if self.path else obs
        if self.sizes:
            is_valid = isinstance(value, _INTEGER_TYPES) and int(value) in self._scalar_range
        elif is_valid := type(value) is np.ndarray and value.shape == self.shape and not self.offset:
            is_valid = value.dtype == self._dtype or (self.dtype == "float32" and is_safe_float64(value))
        return value if is_valid else self.convert(value)

    def convert(self, value: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Any:
        """Return `value`, which has the leading axes `batch`, as an array of `xp` in this part's dtype.

        Raises:
            InvalidValueError: If it has another shape, or an element that the dtype or a discrete space excludes.
        """
        array = to_numeric_array(value, self._label, xp)
        if array.shape != batch + self.shape:
            raise InvalidValueError(f"{self._label} has shape {array.shape}, but its space says {batch + self.shape}")
        if self.offset:
            array = array - np.reshape(self.offset, self.shape)
        array = cast_exactly(array, self._dtype, self._label, xp)
        if self.sizes and isinstance(array, np.ndarray):
            low, high = self._discrete_bounds
            if (is_outside := (array < low) | (array > high)).any():
                first, last = (np.broadcast_to(bound, array.shape)[is_outside][0] for bound in (low, high))
                raise_for_element(array, is_outside, self._label, f"outside its space's range of {first} to {last}")
        return array

    def restore_offset(self, stored: np.ndarray) -> np.ndarray:
        """Return the env's own values for `stored` ones, which may have leading axes; float64 if there is an offset."""
        return stored + np.reshape(self.offset, self.shape) if self.offset else stored

    @functools.cached_property
    def _dtype(self) -> np.dtype:
        return np.dtype(self.dtype)

    @functools.cached_property
    def _scalar_range(self) -> range:
        return range(0) if self.shape else range(self.starts[0], self.starts[0] + self.sizes[0])

    @functools.cached_property
    def _label(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    @functools.cached_property
    def _discrete_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        low = np.reshape(self.starts, self.shape)
        return low, low + np.reshape(self.sizes, self.shape) - 1


@dataclasses.dataclass(frozen=True)
class Mask:
    """A flag for each of `size` options, set where the option is allowed."""

    size: int
    source: Literal["info", "obs"]
    of_bits: bool = False
    """Given as Gymnasium does for MultiBinary: for each bit, 0 or 1 to fix it and 2 to leave it free."""
    key: str = dataclasses.field(default=MASK, compare=False)
    """Its key in `source`."""
    group_sizes: tuple[int, ...] = dataclasses.field(default=(), compare=False)
    """For MultiDiscrete actions, the number of options in each choice."""

    def read(self, obs: Any, info: Mapping[str, Any], batch: tuple[int, ...] = (), xp: Any = np) -> Any:
        """Return the flags of the mask in the env's `obs` or `info`, converted as by `convert`."""
        try:
            value = (info if self.source == "info" else obs)[self.key]
        except (LookupError, TypeError):
            raise InvalidValueError(
                f"{self.source}[{self.key!r}] is missing; an env with a mask returns it from every reset and step"
            ) from None
        is_flat = type(value) is np.ndarray and value.shape == (*batch, self.size) and not self.of_bits
        # The usual types, bool and int8, are checked quickly: no byte has its sign bit set.
        if is_flat and value.dtype.char in "?b" and value.tobytes().isascii():
            return value.astype(bool)
        return self.convert(value, batch, xp)

    def convert(self, value: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Any:
        """Return the flags for the mask `value`, which has the leading axes `batch`, as an array of `xp`.

        Raises:
            InvalidValueError: If it does not have a valid flag for each option.
        """
        groups = value if isinstance(value, tuple) and value else (value,)
        arrays = tuple([to_numeric_array(group, self.key, xp) for group in groups])
        sizes = tuple([math.prod(array.shape[len(batch) :]) for array in arrays])
        is_grouped = len(sizes) == len(self.group_sizes) > 1 and not self.of_bits
        if (
            sum(sizes) * (1 + self.of_bits) != self.size
            or (is_grouped and sizes != self.group_sizes)
            or (batch and any(array.shape[: len(batch)] != batch for array in arrays))
        ):
            shapes = " and ".join(str(array.shape) for array in arrays)
            options = reprlib.repr(list(self.group_sizes)) if is_grouped else self.size
            raise InvalidValueError(f"{self.key} has shape {shapes}, and needs a flag for each of {options} options")
        for array in arrays:
            if isinstance(array, np.ndarray) and array.dtype.kind != "b":
                # A mask of logits or probabilities would be misread: 0 forbids an option, and -inf would allow it.
                is_invalid = array < 0 if array.dtype.kind in "iu" else ~(array >= 0) | (np.floor(array) != array)
                if np.count_nonzero(is_invalid := is_invalid | (array > 2) if self.of_bits else is_invalid):
                    raise_for_element(array, is_invalid, self.key, f"not 0{', 1 or 2' if self.of_bits else ' or 1'}")
        return self.flags(arrays if len(arrays) > 1 else arrays[0], batch, xp)

    def flags(self, given: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Any:
        """
        >>> Mask(5, "info").flags(([1, 0], [0, 1, 1])).tolist()
        [True, False, False, True, True]
        >>> Mask(6, "info", of_bits=True).flags([0, 1, 2]).tolist()
        [True, False, False, True, True, True]
        """
        if isinstance(given, tuple):
            return xp.concatenate([self.flags(each, batch, xp) for each in given], -1)
        given = xp.asarray(given)
        return (xp.stack([given != 1, given != 0], -1) if self.of_bits else given != 0).reshape(*batch, -1)


@dataclasses.dataclass(frozen=True)
class Observations:
    parts: tuple[Part, ...]
    mask: Mask | None = None
    stack: int = 1
    """How many of the latest observations an agent sees. If several, each array has an axis for them, oldest first."""

    @property
    def frame_layout(self) -> Layout:
        mask = () if self.mask is None else (((self.mask.size,), "bool"),)
        return (*((part.shape, part.dtype) for part in self.parts), *mask)

    @property
    def layout(self) -> Layout:
        return tuple(((self.stack,) * (self.stack > 1) + shape, dtype) for shape, dtype in self.frame_layout)

    def __str__(self) -> str:
        return ", ".join([*map(str, self.parts), *([] if self.mask is None else [f"{MASK} in {self.mask.source}"])])

    def hiding(self, choices: Sequence[int | str]) -> "Observations":
        """Each choice is a part's name, `NAME/INDEX`, or just an index if there is one part.

        >>> space = Observations((Part((2,), path=("at",)), Part((3,), path=("speed",))))
        >>> [part.hidden for part in space.hiding(["speed", "at/1"]).parts]
        [(1,), (0, 1, 2)]
        """
        vectors = {part.name: range(math.prod(part.shape)) for part in self.parts if part.sides is None}
        meanings = {name: [(name, i) for i in elements] for name, elements in vectors.items() if name}
        meanings |= {f"{name}/{i}".lstrip("/"): [(name, i)] for name, elements in vectors.items() for i in elements}
        if unknown := [choice for choice in choices if str(choice) not in meanings]:
            forms = [f"{name}/0 to {name}/{each[-1]}" if name else f"0 to {each[-1]}" for name, each in vectors.items()]
            raise InputError(f"hide has {unknown[0]}, and the observation's vectors have {', '.join(forms) or 'none'}.")
        chosen = sorted({element for choice in choices for element in meanings[str(choice)]})
        parts = (
            dataclasses.replace(part, hidden=tuple(i for name, i in chosen if name == part.name)) for part in self.parts
        )
        return dataclasses.replace(self, parts=tuple(parts))

    @property
    def has_images(self) -> bool:
        return any(part.sides for part in self.parts)

    def split(self, obs: Any, info: Mapping[str, Any], batch: tuple[int, ...] = (), xp: Any = np) -> list[Any]:
        """Return one frame's arrays, from the env's own `obs` and `info`, which have the leading axes `batch`.

        Raises:
            InvalidValueError: If the conversion would alter a value.
        """
        arrays = [part.convert(part.take(obs), batch, xp) for part in self.parts]
        if self.mask is not None:
            arrays.append(self.mask.read(obs, info, batch, xp))
        return arrays


def iterate_leaf_spaces(space: gymnasium.Space, path: KeyPath = ()) -> Iterator[tuple[KeyPath, gymnasium.Space]]:
    """Yield each space within `space` that is no Dict or Tuple, with its path of keys appended to `path`."""
    if isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
        for key, inner in space.items() if isinstance(space, gymnasium.spaces.Dict) else enumerate(space):
            yield from iterate_leaf_spaces(inner, (*path, key))
    else:
        yield path, space


def find_text_parts(space: gymnasium.Space) -> list[Part]:
    """Return the string-valued entries of a Dict or Tuple `space`, such as Text or MiniGrid's MissionSpace."""
    leaves = iterate_leaf_spaces(space)
    return [Part((), "str", path) for path, leaf in leaves if path and getattr(leaf.dtype, "kind", None) == "U"]


def parts_of(space: gymnasium.Space, env: str, omitted_paths: Collection[KeyPath] = ()) -> Iterator[Part]:
    """Yield a part for each array in `space`, except those at `omitted_paths`. `env` is the name in errors."""
    for path, leaf in iterate_leaf_spaces(space):
        if path in omitted_paths:
            continue
        match leaf:
            case gymnasium.spaces.Discrete():
                yield Part((), "int32", path, sizes=(int(leaf.n),), starts=(int(leaf.start),))
            case gymnasium.spaces.MultiDiscrete():
                sizes, starts = (tuple(each.ravel().tolist()) for each in (leaf.nvec, leaf.start))
                yield Part(leaf.shape, "int32", path, sizes=sizes, starts=starts)
            case gymnasium.spaces.MultiBinary():
                yield Part(leaf.shape, "uint8", path)
            case gymnasium.spaces.Box():
                dtype = np.dtype(np.uint8 if leaf.dtype == np.bool_ else leaf.dtype)
                pixels = dtype == np.uint8 and bool(np.all(leaf.high == 255))
                if math.prod(leaf.shape):
                    yield Part(leaf.shape, dtype.name if dtype.itemsize < 4 else "float32", path, pixels)
            case _:
                raise InputError(
                    f"{env} has a {type(leaf).__name__} space {f'at {Part((), path=path).name} in' if path else 'as'} "
                    "its observations, which has no fixed array form. Use Box, Discrete, MultiDiscrete, MultiBinary, "
                    "or a Dict or Tuple of those."
                )
