"""The types that settings are declared with."""

import math
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

ADDED = "added since the first release"
"""Marks a setting, as `Annotated[T, ADDED]`. Its default must be the behaviour of runs that were stored without it,
and at that default it is left out of a run's digest, so that existing commands keep their run directory."""


class Settings(BaseModel):
    """Frozen, validated settings. The docstring under a field is what `paceline show` prints."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def names(cls) -> dict[str, str]:
        """The fields, by the names that users give them."""
        return {field.alias or name: name for name, field in cls.model_fields.items()}

    @classmethod
    def meaning(cls, key: str) -> str:
        """A field's description. A subclass that only changes the default inherits it."""
        name = cls.names().get(key, "")
        fields = (parent.model_fields.get(name) for parent in cls.__mro__ if issubclass(parent, Settings))
        return next((" ".join(field.description.split()) for field in fields if field and field.description), "")

    def get_added_names_at_default(self) -> set[str]:
        """Return the names of the settings marked `ADDED` that have their default value."""
        fields = type(self).model_fields.items()
        return {name for name, field in fields if ADDED in field.metadata and getattr(self, name) == field.default}

    def unused(self) -> dict[str, str]:
        """Settings that the others leave without effect, each with the `key=value` that does so."""
        return {}


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _check_integer(value: Any) -> Any:
    """Reject a `value` outside the range of int64, which pydantic would describe as an unparsable string."""
    if isinstance(value, int | float) and _MAX_INTEGER < abs(value) < math.inf:
        raise ValueError(f"should be less than {_MAX_INTEGER:.1e}" if value > 0 else "should not be negative")
    return _not_a_flag(value)


MAX_WIDTH = 1_000_000
_MAX_INTEGER = 2**63 - 1
_NUMBER, _INTEGER = BeforeValidator(_not_a_flag), BeforeValidator(_check_integer)

Count = Annotated[int, Field(ge=1), _INTEGER]
CountOrZero = Annotated[int, Field(ge=0), _INTEGER]
Interval = Annotated[int, Field(ge=1, lt=2**31), _INTEGER]
Width = Annotated[int, Field(ge=1, le=MAX_WIDTH), _INTEGER]
"""The length of an array axis inside a network."""
SmallCount = Annotated[int, Field(ge=1, le=10_000), _INTEGER]
"""A count that tracing iterates over in Python, before any memory check can reject it."""
Real = Annotated[float, _NUMBER]
Positive = Annotated[float, Field(gt=0), _NUMBER]
NonNegative = Annotated[float, Field(ge=0), _NUMBER]
Share = Annotated[float, Field(ge=0, le=1), _NUMBER]
PositiveShare = Annotated[float, Field(gt=0, le=1), _NUMBER]
