"""Content hashes of the classes, functions, objects and arrays that are given in Python.

A fingerprint covers an object's state, the bytecode of its user code, and the globals, closures and modules that this
code refers to. Library code counts by name. It does not depend on addresses, line numbers or the process.
"""

import copyreg
import dis
import functools
import hashlib
import os
import re
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from paceline import imports

OBJECT_DESCRIPTION = re.compile(r"<\w+ from Python( [0-9a-f]+)?>")
_HEAP_TYPE_FLAG = 1 << 9
_SCALAR_TYPES = (str, int, float, Path, np.integer, np.floating, np.bool_, type(None))
_RANDOM_STATE_ATTRIBUTES = ("_np_random", "_np_random_seed")
"""Of Gymnasium's envs and spaces. Sampling changes them, and every reset seeds an env's again."""
_UNTRACEABLE_NAMES = imports.DYNAMIC_IMPORTERS | {"globals"}


def is_plain_data(value: Any) -> bool:
    """Return whether config.yaml can hold `value` without loss."""
    if isinstance(value, _SCALAR_TYPES):
        return True
    if isinstance(value, dict):
        return all(map(is_plain_data, (*value, *value.values())))
    return isinstance(value, list | tuple) and all(map(is_plain_data, value))


def iterate_strings(value: Any) -> Iterator[str]:
    """Yield the strings and paths in `value`, at any depth of lists and mappings, keys included."""
    if isinstance(value, str | bytes | os.PathLike):
        yield os.fsdecode(value)
    elif isinstance(value, Mapping | list | tuple | set | frozenset):
        for item in value.items() if isinstance(value, Mapping) else value:
            if type(item) not in (int, float):  # An option can be a long list of numbers.
                yield from iterate_strings(item)


def describe_object(value: Any, fingerprint: str | None) -> str:
    """Return the text that stands for `value` in config.yaml, which matches `OBJECT_DESCRIPTION`."""
    return f"<{type(value).__name__} from Python{f' {fingerprint[:16]}' if fingerprint else ''}>"


def compute_fingerprint(value: Any) -> str | None:
    """Return the fingerprint of `value`, or None if it refers to something opaque, such as a lock or an open file."""
    try:
        return _Hasher().hash_value(value)
    except Exception:  # An object's own __reduce__ may raise anything.
        return None


