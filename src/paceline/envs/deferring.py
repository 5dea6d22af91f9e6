"""Imports a library, but puts off those of its own imports that it seldom uses."""

import importlib
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is not self:
            return getattr(importlib.import_module(self.__name__), name)
        if (inner := f"{self.__name__}.{name}") in sys.modules:
            return sys.modules[inner]
        raise AttributeError(name)


def import_without(library: str, modules: Sequence[str]) -> ModuleType:
    """Each of `modules` is imported when the library first uses it. Nothing else sees a difference."""
    stand_ins = {name: _StandIn(name) for name in modules if name.partition(".")[0] not in sys.modules}
    sys.modules.update(stand_ins)
    try:
        return importlib.import_module(library)
    except (AttributeError, ImportError):
        pass  # Perhaps it needs one of them at once.
    finally:
        for name in stand_ins:
            del sys.modules[name]
    return importlib.import_module(library)
