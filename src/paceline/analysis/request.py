"""The settings of a report."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from paceline.errors import refuse_unknown
from paceline.fields import Count, Real, Settings
from paceline.settings.layers import Layer, merge, validate
from paceline.settings.text import read_file

_AS_LIST = BeforeValidator(lambda given: [given] if isinstance(given, str | os.PathLike) else given)
_FROM_FILE = BeforeValidator(
    lambda given: read_file(Path(given).expanduser()) if isinstance(given, str | os.PathLike) else given
)


class Request(Settings):
    out: Annotated[tuple[Path, ...], _AS_LIST] = ()
    overwrite: bool = False
    metric: Annotated[tuple[str, ...], _AS_LIST] = ()
    x: Literal["env_steps", "updates", "seconds"] | None = None
    references: Annotated[Mapping[str, tuple[Real, Real]], _FROM_FILE] | None = None
    top: Annotated[Count, Field(le=28)] = 8

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Request":
        refuse_unknown("report", settings, cls.names(), "See paceline report --help.")
        return validate(cls, merge([Layer("argument", settings, from_user=True)]))