class _Hasher:
    def __init__(self) -> None:
        # Each value is kept, so that its id is not reused.
        self._memo: dict[int, tuple[Any, str]] = {}

    def hash_value(self, value: Any) -> str:
        if type(value) in (str, int, float, bool, complex, type(None), type(...)):
            return repr(value)
        if id(value) not in self._memo:
            self._memo[id(value)] = value, f"cycle {len(self._memo)}"
            digest = hashlib.sha256(type(value).__name__.encode())
            for part in self._split_value(value):
                digest.update(b"\0" + self.hash_value(part).encode())
            self._memo[id(value)] = value, digest.hexdigest()
        return self._memo[id(value)][1]

    def _split_value(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind in (list, tuple):
            return value
        if kind in (dict, types.MappingProxyType):
            return [item for item in value.items() if not _is_random_state(item[0])]
        if kind in (set, frozenset):
            return sorted(_Hasher().hash_value(item) for item in value)
        if kind in (bytes, bytearray):
            return [hashlib.sha256(value).hexdigest()]
        if kind in (np.ndarray, np.memmap):
            if value.dtype.hasobject:
                return value.shape, value.tolist()
            content = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            return str(value.dtype), value.shape, hashlib.sha256(content.data).hexdigest()
        if kind is types.CodeType:
            return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
        if kind is types.FunctionType:
            return _split_function(value)
        if isinstance(value, type):
            return _split_class(value)
        if isinstance(value, types.ModuleType):
            return value.__name__, _hash_modules([value.__name__], _get_directory(vars(value)))
        return _split_instance(value)


def _is_random_state(key: Any) -> bool:
    return isinstance(key, str) and key in _RANDOM_STATE_ATTRIBUTES


def is_library_module(module: Any) -> bool:
    """Return whether `module`, which may be None, is built in, installed or part of paceline."""
    file = getattr(module, "__file__", None)
    return imports.is_library_file(file) if file else getattr(module, "__name__", None) in sys.builtin_module_names


def _is_library_attribute(value: Any) -> bool:
    """Return whether the module and the qualified name of `value` identify it."""
    module = sys.modules.get(value.__module__)
    found = functools.reduce(lambda owner, name: getattr(owner, name, None), value.__qualname__.split("."), module)
    return found is value and is_library_module(module)


def _split_class(kind: type) -> Iterable[Any]:
    if not kind.__flags__ & _HEAP_TYPE_FLAG or _is_library_attribute(kind):
        return kind.__module__, kind.__qualname__
    # Dunder data, such as __dataclass_fields__, is derived from the rest or cached by libraries.
    attributes = {
        name: attribute
        for name, attribute in sorted(vars(kind).items())
        if name != "_abc_impl" and (not name.startswith("__") or isinstance(attribute, types.FunctionType))
    }
    return kind.__qualname__, kind.__bases__, attributes


def _split_function(function: types.FunctionType) -> Iterable[Any]:
    if _is_library_attribute(function):
        return function.__module__, function.__qualname__
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    parts = [function.__code__, function.__defaults__, function.__kwdefaults__, closure, vars(function)]
    if imports.is_library_file(function.__code__.co_filename):  # The wrapper that a library's decorator returns.
        return parts
    codes = list(_iterate_code(function.__code__))
    names = sorted({name for code in codes for name in code.co_names})
    if opaque_names := _UNTRACEABLE_NAMES.intersection(names):
        raise TypeError(f"{function.__qualname__} calls {min(opaque_names)}, so its dependencies are unknown.")
    global_names = {
        each.argval for code in codes for each in dis.get_instructions(code) if "LOAD_GLOBAL" in each.opname
    }
    used_globals = {name: function.__globals__[name] for name in sorted(global_names & function.__globals__.keys())}
    attributes = list(_iterate_module_attributes([*used_globals.values(), *closure], names, set()))
    lazy_names = [name for code in codes for name in _iterate_imported_names(code)]
    lazy_names = [*imports.resolve_names(lazy_names, function.__globals__.get("__package__") or "")]
    return *parts, used_globals, attributes, _hash_modules(lazy_names, _get_directory(function.__globals__), True)


def _iterate_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _iterate_code(constant)


def _iterate_imported_names(code: types.CodeType) -> Iterator[str]:
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for level, members, instruction in zip(instructions, instructions[1:], instructions[2:], strict=False):
        if instruction.opname == "IMPORT_NAME":
            for member in members.argval or [""]:
                yield "." * level.argval + f"{instruction.argval}.{member}".strip(".")


def _iterate_module_attributes(values: Iterable[Any], names: list[str], visited: set[int]) -> Iterator[Any]:
    """Yield the attributes in `names` of the user modules in `values`, which a program may have assigned."""
    for value in values:
        if isinstance(value, types.ModuleType) and id(value) not in visited and not is_library_module(value):
            visited.add(id(value))
            attributes = {name: vars(value)[name] for name in names if name in vars(value) and name[:2] != "__"}
            yield attributes
            yield from _iterate_module_attributes(attributes.values(), names, visited)


def _get_directory(namespace: Mapping[str, Any]) -> Path:
    file = namespace.get("__file__")
    return Path(file).absolute().parent if file and not namespace.get("__package__") else Path.cwd()


def _hash_modules(names: Iterable[str], directory: Path, evict: bool = False) -> list[tuple[str, str]]:
    roots = [module for name in names for module in imports.locate_modules(name, directory)]
    if evict and roots:
        imports.evict_stale_modules(roots, directory)
    return sorted((name, imports.hash_file(file)) for file, name in imports.build_graph(roots, directory).names.items())


def _split_instance(value: Any) -> Iterable[Any]:
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, staticmethod | classmethod) or (callable(value) and hasattr(value, "__wrapped__")):
        return [value.__wrapped__]
    if hasattr(value, "_ezpickle_args"):  # Gymnasium's EzPickle reduces to the constructor's arguments alone.
        return type(value), vars(value)
    reducer = copyreg.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):  # The name of a global, such as a compiled function.
        return getattr(value, "__module__", None), reduced
    return *reduced[:3], *(None if items is None else list(items) for items in reduced[3:5])
