"""Settings as text. All of it is YAML 1.2, in which 3e-4 is a number, 010 is ten and no is a word."""

import decimal
import io
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError

from paceline.errors import InputError, one_line
from paceline.settings.yaml_limits import DEPTH_EXCEEDED, LimitedConstructor, YAMLLimitError

_VERBATIM = ("out", "config", "data", "init_from", "wandb.entity", "wandb.project", "wandb.group", "wandb.name")
_MAX_INTEGER_BITS = 256
"""Longer integers are formatted with an exponent. `str` raises for one of over 4,300 digits."""


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = LimitedConstructor
    yaml.default_flow_style = None
    yaml.representer.sort_base_mapping_type_on_output = False
    return yaml


def _parse_yaml(source: str | bytes) -> Any:
    """Return the value of `source`, or raise `YAMLLimitError`, `YAMLError` or `ValueError`."""
    try:
        return _yaml().load(source)
    except RecursionError:
        raise YAMLLimitError(DEPTH_EXCEEDED) from None
    except (LookupError, TypeError, AssertionError) as error:
        # ruamel.yaml raises these for `!!bool maybe`, an unhashable key and an unknown %YAML version.
        raise ValueError(f"it has an unusable tag, key or directive ({one_line(error)})") from None


def read_file(path: Path) -> dict[str, Any]:
    try:
        values = _parse_yaml(path.read_bytes())
    except YAMLLimitError as error:
        raise InputError(f"{path} {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except MarkedYAMLError as error:
        raise InputError(f"{path}, line {error.problem_mark.line + 1}, is not valid YAML: {error.problem}.") from None
    except (YAMLError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {str(error).splitlines()[0]}. Save it as plain UTF-8.") from None
    if not isinstance(values, dict | None):
        raise InputError(f"{path} should hold one `key: value` on each line, with a space after the colon.")
    return values or {}


def read_assignments(words: Iterable[str]) -> dict[str, Any]:
    """
    >>> read_assignments(["lr=3e-4", "hidden=[64,64]", "out=007"])
    {'lr': 0.0003, 'hidden': [64, 64], 'out': '007'}
    >>> read_assignments(["lr=1e-3,1e-4", "hidden=[8],[8,8]"])
    {'sweep': {'lr': [0.001, 0.0001], 'hidden': [[8], [8, 8]]}}
    """
    values: dict[str, Any] = {}
    swept: dict[str, list[Any]] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not (key and equals and text):
            raise InputError(f"Cannot read {word!r}. Write each setting as key=value, with no spaces.")
        if key in values or key in swept:
            raise InputError(f"{key} is given twice. Keep one.")
        if key not in _VERBATIM and re.search(r",0\d", text):
            raise InputError(f"{word} is unclear, as commas make a sweep. Write a number as 1e6 or 0.001.")
        each = _values_in(key, text)
        if len(each) == 1:
            values[key] = each[0]
        else:
            swept[key] = each
    if swept and "sweep" in values:
        raise InputError("sweep is given twice, once with commas. Keep one.")
    return values | ({"sweep": swept} if swept else {})


def _values_in(key: str, text: str) -> list[Any]:
    if key in _VERBATIM:
        return text.split(",") if key in ("data", "init_from") and not os.path.lexists(text) else [text]
    try:
        return _parse_yaml(f"[{text}]") if "," in text else [_parse_yaml(text)]
    except YAMLLimitError as error:
        raise InputError(f"The value of {key} {error}.") from None
    except (YAMLError, ValueError):
        raise InputError(f"Cannot read the value in {key}={text}. Write a list as [64,64], with no spaces.") from None


def to_yaml(values: Mapping[str, Any]) -> str:
    text = io.StringIO()
    # An inner list or mapping stays on one line; the settings themselves take a line each.
    _yaml().dump(dict(values), text)
    return text.getvalue()


def spell(value: Any) -> str:
    """A value as it is typed on the command line.

    >>> spell((64, 64)), spell(None), spell(True)
    ('[64,64]', 'null', 'true')
    """
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spell, value))}]"
    if isinstance(value, int) and value.bit_length() > _MAX_INTEGER_BITS:
        return f"{decimal.Decimal(value):.3e}"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
